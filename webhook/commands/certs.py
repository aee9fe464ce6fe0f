"""`tierguard certs`: the server's certificate, for a cluster without cert-manager."""

import os
import re
import tempfile
from base64 import b64encode
from ipaddress import ip_address
from pathlib import Path

import click
import yaml

from webhook.commands.certificates import Pair, make_authority, make_leaf
from webhook.model.names import NAMESPACE

DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"


def issue(folder: Path, names: list[str]) -> tuple[Pair, Pair]:
    """The folder's authority, made if it has none, and a new serving pair. Both are stored there.

    Keeping the authority lets a new pair go in with no change to the webhook configurations.
    """
    certificate, key = folder / "ca.crt", folder / "ca.key"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if certificate.exists() or key.exists():
        authority = Pair(certificate.read_bytes(), key.read_bytes())
    else:
        authority = make_authority("tierguard-ca")
        _store(authority, folder, "ca")
    leaf = make_leaf(authority, names)
    _store(leaf, folder, "tls")
    return authority, leaf


def _store(pair: Pair, folder: Path, stem: str) -> None:
    # The temporary file has mode 0600 from the start, whatever mode the old key had.
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".key", delete=False) as file:
        file.write(pair.key)
    os.replace(file.name, folder / f"{stem}.key")
    (folder / f"{stem}.crt").write_bytes(pair.certificate)


def _is_host(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return bool(re.fullmatch(DNS_NAME, name.lower()))
    return True


@click.command()
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="tierguard-certs",
    show_default=True,
    help="Where to keep the authority and the pair.",
)
@click.option("--namespace", default=NAMESPACE, show_default=True, help="Tierguard's namespace.")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    help="Another DNS name or IP address, for a server outside the cluster. Repeatable.",
)
def command(folder: Path, namespace: str, hosts: tuple[str, ...]) -> None:
    """Make a certificate without cert-manager, and print its Secret.

    The first run makes an authority. A later run in the same folder keeps that and renews the
    pair, which lasts a year. The bundle for the API server is ca.crt, in the folder and the Secret.
    """
    if not re.fullmatch(DNS_LABEL, namespace):
        raise click.UsageError(f"--namespace must be a namespace's name, not {namespace!r}")
    for host in hosts:
        if not _is_host(host):
            raise click.UsageError(f"--host must be a DNS name or an IP address, not {host!r}")
    try:
        authority, leaf = issue(folder, [f"tierguard.{namespace}.svc", *hosts])
    except (OSError, TypeError, ValueError) as error:  # TypeError: the key has a password
        raise click.ClickException(f"cannot issue a pair in {folder}: {error}") from None

    files = {"ca.crt": authority.certificate, "tls.crt": leaf.certificate, "tls.key": leaf.key}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "tierguard-tls", "namespace": namespace},
        "type": "kubernetes.io/tls",
        "data": {name: b64encode(content).decode() for name, content in files.items()},
    }
    click.echo(yaml.safe_dump(secret, sort_keys=False), nl=False)
    click.echo(f"The bundle is {folder / 'ca.crt'}. Keep {folder / 'ca.key'} to renew.", err=True)
