"""A control plane with Tierguard installed, in a temporary folder."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from webhook.commands.sandbox import registration
from webhook.commands.sandbox.control_plane import ControlPlane
from webhook.commands.sandbox.kubelet import Kubelet
from webhook.commands.sandbox.provision import add_default_account, provide
from webhook.commands.sandbox.replica import Replica
from webhook.commands.sandbox.waiting import wait_until


class Sandbox:
    """Running once constructed, with no replica yet. Leaving its `with` block removes it all.

    `install` applies the CRDs, namespace, ServiceAccount and RBAC. Without `kubelet`, the
    stand-in starts paused. Only a `durable` etcd syncs to disk, as a real one does.
    """

    def __init__(
        self,
        *,
        version: str | None = None,
        disabled_plugins: Sequence[str] = (),
        scheduler: bool = True,
        controller_manager: bool = True,
        kubelet: bool = True,
        install: bool = True,
        durable: bool = False,
    ) -> None:
        self.replicas: list[Replica] = []
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tierguard-"))
            self.folder = Path(folder)
            self.plane = ControlPlane(self.folder, version, disabled_plugins, durable)
            self.api = self.plane.api
            self.kubeconfig = self.plane.kubeconfig
            stack.callback(self.plane.close)
            self.plane.start()
            self._prepare_namespace("default")
            self._prepare_namespace("kube-system")
            # Before the controller manager, which looks for new kinds only twice a minute.
            if install:
                for obj in registration.prerequisites(self.api, self.plane.authority.certificate):
                    provide(self.api, obj)
            if scheduler:
                self.plane.start_scheduler()
            if controller_manager:
                self.plane.start_controller_manager()
            self.kubelet = Kubelet(self.api)
            stack.callback(self.kubelet.stop)
            if not kubelet:
                self.kubelet.pause()
            self.plane.wait_for_controllers()
            self._stack = stack.pop_all()

    def start_replica(self, *flags: str, wait: bool = True) -> Replica:
        """Runs one more `tierguard serve`. The API server calls it only after `register`."""
        replica = Replica(self.plane, f"replica-{len(self.replicas) + 1}", flags)
        self._stack.callback(replica.kill)
        self.replicas.append(replica)
        if wait:
            replica.wait_ready()
        return replica

    def register(self, url: str) -> None:
        registration.register(self.api, url, self.plane.authority.certificate)

    def unregister(self) -> None:
        registration.unregister(self.api)

    def check(self) -> None:
        """Raises if any of its programs has exited."""
        for process in (*self.plane.processes.values(), *self.replicas):
            process.check()

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _prepare_namespace(self, name: str) -> None:
        wait_until(lambda: self.api.get(f"Namespace/{name}"), f"the namespace {name}")
        add_default_account(self.api.within(name))
