"""The loop of one cohort: snapshot, plan, apply."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Final, TypeVar

from webhook.cluster.claims import Basis
from webhook.cluster.client import ApiError
from webhook.cluster.mirror import CATCH_UP
from webhook.cluster.replica import Replica
from webhook.cluster.waking import Alarm
from webhook.controllers.queues.evictions import Evictions
from webhook.controllers.queues.writes import Writer, refused
from webhook.decisions.queueing import patches, planner, snapshot, usage
from webhook.decisions.queueing.claims import Claim
from webhook.decisions.queueing.plans import Plan, Preemption, Release, Standing
from webhook.decisions.queueing.queues import Queue
from webhook.model import queues as words
from webhook.model.quantities import quote
from webhook.model.shapes import KnownPod
from webhook.telemetry.audit import QueueAction

Item = TypeVar("Item")

# Releases that share one write of the record.
BATCH: Final = 64
# Reports yield to all other work, between batches of this size.
REPORTS: Final = 8
# What no event announces (a delay's end, room in a tier) is noticed after this long.
TICK: Final = 1.0
# The share of the replica's time that goes to plans which no event has asked for.
IDLE_DUTY: Final = 0.05
# A plan is followed for this long, or five times as long as it took, before news is heard.
FOLLOW_FOR: Final = 0.5
REFUSAL_LASTS: Final = 10.0

log = logging.getLogger(__name__)


class Cohort:
    def __init__(
        self,
        replica: Replica,
        name: str,
        queues: list[Queue],
        slots: asyncio.Semaphore,
        arrivals: dict[str, int],
    ) -> None:
        self.queues = queues
        self.usage: dict[Queue, usage.QueueUsage] = {}
        # Called once `usage` is that of new or changed queues.
        self.on_new_rules: Callable[[], None] = lambda: None
        self._memory = snapshot.Memory(arrivals)
        self._replica, self._name = replica, name
        self._writer = Writer(replica, slots)
        self._evictions = Evictions(replica, self._writer)
        self._urgent, self._stale = Alarm(), asyncio.Event()
        self._waiting = False
        self._refused_at: dict[str, float] = {}
        self.wake(True)

    def wake(self, urgent: bool) -> None:
        """While no pod waits, other changes matter only to the status."""
        self._stale.set()
        if urgent or self._waiting:
            self._urgent.set()

    async def run(self) -> None:
        cost = 0.0
        while True:
            await self._stale.wait()
            await self._urgent.sleep(max(TICK, cost / IDLE_DUTY))
            self._stale.clear()
            try:
                cost = await self._cycle()
            except ApiError as error:
                log.warning("planning %s: %s", self._name, error)
                self._stale.set()
                await asyncio.sleep(TICK / 4)

    async def _cycle(self) -> float:
        """Returns how long the planning took."""
        replica, finish = self._replica, self._replica.slicer.finish
        await replica.mirror.pods.reach(self._writer.newest, CATCH_UP)
        self._writer.newest = 0
        self._forget_old()
        basis = await replica.claims.basis(self._name)
        self._waiting, started, queues = True, time.monotonic(), self.queues
        taken = await finish(
            snapshot.take(replica.view, queues, time.time(), basis.claims, self._memory)
        )
        plan = await finish(planner.plan(taken))
        summaries, before = await finish(usage.summarize(taken)), list(self.usage)
        self.usage = dict(zip(queues, summaries, strict=True))
        if queues != before:
            self.on_new_rules()
        self._waiting = bool(taken.waiters or basis.claims)
        if self._waiting:
            self._stale.set()
        planned = time.monotonic()
        cost = planned - started
        if await self._apply(basis, plan, queues, planned + max(FOLLOW_FOR, 5 * cost)):
            await self._report(plan.reports, planned + cost)
        # However busy the cohort is, planning takes no more than half of the time.
        await asyncio.sleep(max(0, planned + cost - time.monotonic()))
        return cost

    def _forget_old(self) -> None:
        self._evictions.forget_old()
        horizon = time.monotonic() - REFUSAL_LASTS
        for uid in [uid for uid, when in self._refused_at.items() if when < horizon]:
            del self._refused_at[uid], self._memory.refusals[uid]

    async def _apply(self, basis: Basis, plan: Plan, queues: list[Queue], until: float) -> bool:
        """True if there was nothing to do, so that the plan is still current."""
        due = await self._replica.slicer.finish(self._evictions.select(plan.preemptions))
        if not (plan.moves or due or plan.reprieves):
            return True
        # Each kind of work gets at least one batch, so that none can starve another.
        for moves in self._batches(plan.moves, BATCH, queues, until):
            if not await self._move(basis, moves):
                break
        for preemptions in self._batches(due, 1, queues, until + FOLLOW_FOR):
            await self._preempt(basis, preemptions[0])
        for holders in self._batches(plan.reprieves, BATCH, queues, until):
            pods = [each.pod for each in holders]
            clear = self._writer.patch_status
            await asyncio.gather(*(clear(p, patches.clearing(p, words.PREEMPTED)) for p in pods))
        await self._report(plan.reports[:REPORTS], 0)
        # If every write has failed, the next try can wait for the tick.
        self._stale.set()
        if self._writer.newest:
            self._urgent.set()
        return False

    def _batches(
        self, items: Sequence[Item], size: int, queues: list[Queue], until: float
    ) -> Iterator[Sequence[Item]]:
        rules = self._replica.view.rules
        for start in range(0, len(items), size):
            edited = any(rules.get(queue.source) is not queue for queue in queues)
            if edited or (start and time.monotonic() > until):
                self.wake(True)
                return
            yield items[start : start + size]

    async def _move(self, basis: Basis, moves: Sequence[Release | Standing]) -> bool:
        now = time.time()
        claims = {
            move.pod.uid: Claim.on(move.pod, move.flavor.name, {}, now)
            for move in moves
            if isinstance(move, Release)
        }
        if claims and not await self._replica.claims.add(basis, claims.values()):
            self.wake(True)
            return False
        await asyncio.gather(
            *(self._release(m) if isinstance(m, Release) else self._tell(m) for m in moves)
        )
        # After any other failure the claim stays, and keeps the pod's room until the next try.
        if void := [claim for uid, claim in claims.items() if uid in self._refused_at]:
            await self._replica.claims.withdraw(void)
        return True

    async def _release(self, release: Release) -> None:
        if error := await self._writer.patch(release.pod, patches.releasing(release)):
            self._note_failure(release.pod, error)
        else:
            action = QueueAction(release.queue.name, "admit", release.flavor.name)
            self._writer.record(release.pod, action)

    async def _preempt(self, basis: Basis, preemption: Preemption) -> None:
        if error := await self._evictions.carry_out(basis, preemption):
            self._note_failure(preemption.preemptor.pod, error)

    def _note_failure(self, pod: KnownPod, error: ApiError) -> None:
        if refused(error):
            self._memory.refusals[pod.uid] = quote(str(error))
            self._refused_at[pod.uid] = time.monotonic()
            self.wake(True)

    async def _report(self, reports: list[Standing], at_least_until: float) -> None:
        started = time.monotonic()
        for start in range(0, len(reports), REPORTS):
            now = time.monotonic()
            news = self._urgent.is_set() or (self._waiting and now > started + 5 * TICK)
            if start and news and now > at_least_until:
                self.wake(True)
                return
            await asyncio.gather(*map(self._tell, reports[start : start + REPORTS]))

    async def _tell(self, standing: Standing) -> None:
        pod, reason, message = standing.pod, standing.reason, standing.message
        if await self._writer.patch_status(pod, patches.telling(standing, time.time())):
            self._stale.set()
            return
        if reason != words.ADMITTED or pod.condition(words.QUOTA_RESERVED):
            bad = reason in (words.INADMISSIBLE, words.REJECTED)
            self._writer.announce(pod, reason, message, warning=bad)
        if action := standing.action:
            flavor = standing.flavor.name if standing.flavor else ""
            self._writer.record(pod, QueueAction(standing.queue.name, action, flavor, message))
