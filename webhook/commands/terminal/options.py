"""Options that mean what they mean to kubectl."""

import click

kubeconfig = click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False),
    help="The kubeconfig file.  [default: $KUBECONFIG, or ~/.kube/config]",
)
context = click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
output = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="The output's format.",
)
