"""The `tierguard` command. Each subcommand is the `command` of the module with its name."""

from importlib import import_module

import click

COMMANDS = (
    "demo",
    "serve",
    "manifests",
    "certs",
    "off",
    "check",
    "usage",
    "explain",
    "audit",
    "replay",
)


class LazyGroup(click.Group):
    """Imports only the subcommand that runs, so that `check` does not pay for the server."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"webhook.commands.{cmd_name}").command
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tierguard")
def main() -> None:
    """Priority policies, tier quota and queues for Kubernetes pods.

    Start with `tierguard demo`, which needs no cluster.
    """
