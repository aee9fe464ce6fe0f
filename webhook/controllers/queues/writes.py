"""The queues' writes to pods, and the records of them."""

import asyncio
import logging
import time
from typing import Final

import msgspec

from webhook.cluster.client import MERGE_PATCH, STRATEGIC_PATCH, ApiError
from webhook.cluster.events import Reference
from webhook.cluster.paths import path_of
from webhook.cluster.replica import Replica
from webhook.decisions.queueing.patches import Patch
from webhook.model.objects import Resource
from webhook.model.shapes import KnownPod
from webhook.telemetry.audit import FORMAT, Decision, QueueAction

# The pod has changed or gone, and the watch will tell how.
OUTDATED: Final = (404, 409)

log = logging.getLogger(__name__)


def refused(error: ApiError) -> bool:
    """Whether admission has turned the write down, for a cause that will not pass by itself."""
    return error.status in (400, 403, 422) and "try again within" not in str(error)


class Writer:
    """Each write returns its error, if any."""

    def __init__(self, replica: Replica, slots: asyncio.Semaphore) -> None:
        # The next plan should wait for the watch to reach this.
        self.newest = 0
        self._replica, self._slots = replica, slots

    async def patch(self, pod: KnownPod, patch: Patch, dry_run: bool = False) -> ApiError | None:
        return await self._send("PATCH", pod, "", patch, MERGE_PATCH, dry_run)

    async def patch_status(self, pod: KnownPod, patch: Patch) -> ApiError | None:
        return await self._send("PATCH", pod, "status", patch, STRATEGIC_PATCH)

    async def evict(self, pod: KnownPod) -> ApiError | None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        return await self._send("POST", pod, "eviction", eviction)

    async def delete(self, pod: KnownPod, grace: int | None) -> ApiError | None:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}
        return await self._send("DELETE", pod, "", options)

    async def _send(
        self,
        method: str,
        pod: KnownPod,
        subresource: str,
        body: object,
        content_type: str = "application/json",
        dry_run: bool = False,
    ) -> ApiError | None:
        path = path_of("Pod", pod.namespace, pod.name, subresource)
        query = {"dryRun": "All"} if dry_run else None
        try:
            async with self._slots:
                if not self._replica.leadership.leading:
                    return ApiError(0, "no longer leading")
                stored = await self._replica.client.call(
                    method, path, body, query=query, content_type=content_type
                )
        except ApiError as error:
            if error.status in OUTDATED:
                self.newest = max(self.newest, pod.version + 1)
            elif subresource != "eviction":
                log.warning("%s %s: %r", method, path, str(error))
            return error
        if method == "PATCH" and not dry_run:
            version = msgspec.json.decode(stored, type=Resource).metadata.version
            self.newest = max(self.newest, version)
        return None

    def record(self, pod: KnownPod, action: QueueAction) -> None:
        replica = self._replica
        line = Decision(
            FORMAT,
            replica.audit.now(),
            pod.uid,
            replica.settings.own_user,
            "QUEUE",
            "pods",
            pod.namespace,
            pod.name,
            False,
            "allow",
            [],
            pod.shape.class_name,
            pod.shape.priority,
            queue=action,
        )
        replica.audit.write(line)
        replica.metrics.queue_actions[action.name, action.action] += 1
        if action.action == "admit":
            replica.metrics.queue_wait[action.name] += max(0, time.time() - pod.created)

    def announce(self, pod: KnownPod, reason: str, message: str, warning: bool = False) -> None:
        about = Reference("v1", "Pod", pod.name, pod.uid, pod.namespace)
        self._replica.events.send(about, reason, message, "Warning" if warning else "Normal")
