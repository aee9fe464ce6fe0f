"""Calls a replica by hand, and gives it certificates as a kubelet does."""

import itertools
import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

from tests import builders as make
from webhook.commands.sandbox.processes import LOOPBACK


def connect(plane, replica, source=LOOPBACK, identity=None):
    context = ssl.create_default_context(cafile=plane.plane.ca_file)
    if identity:
        file = plane.folder / "client.pem"
        file.write_bytes(identity.certificate + identity.key)
        context.load_cert_chain(file)
    return closing(
        HTTPSConnection(LOOPBACK, replica.port, source_address=(source, 0), context=context)
    )


def review(connection, uid="by-hand"):
    """The HTTP status of a review of a pod."""
    request = {"uid": uid, "resource": {"resource": "pods"}, "namespace": "default", "dryRun": True}
    connection.request(
        "POST", "/validate", json.dumps({"request": request | {"object": make.pod()}})
    )
    with connection.getresponse() as response:
        response.read()
        return response.status


def review_once(*where, uid="by-hand", **how):
    with connect(*where, **how) as connection:
        return review(connection, uid)


def served(plane, replica, **how):
    with connect(plane, replica, **how) as connection:
        review(connection)
        return ssl.DER_cert_to_PEM_cert(connection.sock.getpeercert(binary_form=True)).encode()


class Volume:
    """A Secret's volume: the files are links through `..data`, which is swapped at a stroke."""

    def __init__(self, folder, pair):
        self._folder, self._serial = folder, itertools.count()
        self.swap(pair)
        for name in ("tls.crt", "tls.key"):
            (folder / name).symlink_to(f"..data/{name}")
        self.flags = f"--tls-cert={folder / 'tls.crt'}", f"--tls-key={folder / 'tls.key'}"

    def swap(self, pair):
        version = self._folder / f"..{next(self._serial)}"
        version.mkdir()
        (version / "tls.crt").write_bytes(pair.certificate)
        (version / "tls.key").write_bytes(pair.key)
        (self._folder / "..data_tmp").symlink_to(version.name)
        (self._folder / "..data_tmp").replace(self._folder / "..data")
