"""Releases the pods that are behind our gate with no queue to admit them."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Final

from webhook.cluster.client import ApiError
from webhook.cluster.replica import Replica
from webhook.cluster.watches import list_all
from webhook.controllers.queues.writes import Writer
from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.queueing import patches
from webhook.decisions.queueing.snapshot import counts, waits
from webhook.model.names import QUEUE_LABEL
from webhook.model.objects import Namespace
from webhook.model.queues import QUOTA_RESERVED, PodQueue
from webhook.model.shapes import KnownPod
from webhook.model.steps import Steps
from webhook.telemetry.audit import QueueAction

BATCH: Final = 64
AGAIN_AFTER: Final = 2.0

log = logging.getLogger(__name__)


def stray(space: NamespaceView, pod: KnownPod) -> bool:
    return waits(pod) and (space.queue is None or not counts(pod))


class Strays:
    def __init__(self, replica: Replica, writer: Writer) -> None:
        self._replica, self._writer = replica, writer
        self._namespaces: dict[str, NamespaceView] = {}
        self._work = asyncio.Event()

    def look_in(self, spaces: Iterable[NamespaceView]) -> None:
        self._namespaces.update((space.name, space) for space in spaces)
        self._work.set()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            spaces, self._namespaces = list(self._namespaces.values()), {}
            for space, pods in await self._replica.slicer.finish(_find(spaces)):
                try:
                    done = await self._confirm(space) and await self._release_all(space, pods)
                except ApiError as error:
                    log.warning("releasing the pods of %s: %s", space.name, error)
                    done = False
                if not done:
                    self._namespaces[space.name] = space
            if self._namespaces and not self._work.is_set():
                await asyncio.sleep(AGAIN_AFTER)
                self._work.set()

    async def _confirm(self, space: NamespaceView) -> bool:
        """The replica that gated a pod may know of a queue, or a label, that this one does not."""
        replica = self._replica
        stored = [each.metadata async for each in list_all(replica.client, PodQueue)]
        known = {(queue.uid, queue.generation) for queue in replica.view.queues}
        current = {(each.uid, each.generation) for each in stored} == known
        return current and await replica.mirror.catch_up(Namespace, space.name)

    async def _release_all(self, space: NamespaceView, pods: list[KnownPod]) -> bool:
        done = True
        for start in range(0, len(pods), BATCH):
            batch = [pod for pod in pods[start : start + BATCH] if stray(space, pod)]
            done &= all(await asyncio.gather(*map(self._release, batch)))
        return done

    async def _release(self, pod: KnownPod) -> bool:
        if await self._writer.patch(pod, patches.ungating(pod)):
            return False
        if pod.condition(QUOTA_RESERVED):
            await self._writer.patch_status(pod, patches.clearing(pod, QUOTA_RESERVED))
        # A tenant can write any label where no queue is, so it stays out of the metrics.
        message = f"no queue takes this pod; its label names {pod.label(QUEUE_LABEL) or 'none'}"
        self._writer.record(pod, QueueAction("", "ungate", "", message))
        return True


def _find(spaces: list[NamespaceView]) -> Steps[list[tuple[NamespaceView, list[KnownPod]]]]:
    found = []
    for space in spaces:
        pods = []
        gated = any(shape.gated for shape in space.shapes)
        for pod in list(space.pods.values()) if gated else ():
            if stray(space, pod):
                pods.append(pod)
            yield
        if pods:
            found.append((space, pods))
        yield
    return found
