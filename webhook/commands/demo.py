"""`tierguard demo`: starts a sandbox, plays the story in it, and removes it."""

import shlex
import signal
import time
from typing import NoReturn

import click

from webhook.commands.sandbox import programs
from webhook.commands.sandbox.replica import Replica
from webhook.commands.sandbox.sandbox import Sandbox
from webhook.commands.sandbox.story import Story
from webhook.commands.sandbox.waiting import SandboxError
from webhook.data import EXAMPLES

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command()
@click.option("--keep", is_flag=True, help="Stay up afterwards, until Ctrl-C, to use with kubectl.")
@click.option(
    "--kubernetes-version",
    metavar="X.Y",
    help=f"The version to run. Default: ${programs.VERSION_VARIABLE}, else that of an installed "
    f"kube-apiserver, else {programs.DEFAULT_KUBERNETES_VERSION}.",
)
def command(keep: bool, kubernetes_version: str | None) -> None:
    """Watch Tierguard work on a throwaway Kubernetes control plane.

    The control plane is real and listens on loopback only; its nodes are stand-ins that run
    nothing. It needs no Docker, and touches no cluster or kubeconfig of yours. Its programs come
    from KUBEBUILDER_ASSETS or PATH, or are fetched once from conda-forge into ~/.cache/tierguard.

    Example: tierguard demo --keep
    """
    for number in STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        version = programs.kubernetes_version(kubernetes_version)
        click.echo(f"Starting Kubernetes {version}: etcd, API server, scheduler, controllers")
        with Sandbox(version=version) as sandbox:
            click.echo("Starting Tierguard and registering its hooks")
            replica = sandbox.start_replica()
            sandbox.register(replica.url)
            Story(sandbox.api, replica).play()
            if keep:
                _stay_up(sandbox, replica)
            _ignore_stop_signals()
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The sandbox is removed.", err=True)
        raise SystemExit(128 + signal.SIGINT) from None
    except (SandboxError, OSError) as error:
        raise click.ClickException(str(error)) from None
    hint = "" if keep else " To try kubectl on one, run: tierguard demo --keep"
    click.echo(f"\nThe sandbox is removed.{hint}")


def _stay_up(sandbox: Sandbox, replica: Replica) -> None:
    """Returns on Ctrl-C. Raises if a part of the sandbox exits."""
    kubectl = programs.find("kubectl", version=sandbox.plane.version)
    examples = shlex.quote(str(EXAMPLES.resolve()))
    try:
        click.echo(f"""
The sandbox stays up until you press Ctrl-C. In another terminal:

  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}
  export PATH={shlex.quote(str(kubectl.parent))}:"$PATH"
  kubectl get priorityquotas,prioritypolicies
  kubectl create -f {examples}/demo/3-training.yaml

Status page: {replica.ops.url}/
Audit log:   {replica.audit_log}""")
        while True:
            sandbox.check()
            time.sleep(1)
    except KeyboardInterrupt:
        return


def _interrupt(*_: object) -> NoReturn:
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    """So that a second Ctrl-C does not cut the clean-up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
