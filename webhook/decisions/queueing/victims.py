"""Which pods must go so that another fits, and no more than those."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from msgspec import Struct

from webhook.decisions.queueing.balances import Amounts, Balances
from webhook.decisions.queueing.queues import Flavor, Queue
from webhook.decisions.queueing.snapshot import Holder
from webhook.model.names import NEVER, QUEUE_GATE
from webhook.model.queues import EVICTION_REFUSED, PREEMPTED
from webhook.model.shapes import KnownPod
from webhook.model.steps import Steps

# A pod whose charge ends within this many seconds is waited for, whoever it belongs to.
SOON: Final = 300
# How near a pod is to being gone. Victims are taken in this order.
GOING_SOON, GOING, MARKED, STAYING, REFUSING = range(5)

# Stage, priority, when it was scheduled and created (negated: newest first), uid, and the pod.
Entry = tuple[int, int, float, float, str, Holder]


class Group(Struct):
    """The pods of one queue and flavor that a preemptor may take either all or none of."""

    stage: int
    priority: int
    shield: int
    flavor: Flavor
    total: dict[str, int]
    entries: list[Entry] = []


def may_preempt(queue: Queue, pod: KnownPod) -> bool:
    """A pod behind someone else's gate too could not use the room that its victims left."""
    rules = queue.spec.preemption
    allowed = rules.within_queue != NEVER or rules.reclaim_within_cohort != NEVER
    return allowed and pod.shape.preemption_policy != NEVER and pod.gates == (QUEUE_GATE,)


class Candidates:
    """The pods counted in `balances`, arranged so that a search does not look at them all."""

    def __init__(self, queues: list[Queue], balances: Balances, now: float) -> None:
        self._balances, self._now = balances, now
        self._groups: dict[Flavor, dict[tuple[int, int, int], Group]] = {}
        self._namesakes: dict[str, list[Flavor]] = {}
        for queue in queues:
            for flavor in queue.flavors.values():
                self._groups[flavor] = {}
                self._namesakes.setdefault(flavor.name, []).append(flavor)
        # By a flavor's name, then by queue and priority. Good until that flavor changes.
        self._reach: dict[str, dict[tuple[Flavor, int], tuple[Amounts, Amounts]]] = {}

    def add(self, holder: Holder, sign: int = 1) -> None:
        pod, flavor, stage = holder.pod, holder.flavor, self._stage(holder.pod)
        self._balances.add(flavor, holder.usage, sign)
        self._reach.pop(flavor.name, None)
        kind = stage, pod.shape.priority, holder.shield
        group = self._groups[flavor].get(kind)
        if group is None:
            group = Group(*kind, flavor, dict.fromkeys(flavor.quota, 0))
            self._groups[flavor][kind] = group
        for key in group.total:
            group.total[key] += sign * holder.usage.get(key, 0)
        entry = stage, group.priority, -(pod.scheduled or math.inf), -pod.created, pod.uid, holder
        if sign > 0:
            insort(group.entries, entry)
        else:
            del group.entries[bisect_left(group.entries, entry[:-1])]

    def _stage(self, pod: KnownPod) -> int:
        if pod.charge_ends:
            return GOING_SOON if pod.charge_ends <= self._now + SOON else GOING
        if mark := pod.condition(PREEMPTED):
            return REFUSING if mark.reason == EVICTION_REFUSED else MARKED
        return STAYING

    def stuck(self, flavor: Flavor) -> bool:
        """Whether some pod there was asked to go, and is not about to."""
        groups = self._groups[flavor].values()
        return any(group.entries and group.stage in (GOING, REFUSING) for group in groups)

    def out_of_reach(self, queue: Queue, flavor: Flavor, pod: KnownPod) -> bool:
        """A quick test that rules out most searches that would fail."""
        known, priority = self._reach.setdefault(flavor.name, {}), pod.shape.priority
        if (flavor, priority) not in known:
            going, others, own = self._eligible(queue, flavor, priority)
            reach = self._most(flavor, going + own), self._most(flavor, going + others + own, True)
            known[flavor, priority] = reach
        usage = pod.shape.usage
        within, reclaiming = known[flavor, priority]
        return _exceeds(usage, within) and _exceeds(usage, reclaiming)

    def _most(self, flavor: Flavor, groups: list[Group], reclaiming: bool = False) -> Amounts:
        for group in groups:
            self._balances.add(group.flavor, group.total, -1)
        most = {
            each.key: min(each.available, each.nominal - each.used if reclaiming else each.ceiling)
            for each in self._balances[flavor]
        }
        for group in groups:
            self._balances.add(group.flavor, group.total)
        return most

    def _eligible(
        self, queue: Queue, flavor: Flavor, priority: int
    ) -> tuple[list[Group], list[Group], list[Group]]:
        """Pods that are going anyway, those of queues that borrow, and the queue's own."""
        rules = queue.spec.preemption
        going: list[Group] = []
        others: list[Group] = []
        own: list[Group] = []
        for each in self._namesakes[flavor.name]:
            rule = rules.within_queue
            if each is not flavor:
                borrows = any(held.used > held.nominal for held in self._balances[each])
                rule = rules.reclaim_within_cohort if borrows else NEVER
            for group in self._groups[each].values():
                if not group.entries:
                    continue
                allowed = rule == "Any" or (rule != NEVER and group.priority < priority)
                if group.stage == GOING_SOON:
                    going.append(group)
                elif allowed and priority >= group.shield:
                    (own if each is flavor else others).append(group)
        return going, others, own

    def search(self, queue: Queue, flavor: Flavor, pod: KnownPod) -> Steps[list[Holder] | None]:
        """The victims that make the pod fit, or None if no set of them does."""
        going, others, own = self._eligible(queue, flavor, pod.shape.priority)
        # A lender keeps its nominal quota, unless only a pod that straddles it can make the room.
        for straddling in (False, True) if others else ():
            attempt = _Attempt(self._balances, flavor, pod.shape.usage, reclaiming=True)
            yield from attempt.take(_in_order(going))
            yield from attempt.reclaim(others, straddling)
            victims = yield from attempt.finish(own)
            if victims and any(self._reclaimed(flavor, each) for each in victims):
                return victims
            if victims is not None:
                break
        attempt = _Attempt(self._balances, flavor, pod.shape.usage, reclaiming=False)
        yield from attempt.take(_in_order(going))
        return (yield from attempt.finish(own))

    def _reclaimed(self, flavor: Flavor, victim: Holder) -> bool:
        return victim.flavor is not flavor and self._stage(victim.pod) != GOING_SOON


class _Attempt:
    """Takes pods out of the balances until one fits, and in the end puts them all back."""

    def __init__(
        self, balances: Balances, flavor: Flavor, usage: Amounts, reclaiming: bool
    ) -> None:
        self._balances, self._flavor, self._usage = balances, flavor, usage
        self._reclaiming = reclaiming
        self._taken: list[Holder] = []

    def _fits(self) -> bool:
        if self._reclaiming and self._balances.borrows(self._flavor, self._usage):
            return False
        return not self._balances.short(self._flavor, self._usage)

    def take(
        self, entries: Iterable[Entry], wanted: Callable[[Holder], bool] = lambda _: True
    ) -> Steps[None]:
        for *_, holder in entries:
            if self._fits():
                return
            if wanted(holder):
                self._balances.add(holder.flavor, holder.usage, -1)
                self._taken.append(holder)
            yield

    def reclaim(self, groups: list[Group], straddling: bool) -> Steps[None]:
        def while_borrowing(group: Group) -> Iterator[Entry]:
            for entry in group.entries:
                if not self._excess(group.flavor):
                    return
                yield entry

        def wanted(holder: Holder) -> bool:
            any_size = straddling or bool(holder.pod.charge_ends)
            excess = self._excess(holder.flavor)
            amounts = [(holder.usage.get(key, 0), above) for key, above in excess.items()]
            return any(used for used, _ in amounts) and (
                any_size or all(a <= b for a, b in amounts)
            )

        yield from self.take(heapq.merge(*map(while_borrowing, groups)), wanted)

    def _excess(self, lender: Flavor) -> dict[str, int]:
        """How far a queue is above its nominal quota, in the resources that the pod lacks."""
        lacking = [each.key for each in self._balances.short(self._flavor, self._usage)]
        return {
            each.key: each.used - each.nominal
            for each in self._balances[lender]
            if each.used > each.nominal and each.key in lacking
        }

    def finish(self, own: list[Group]) -> Steps[list[Holder] | None]:
        yield from self.take(_in_order(own))
        fits, needed = self._fits(), []
        for holder in reversed(self._taken):
            self._balances.add(holder.flavor, holder.usage)
            if fits and not self._fits():
                self._balances.add(holder.flavor, holder.usage, -1)
                needed.append(holder)
            yield
        for holder in needed:
            self._balances.add(holder.flavor, holder.usage)
        return needed[::-1] if fits else None


def _in_order(groups: list[Group]) -> Iterable[Entry]:
    return heapq.merge(*(group.entries for group in groups))


def _exceeds(usage: Amounts, most: Amounts) -> bool:
    return any(usage.get(key, 0) > max(amount, 0) for key, amount in most.items())
