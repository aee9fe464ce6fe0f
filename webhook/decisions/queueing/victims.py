"""Which pods must go so that another fits, and no more than those."""

from collections.abc import Iterable
from functools import partial

from webhook.decisions.queueing.balances import Amounts, Balances
from webhook.decisions.queueing.groups import (
    GOING,
    GOING_SOON,
    REFUSING,
    Entry,
    Group,
    in_order,
    stage_of,
)
from webhook.decisions.queueing.queues import Flavor, Queue
from webhook.decisions.queueing.snapshot import Holder
from webhook.model.names import NEVER, QUEUE_GATE
from webhook.model.shapes import KnownPod
from webhook.model.steps import Steps


def may_preempt(queue: Queue, pod: KnownPod) -> bool:
    """A pod behind someone else's gate too could not use the room that its victims left."""
    rules = queue.spec.preemption
    allowed = rules.within_queue != NEVER or rules.reclaim_within_cohort != NEVER
    return allowed and pod.shape.preemption_policy != NEVER and pod.standing.gates == (QUEUE_GATE,)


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
        pod, flavor = holder.pod, holder.flavor
        self._balances.add(flavor, holder.usage, sign)
        self._reach.pop(flavor.name, None)
        kind = stage_of(pod, self._now), pod.shape.priority, holder.shield
        if kind not in self._groups[flavor]:
            self._groups[flavor][kind] = Group(*kind, flavor, dict.fromkeys(flavor.quota, 0))
        self._groups[flavor][kind].add(holder, sign)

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
            yield from attempt.take(going)
            if not attempt.is_owed():
                yield from attempt.finish([])
                break
            yield from attempt.reclaim(others, straddling)
            victims = yield from attempt.finish(own)
            if victims and any(self._reclaimed(flavor, each) for each in victims):
                return victims
            if victims is not None:
                break
        attempt = _Attempt(self._balances, flavor, pod.shape.usage, reclaiming=False)
        yield from attempt.take(going)
        return (yield from attempt.finish(own))

    def _reclaimed(self, flavor: Flavor, victim: Holder) -> bool:
        return victim.flavor is not flavor and stage_of(victim.pod, self._now) != GOING_SOON


class _Attempt:
    """Takes pods out of the balances until one fits, and in the end puts them all back."""

    def __init__(
        self, balances: Balances, flavor: Flavor, usage: Amounts, reclaiming: bool
    ) -> None:
        self._balances, self._flavor, self._usage = balances, flavor, usage
        self._reclaiming = reclaiming
        self._taken: list[Holder] = []
        self._lacking = self._short()

    def _short(self) -> list[str]:
        return [each.key for each in self._balances.short(self._flavor, self._usage)]

    def _fits(self) -> bool:
        if self._reclaiming and self._balances.borrows(self._flavor, self._usage):
            return False
        return not self._balances.short(self._flavor, self._usage)

    def is_owed(self) -> bool:
        """Whether the queue is below its nominal quota in something that the pod lacks."""
        lacking = (each for each in self._balances[self._flavor] if each.key in self._lacking)
        return any(each.used < each.nominal for each in lacking)

    def _remove(self, holder: Holder) -> None:
        self._balances.add(holder.flavor, holder.usage, -1)
        self._taken.append(holder)
        self._lacking = self._short()

    def take(self, groups: list[Group]) -> Steps[None]:
        for entry in in_order(groups, lambda group: group.entries):
            if self._fits():
                return
            self._remove(entry[-1])
            yield

    def reclaim(self, groups: list[Group], straddling: bool) -> Steps[None]:
        def may_go(stage: int, holder: Holder) -> bool:
            usage, excess = holder.usage, self._excess(holder.flavor)
            if not any(usage.get(key) for key, _ in excess):
                return False
            return straddling or stage == GOING or all(usage.get(k, 0) <= a for k, a in excess)

        def candidates(group: Group) -> Iterable[Entry]:
            return (
                group.matching(partial(may_go, group.stage)) if self._excess(group.flavor) else ()
            )

        for stage, *_, holder in in_order(groups, candidates):
            # Others may have gone since it was found.
            if may_go(stage, holder):
                self._remove(holder)
            if not self._lacking:
                return
            yield

    def _excess(self, lender: Flavor) -> list[tuple[str, int]]:
        """How far a queue is above its nominal quota, in the resources that the pod lacks."""
        return [
            (each.key, each.used - each.nominal)
            for each in self._balances[lender]
            if each.used > each.nominal and each.key in self._lacking
        ]

    def finish(self, own: list[Group]) -> Steps[list[Holder] | None]:
        yield from self.take(own)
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


def _exceeds(usage: Amounts, most: Amounts) -> bool:
    return any(usage.get(key, 0) > max(amount, 0) for key, amount in most.items())
