"""etcd, the API server, the scheduler and the controller manager, on loopback."""

import json
import secrets
from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from webhook.commands.certificates import make_authority, make_leaf
from webhook.commands.sandbox import programs
from webhook.commands.sandbox.client import Client
from webhook.commands.sandbox.processes import LOOPBACK, Process, free_port

ADMIN = "admin"
SCHEDULER = "system:kube-scheduler"
CONTROLLER_MANAGER = "system:kube-controller-manager"


class ControlPlane:
    """Keeps all its files in `folder`. Nothing runs until `start`."""

    def __init__(
        self,
        folder: Path,
        version: str | None = None,
        disabled_plugins: Sequence[str] = (),
        durable: bool = False,
    ) -> None:
        self._durable = durable
        self.folder = folder
        self.version = programs.kubernetes_version(version)
        self.processes: dict[str, Process] = {}
        self.authority = make_authority("tierguard-sandbox")
        self.ca_file = folder / "ca.crt"
        self.ca_file.write_bytes(self.authority.certificate)
        self._port = free_port()
        self._etcd_url = f"http://{LOOPBACK}:{free_port()}"
        # With no node controller, nothing would ever remove a new node's not-ready taint.
        self._disabled_plugins = ("TaintNodesByCondition", *disabled_plugins)
        self._tokens = {
            user: secrets.token_hex(16) for user in (ADMIN, SCHEDULER, CONTROLLER_MANAGER)
        }
        self.url = f"https://{LOOPBACK}:{self._port}"
        self.api = Client(self.url, self.ca_file, self._tokens[ADMIN])
        self.kubeconfig = self.write_kubeconfig(ADMIN, self._tokens[ADMIN])

    def start(self) -> None:
        """Starts etcd and the API server, and waits until they are ready."""
        self.write_serving_pair("kube-apiserver")
        self._write_credentials()
        peer = f"http://{LOOPBACK}:{free_port()}"
        etcd = self._run(
            "etcd",
            "--data-dir=etcd",
            f"--unsafe-no-fsync={not self._durable}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            # A lone member still sits out one election timeout, 1 s by default.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        )
        health = Client(self._etcd_url)
        etcd.wait_until(lambda: health.answers("/health"), "etcd to be ready")
        health.close()
        self.start_api_server()

    def start_api_server(self) -> None:
        server = self._run(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=kube-apiserver.crt",
            "--tls-private-key-file=kube-apiserver.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--disable-admission-plugins={','.join(self._disabled_plugins)}",
        )
        server.wait_until(lambda: self.api.answers("/readyz"), "the API server to be ready")

    def stop_api_server(self) -> None:
        self.processes["kube-apiserver"].kill()

    def restart_api_server(self) -> None:
        """The new one has the same address and the same objects."""
        self.stop_api_server()
        self.start_api_server()

    def start_scheduler(self) -> None:
        self._run("kube-scheduler", *self._component_flags(SCHEDULER))

    def start_controller_manager(self) -> None:
        self._run(
            "kube-controller-manager",
            *self._component_flags(CONTROLLER_MANAGER),
            # With no heartbeats from kubelets, that controller would evict every pod.
            "--controllers=*,-node-lifecycle-controller",
            "--use-service-account-credentials",
            "--service-account-private-key-file=service-accounts.key",
            f"--root-ca-file={self.ca_file}",
            # The default is a folder under /usr, which it would create.
            "--flex-volume-plugin-dir=volume-plugins",
        )

    def wait_for_controllers(self) -> None:
        if manager := self.processes.get("kube-controller-manager"):
            # No controller acts until all have started, so one's work shows that all run.
            manager.wait_until(
                lambda: self.api.get("ConfigMap/kube-root-ca.crt"), "the controllers to start"
            )
        for process in self.processes.values():
            process.check()

    def close(self) -> None:
        for process in reversed(self.processes.values()):
            process.kill()
        self.api.close()

    def write_serving_pair(self, name: str) -> tuple[Path, Path]:
        """Writes a certificate for loopback and its key, and returns both files."""
        pair = make_leaf(self.authority, [LOOPBACK, "localhost"])
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        certificate.write_bytes(pair.certificate)
        key.write_bytes(pair.key)
        return certificate, key

    def write_kubeconfig(self, name: str, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{name.removeprefix('system:')}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _write_credentials(self) -> None:
        rows = (
            f"{token},{user},{user}{',system:masters' if user == ADMIN else ''}\n"
            for user, token in self._tokens.items()
        )
        (self.folder / "tokens.csv").write_text("".join(rows))
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "service-accounts.key").write_bytes(key)

    def _component_flags(self, user: str) -> list[str]:
        return [
            f"--kubeconfig={self.write_kubeconfig(user, self._tokens[user])}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        ]

    def _run(self, program: str, *flags: str) -> Process:
        path = programs.find(program, version=None if program == "etcd" else self.version)
        self.processes[program] = Process([path, *flags], self.folder / f"{program}.log")
        return self.processes[program]
