"""Stands in for the kubelets: bound pods run at once, and deleted ones go at once."""

import threading
from contextlib import suppress
from datetime import UTC, datetime

from webhook.commands.sandbox.client import Client, Json
from webhook.commands.sandbox.waiting import SandboxError

CONDITIONS = ("PodScheduled", "Initialized", "ContainersReady", "Ready")


class Kubelet:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._paused = False
        self._backlog: dict[str, Json] = {}
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, name="kubelet", daemon=True).start()

    def pause(self) -> None:
        """From now on bound pods stay Pending, and deleted ones stay Terminating."""
        with self._lock:
            self._paused = True

    def resume(self) -> None:
        with self._lock:
            self._paused = False
            self._work()

    def stop(self) -> None:
        """Does no more work. The thread ends with its watch."""
        self.pause()
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.is_set():
            # The API server may be restarting. A new watch starts with every pod, so none is lost.
            with suppress(SandboxError):
                for event in self._api.watch("Pod", fieldSelector="spec.nodeName!="):
                    if event["type"] != "ERROR":
                        self._note(event)
            self._stopped.wait(0.2)

    def _note(self, event: Json) -> None:
        pod = event["object"]
        with self._lock:
            self._backlog[pod["metadata"]["uid"]] = pod
            if event["type"] == "DELETED":
                del self._backlog[pod["metadata"]["uid"]]
            if not self._paused:
                self._work()

    def _work(self) -> None:
        while self._backlog:
            uid, pod = self._backlog.popitem()
            metadata = pod["metadata"]
            if metadata.get("deletionGracePeriodSeconds"):
                self._api.delete(pod, gracePeriodSeconds=0, preconditions={"uid": uid})
            elif pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in metadata:
                self._start(pod)

    def _start(self, pod: Json) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        held = {c["type"] for c in pod["status"].get("conditions", ()) if c["status"] == "True"}
        conditions = [
            {"type": name, "status": "True", "lastTransitionTime": now}
            for name in CONDITIONS
            if name not in held
        ]
        # If the pod has changed since, this is a conflict, and that change brings us back here.
        patch = {
            "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
            "status": {"phase": "Running", "startTime": now, "conditions": conditions},
        }
        self._api.patch(pod, patch, "status", type="strategic")
