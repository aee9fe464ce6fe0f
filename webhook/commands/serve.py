"""`tierguard serve`."""

import logging
from ipaddress import ip_network

import click

from webhook.commands.options import Network, Options
from webhook.commands.server import Server
from webhook.decisions.settings import Settings
from webhook.edge.tls import Certificate
from webhook.model import names
from webhook.model.objects import ENFORCE, MODES
from webhook.model.quantities import parse_duration
from webhook.telemetry.audit import check_destination

FILE = click.Path(exists=True, dir_okay=False)
PORT = click.IntRange(1, 65535)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(each.strip() for each in text.split(",") if each.strip())


def _networks(text: str) -> tuple[Network, ...]:
    return tuple(map(ip_network, _listed(text)))


@click.command(context_settings={"show_default": True})
@click.option("--kubeconfig", type=FILE, help="Credentials. In a pod, its ServiceAccount's.")
@click.option("--context", help="The kubeconfig's context to use.")
@click.option("--host", default="127.0.0.1", help="The address of both ports.")
@click.option("--port", type=PORT, default=8443, help="For /mutate and /validate, over TLS.")
@click.option("--ops-port", type=PORT, default=8080, help="For health, metrics and status.")
@click.option("--tls-cert", type=FILE, required=True, help="The serving certificate, as PEM.")
@click.option("--tls-key", type=FILE, required=True, help="Its key.")
@click.option("--client-ca", type=FILE, help="Callers must show a certificate from this authority.")
@click.option(
    "--trusted-callers",
    type=_networks,
    metavar="CIDR,..",
    default="",
    help="Addresses that may send reviews even if a tenant's pod holds them.",
)
@click.option("--audit-log", default="-", metavar="FILE", help="A file, or - for standard output.")
@click.option("--namespace", default=names.NAMESPACE, help="Holds the ledger and the Leases.")
@click.option(
    "--exempt-namespaces",
    type=_listed,
    metavar="A,B",
    default=",".join(names.EXEMPT_NAMESPACES),
    help="Their pods are counted, but never refused or changed.",
)
@click.option(
    "--scheduler-users",
    type=_listed,
    metavar="A,B",
    default=",".join(names.SCHEDULER_USERS),
    help="The users that schedulers call the API server as.",
)
@click.option(
    "--resource-quota-mode",
    type=click.Choice(MODES),
    default=ENFORCE,
    help="The mode of all ResourceQuotas with a PriorityClass scope.",
)
@click.option(
    "--max-mode",
    type=click.Choice(MODES),
    default=ENFORCE,
    help="No rule is stricter than this. Below Enforce, no pod is refused or changed.",
)
@click.option(
    "--reclaim-deadline",
    type=parse_duration,
    metavar="DURATION",
    default="5m",
    help="A pod on borrowed quota is deleted once its eviction has been refused for this long.",
)
def command(
    kubeconfig: str | None,
    context: str | None,
    host: str,
    port: int,
    ops_port: int,
    tls_cert: str,
    tls_key: str,
    client_ca: str | None,
    trusted_callers: tuple[Network, ...],
    audit_log: str,
    **settings: object,
) -> None:
    """Run the admission hooks and the controllers.

    \b
    Example:
      tierguard serve --kubeconfig ~/.kube/config --tls-cert tls.crt --tls-key tls.key
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    try:
        certificate = Certificate(tls_cert, tls_key, client_ca)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if audit_log != "-":
        try:
            check_destination(audit_log)
        except OSError as error:
            raise click.UsageError(f"cannot write --audit-log: {error}") from None
    chosen = Settings(**settings)  # type: ignore[arg-type]
    options = Options(
        chosen, kubeconfig, context, host, port, ops_port, certificate, trusted_callers, audit_log
    )
    Server(options).run()
