"""`tierguard manifests`: the kustomize base, fitted to where the server runs."""

import json
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import click
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from webhook.data import MANIFESTS

Object = dict[str, Any]

DEFINITIONS = MANIFESTS / "chart" / "definitions"
# What only a server inside the cluster needs.
SERVER_KINDS = ("Deployment", "Service", "PodDisruptionBudget", "ResourceQuota")
CERT_MANAGER_KINDS = ("Issuer", "Certificate")


def objects(url: str | None = None, ca_pem: bytes | None = None) -> list[Object]:
    """The install, in an order that can be applied.

    With `ca_pem` the API server trusts that authority, and cert-manager is not used. With `url`
    too, it calls a server outside the cluster. Raises ValueError when either is unusable.
    """
    install = list(_resources(MANIFESTS / "base"))
    if ca_pem is None:
        if url is not None:
            raise ValueError("--url needs --ca-file, the authority of the server's certificate")
        return install

    bundle = _bundle(ca_pem)
    left_out = CERT_MANAGER_KINDS + (() if url is None else SERVER_KINDS)
    for configuration in (each for each in install if "webhooks" in each):
        del configuration["metadata"]["annotations"]  # cert-manager's is the only one
        for entry in configuration["webhooks"]:
            client = entry["clientConfig"]
            client["caBundle"] = bundle
            if url is not None:
                client["url"] = _base_url(url) + client.pop("service")["path"]
    return [each for each in install if each["kind"] not in left_out]


def _resources(path: Path) -> Iterator[Object]:
    """The objects in a file, or in the resources that a folder's kustomization lists."""
    if path.is_dir():
        for name in yaml.safe_load((path / "kustomization.yaml").read_bytes())["resources"]:
            yield from _resources(path / name)
    else:
        # By way of JSON, so that what a YAML alias shares becomes separate values.
        yield from json.loads(json.dumps(list(yaml.safe_load_all(path.read_bytes()))))


def _bundle(pem: bytes) -> str:
    """Only the certificates: a key kept in the same file must not end up in the cluster."""
    try:
        certificates = x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise ValueError("--ca-file holds no readable certificate in PEM") from None
    return b64encode(b"".join(each.public_bytes(Encoding.PEM) for each in certificates)).decode()


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme == "https" and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or set(url) & set("@?# "):
        raise ValueError(f"--url must look like https://HOST:PORT, not {url!r}")
    return parts.geturl().rstrip("/")


@click.command()
@click.option("--url", metavar="https://HOST:PORT", help="Register a server outside the cluster.")
@click.option(
    "--ca-file",
    type=click.File("rb"),
    help="Trust this authority, in PEM, and leave cert-manager out.",
)
def command(url: str | None, ca_file: BinaryIO | None) -> None:
    """Print the manifests, for `kubectl apply -f -`.

    With --url, print only what a server outside the cluster needs: the definitions, the
    namespace, the ServiceAccount and its rights, and the webhook configurations.
    """
    try:
        install = objects(url, ca_file.read() if ca_file else None)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    click.echo(yaml.safe_dump_all(install, sort_keys=False), nl=False)
