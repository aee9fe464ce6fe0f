"""One `tierguard serve`, with the rights that it has in a real cluster."""

import json
import sys
from collections.abc import Sequence

from webhook.commands.sandbox.client import Client, Json
from webhook.commands.sandbox.control_plane import ControlPlane
from webhook.commands.sandbox.processes import LOOPBACK, Process, free_port
from webhook.model.names import NAMESPACE

# Nothing renews the token, and `demo --keep` may run for long.
TOKEN_SECONDS = 365 * 24 * 3600


class Replica(Process):
    """Starts at once; `wait_ready` waits. `flags` come last, so they override ours."""

    def __init__(self, plane: ControlPlane, name: str, flags: Sequence[str] = ()) -> None:
        self.name = name
        self.port, self.ops_port = free_port(), free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.hooks = Client(self.url, plane.ca_file)
        self.ops = Client(f"http://{LOOPBACK}:{self.ops_port}")
        self.audit_log = plane.folder / f"{name}.audit.jsonl"
        self.audit_log.touch()
        self.tls_cert, self.tls_key = plane.write_serving_pair(name)
        request = {"spec": {"expirationSeconds": TOKEN_SECONDS}}
        granted = plane.api.within(NAMESPACE).post("ServiceAccount/tierguard", "token", request)
        self.kubeconfig = plane.write_kubeconfig(name, granted.check()["status"]["token"])
        command = [
            *(sys.executable, "-m", "webhook", "serve"),
            f"--kubeconfig={self.kubeconfig}",
            f"--host={LOOPBACK}",
            f"--port={self.port}",
            f"--ops-port={self.ops_port}",
            f"--tls-cert={self.tls_cert}",
            f"--tls-key={self.tls_key}",
            f"--audit-log={self.audit_log}",
            *flags,
        ]
        super().__init__(command, plane.folder / f"{name}.log")

    def wait_ready(self) -> None:
        self.wait_until(lambda: self.ops.answers("/readyz"), f"{self.name} to be ready")

    def terminate(self) -> None:
        # It would spend seconds waiting for our own idle connections.
        self.hooks.close()
        super().terminate()

    def audit_records(self, offset: int = 0) -> list[Json]:
        """The complete lines of the audit log, from the byte at `offset`."""
        with self.audit_log.open("rb") as log:
            log.seek(offset)
            return [json.loads(line) for line in log if line.endswith(b"\n")]
