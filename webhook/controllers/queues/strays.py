"""Releases the pods that are behind our gate with no queue to admit them."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from webhook.cluster.client import ApiError
from webhook.cluster.lists import list_all
from webhook.cluster.mirror import CATCH_UP
from webhook.cluster.replica import Replica
from webhook.cluster.waking import Alarm
from webhook.cluster.watches import backoff
from webhook.controllers.queues.writes import Writer
from webhook.decisions import room
from webhook.decisions.namespaces import TENANT, NamespaceView
from webhook.decisions.queueing import patches
from webhook.decisions.queueing.snapshot import counts, waits
from webhook.model.objects import Namespace
from webhook.model.queues import QUOTA_RESERVED, PodQueue
from webhook.model.shapes import KnownPod
from webhook.model.steps import Steps
from webhook.telemetry.audit import QueueAction

BATCH: Final = 64
LONGEST_DELAY: Final = 5.0

log = logging.getLogger(__name__)


def stray(space: NamespaceView, pod: KnownPod) -> bool:
    return waits(pod) and (space.queue is None or not counts(pod))


class Strays:
    def __init__(self, replica: Replica, writer: Writer) -> None:
        self._replica, self._writer = replica, writer
        self._namespaces: dict[str, NamespaceView] = {}
        self._work = Alarm()

    def look_in(self, spaces: Iterable[NamespaceView]) -> None:
        self._namespaces.update((space.name, space) for space in spaces)
        self._work.set()

    async def run(self) -> None:
        while await self._work.wait():
            self._work.clear()
            delays = backoff(LONGEST_DELAY)
            while not await self._sweep():
                await self._work.sleep(next(delays))

    async def _sweep(self) -> bool:
        """False if some pod is still held."""
        spaces, self._namespaces, done = list(self._namespaces.values()), {}, True
        for space, pods in await self._replica.slicer.finish(_find(spaces)):
            try:
                if pods and await self._confirm(space):
                    await self._release_all(space, pods)
            except ApiError as error:
                log.warning("releasing the pods of %s: %s", space.name, error)
            # The next sweep shows whether any is left.
            self._namespaces[space.name], done = space, False
        return done

    async def _confirm(self, space: NamespaceView) -> bool:
        """The replica that gated a pod may know of a queue, or a label, that this one does not."""
        replica = self._replica
        stored = [each.metadata async for each in list_all(replica.client, PodQueue)]
        known = {(queue.uid, queue.generation) for queue in replica.view.queues}
        current = {(each.uid, each.generation) for each in stored} == known
        return current and await replica.mirror.catch_up(Namespace, space.name)

    async def _release_all(self, space: NamespaceView, pods: list[KnownPod]) -> None:
        for start in range(0, len(pods), BATCH):
            batch = [pod for pod in pods[start : start + BATCH] if _may_go(space, pod)]
            await asyncio.gather(*map(self._release, batch))
            await self._replica.mirror.pods.reach(self._writer.newest, CATCH_UP)

    async def _release(self, pod: KnownPod) -> None:
        if await self._writer.patch(pod, patches.ungating(pod)):
            return
        if pod.condition(QUOTA_RESERVED):
            await self._writer.patch_status(pod, patches.clearing(pod, QUOTA_RESERVED))
        self._writer.record(pod, QueueAction("", "ungate", "", "no queue takes this pod"))


def _may_go(space: NamespaceView, pod: KnownPod) -> bool:
    """A pod that a PriorityQuota would refuse goes on waiting."""
    charges = space.growth(replace(pod.shape, gated=len(pod.standing.gates) > 1), pod.shape, TENANT)
    return stray(space, pod) and not any(each.limit.enforced for each, _ in room.excesses(charges))


def _find(spaces: list[NamespaceView]) -> Steps[list[tuple[NamespaceView, list[KnownPod]]]]:
    """The namespaces that have strays, each with those that may go now."""
    found = []
    for space in spaces:
        held, free = False, []
        gated = any(shape.gated for shape in space.shapes)
        for pod in list(space.pods.values()) if gated else ():
            if stray(space, pod):
                held = True
                free += [pod] if _may_go(space, pod) else []
            yield
        if held:
            found.append((space, free))
        yield
    return found
