"""Holds a resize to its queue's quota, although the leader admits pods on another replica."""

import asyncio
import time
from typing import Final

from webhook.cluster.client import ApiError
from webhook.cluster.replica import Replica
from webhook.decisions.queueing import resizing, snapshot
from webhook.decisions.queueing.claims import Claim
from webhook.decisions.queueing.queues import Queue
from webhook.model.pods import Pod
from webhook.model.requests import Finding
from webhook.model.shapes import KnownPod, known_pod

# It leaves the ledger its share of the hook's 10 s.
ANSWER_WITHIN: Final = 4.0


class Resizes:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._one_at_a_time = asyncio.Lock()

    async def check(self, pod: Pod, old_pod: Pod, dry_run: bool) -> list[Finding]:
        if (queue := self._queue_of(old_pod.metadata.namespace)) is None:
            return []
        new, old = known_pod(pod), known_pod(old_pod)
        if not resizing.grows(queue, new, old):
            return []
        try:
            async with asyncio.timeout(ANSWER_WITHIN), self._one_at_a_time:
                await self._replica.mirror.pods.reach(old.version, 2 * ANSWER_WITHIN)
                while (findings := await self._attempt(new, old, dry_run)) is None:
                    pass
                return findings
        except (ApiError, TimeoutError):
            message = (
                f'exceeded quota: PodQueue "{queue.name}": this replica cannot be sure that '
                "there is room; try again within 60 s"
            )
            return [queue.finding("resize", message)]

    def _queue_of(self, namespace: str) -> Queue | None:
        space = self._replica.view.namespaces.get(namespace)
        return space.queue if space else None

    async def _attempt(self, new: KnownPod, old: KnownPod, dry_run: bool) -> list[Finding] | None:
        """None if the rules changed meanwhile, or someone else acted in the cohort."""
        replica, view = self._replica, self._replica.view
        if (queue := self._queue_of(old.namespace)) is None:
            return []
        revision = view.revision
        basis = await replica.claims.basis(queue.cohort)
        queues, now = snapshot.cohorts(view).get(queue.cohort, []), time.time()
        taken = await replica.slicer.finish(snapshot.take(view, queues, now, basis.claims))
        findings = await replica.slicer.finish(resizing.check_resize(taken, new))
        if view.revision != revision:
            return None
        if findings or dry_run:
            return findings
        usage = {key: new.shape.usage.get(key, 0) for key in queue.keys}
        claim = Claim.on(old, "", usage, now)
        return [] if await replica.claims.add(basis, [claim]) else None
