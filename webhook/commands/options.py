"""What `tierguard serve` was asked for."""

from ipaddress import IPv4Network, IPv6Network

from msgspec import Struct

from webhook.decisions.settings import Settings
from webhook.edge.tls import Certificate

Network = IPv4Network | IPv6Network


class Options(Struct, frozen=True):
    settings: Settings
    kubeconfig: str | None
    context: str | None
    host: str
    port: int
    ops_port: int
    certificate: Certificate
    trusted_callers: tuple[Network, ...]
    audit_log: str
