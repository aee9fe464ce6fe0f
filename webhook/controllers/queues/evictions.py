"""Makes victims go."""

import asyncio
import time
from typing import Final

from webhook.cluster.claims import Basis
from webhook.cluster.client import ApiError
from webhook.cluster.replica import Replica
from webhook.controllers.queues.writes import OUTDATED, Writer
from webhook.decisions.queueing import patches
from webhook.decisions.queueing.plans import Preemption
from webhook.decisions.queueing.removal import LAST_GRACE, Step, next_step
from webhook.decisions.queueing.snapshot import Holder, shield_of
from webhook.model.quantities import quote
from webhook.model.queues import CHOSEN, EVICTION_REFUSED, PREEMPTED
from webhook.model.steps import Steps
from webhook.telemetry.audit import QueueAction

ASK_AGAIN_AFTER: Final = 2.0


class Evictions:
    def __init__(self, replica: Replica, writer: Writer) -> None:
        self._replica, self._writer = replica, writer
        # By uid: when each victim was last asked to go.
        self._asked: dict[str, float] = {}

    def forget_old(self) -> None:
        horizon = time.monotonic() - ASK_AGAIN_AFTER
        self._asked = {uid: when for uid, when in self._asked.items() if when > horizon}

    def select(self, preemptions: list[Preemption]) -> Steps[list[Preemption]]:
        """Those in which something is to be done now."""
        selected = []
        for each in preemptions:
            if self._due(each):
                selected.append(each)
            yield
        return selected

    def _due(self, preemption: Preemption) -> list[tuple[Holder, Step]]:
        now, deadline = time.time(), self._replica.settings.reclaim_deadline
        return [
            (victim, step)
            for victim in preemption.victims
            if victim.pod.uid not in self._asked
            and (step := next_step(victim.pod, preemption.reclaims(victim), now, deadline))
        ]

    async def carry_out(self, basis: Basis, preemption: Preemption) -> ApiError | None:
        """Returns why the preemptor could not be released, in which case no victim is touched."""
        preemptor, steps = preemption.preemptor, self._due(preemption)
        error = await self._writer.patch(preemptor.pod, patches.releasing(preemptor), dry_run=True)
        if error:
            return error
        # Whoever evicts next will have seen these marks, and nobody else has acted meanwhile.
        marks = [victim.pod.version for victim, step in steps if step is not Step.MARK]
        if not marks or await self._replica.claims.add(basis, [], max(marks)):
            await asyncio.gather(*(self._take(preemption, *each) for each in steps))
        return None

    async def _take(self, preemption: Preemption, victim: Holder, step: Step) -> None:
        writer, view, preemptor = self._writer, self._replica.view, preemption.preemptor
        pod = view.pod(victim.pod.namespace, victim.pod.name)
        if pod is None or pod.uid != victim.pod.uid:
            return
        # It may have been bound since the plan, which starts its minimum runtime.
        if shield_of(view, pod, time.time()) > preemptor.pod.shape.priority:
            return
        why = f'PodQueue "{preemptor.queue.name}" ' + (
            "takes back the quota that it lent"
            if preemption.reclaims(victim)
            else f"makes room for a pod of priority {preemptor.pod.shape.priority}"
        )
        if step is Step.MARK:
            await writer.patch_status(pod, patches.marking(pod, CHOSEN, why, time.time()))
            return
        self._asked[pod.uid] = time.monotonic()
        if step is Step.EVICT:
            action, error = "evict", await writer.evict(pod)
        else:
            why += "; the pod has outstayed the reclaim deadline"
            grace = LAST_GRACE if step is Step.SHORTEN_GRACE else None
            action, error = "delete", await writer.delete(pod, grace)
        mark = pod.condition(PREEMPTED)
        if error is None:
            beneficiary = f"{preemptor.pod.namespace}/{preemptor.pod.name}"
            name, flavor = victim.queue.name, victim.flavor.name
            writer.record(pod, QueueAction(name, action, flavor, why, beneficiary))
            writer.announce(pod, "Preempted", why, warning=True)
        elif error.status not in (0, *OUTDATED) and mark and mark.reason != EVICTION_REFUSED:
            why += f"; the eviction was refused: {quote(str(error))}"
            await writer.patch_status(pod, patches.marking(pod, EVICTION_REFUSED, why, time.time()))
            writer.announce(pod, EVICTION_REFUSED, why, warning=True)
