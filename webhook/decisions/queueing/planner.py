"""From a snapshot of one cohort to a plan: who is released, who holds quota, and who must go.

Two sets of balances are kept. `present` has the admitted pods and the reservations whose room is
there. `future` has also the preemptors, and lacks their victims. A pod fits only if it fits both:
so no quota is passed while victims still run, and the room that they leave is kept.

Victims are chosen afresh in each plan. Preemptors keep their turns, so that the same choices come
out while nothing changes.
"""

import heapq
from collections import Counter
from typing import Final

from msgspec import Struct

from webhook.decisions.queueing import plans
from webhook.decisions.queueing.balances import Balances
from webhook.decisions.queueing.checks import Answers, answers
from webhook.decisions.queueing.plans import Plan, Preemption, Release, Standing, turn_of
from webhook.decisions.queueing.queues import Flavor, Queue
from webhook.decisions.queueing.snapshot import Holder, Snapshot, Waiter
from webhook.decisions.queueing.victims import Candidates, may_preempt
from webhook.model import queues as words
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE
from webhook.model.objects import Condition
from webhook.model.queues import PREEMPTED, QUOTA_RESERVED, RESERVED_LABEL, TRY_NEXT_FLAVOR
from webhook.model.steps import Steps

# Seconds from a check's `Retry` until the pod is queued again.
RETRY_DELAY: Final = 10
FIT, RECLAIM, PREEMPT = range(3)

# Priority (negated), age, arrival, uid, and the pod.
Place = tuple[int, float, int, str, Waiter]
Reservation = tuple[bool, int, Place, Flavor]


class Offer(Struct, gc=False):
    """A way for a pod to get into a flavor."""

    waiter: Waiter
    flavor: Flavor
    mode: int
    borrows: bool
    victims: list[Holder]
    # The preemptors that must give way to it.
    ousted: list["Offer"] = []
    answers: Answers = Answers()
    turn: int = 0

    @property
    def holder(self) -> Holder:
        pod = self.waiter.pod
        return Holder(pod, self.waiter.queue, self.flavor, pod.shape.usage)


def plan(snapshot: Snapshot) -> Steps[Plan]:
    return _Planner(snapshot).run()


class _Planner:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, queues = snapshot, snapshot.queues
        self.empty, self.present, self.future = (Balances(queues) for _ in range(3))
        self.candidates = Candidates(queues, self.future, snapshot.now)
        self.tolled: Counter[str] = Counter()
        self.lines: dict[Queue, list[Place]] = {queue: [] for queue in queues}
        self.accepted: list[Offer] = []
        self.preemptors: dict[str, Offer] = {}
        self.last_turn = 0
        self.victims: dict[str, Holder] = {}
        self.result = Plan()

    def run(self) -> Steps[Plan]:
        # 1. Count what is admitted.
        for holder in self.snapshot.holders:
            self.present.add(holder.flavor, holder.usage)
            self.candidates.add(holder)
            yield
        # 2. Renew reservations: those whose room is there, then preemptors that may act, then
        #    preemptors that a check delays.
        firm, acting, delayed = yield from self._sort_waiters()
        for reservations in (firm, acting):
            yield from self._renew(reservations, preempting=reservations is acting)
        preemptors = list(self.preemptors.values())
        yield from self._spare(preemptors)
        doomed = set(self.victims)
        yield from self._renew(delayed, preempting=True)
        # 3. Offer what is left to the pods that hold nothing.
        yield from self._admit()
        # 4. Say what follows for each pod.
        doomed &= self.victims.keys()
        for offer in self.accepted:
            self._conclude(offer, offer.waiter.pod.uid in doomed)
            yield
        for offer in preemptors:
            pod = offer.waiter.pod
            victims = [each for each in offer.victims if QUEUE_GATE not in each.pod.standing.gates]
            if victims and pod.uid not in self.victims:
                preemptor = Release(pod, offer.waiter.queue, offer.flavor)
                self.result.preemptions.append(Preemption(preemptor, victims))
            yield
        yield from self._review_holders(doomed)
        return self.result

    def _sort_waiters(self) -> Steps[tuple[list[Reservation], ...]]:
        firm: list[Reservation] = []
        acting, delayed = firm.copy(), firm.copy()
        for waiter in self.snapshot.waiters:
            yield
            pod, queue = waiter.pod, waiter.queue
            told, given = pod.condition(QUOTA_RESERVED), answers(queue, pod)
            if told and self._set_aside(told):
                continue
            if given.objection:
                self._tell(waiter, given.objection.reason, plans.objection(given.objection))
                continue
            if waiter.refusal:
                self._tell(waiter, words.PENDING, f"its release was refused: {waiter.refusal}")
                continue
            place = -pod.shape.priority, pod.created, waiter.arrival, pod.uid, waiter
            flavor = queue.flavors.get(pod.label(RESERVED_LABEL) or "")
            if told is None or flavor is None or flavor not in waiter.options:
                heapq.heappush(self.lines[queue], place)
            elif told.reason == words.RESERVED:
                heapq.heappush(firm, (False, 0, place, flavor))
            else:
                # A queue whose own victims will not go must not take the room of those that do.
                reservation = self.candidates.stuck(flavor), turn_of(pod), place, flavor
                heapq.heappush(acting if given.allow_preemption else delayed, reservation)
        return firm, acting, delayed

    def _set_aside(self, told: Condition) -> bool:
        if told.reason == words.RETRY and told.since:
            return self.snapshot.now < told.since + RETRY_DELAY
        return told.reason == words.REJECTED

    def _renew(self, reservations: list[Reservation], preempting: bool) -> Steps[None]:
        while reservations:
            _, turn, place, flavor = heapq.heappop(reservations)
            waiter = place[-1]
            if offer := (yield from self._offer(waiter, flavor, preempting)):
                self._accept(offer, turn)
            else:
                heapq.heappush(self.lines[waiter.queue], place)
            yield

    def _spare(self, preemptors: list[Offer]) -> Steps[None]:
        """Puts back each victim that another preemptor's larger one has made needless."""
        standing = [offer for offer in preemptors if offer.waiter.pod.uid not in self.victims]
        reclaiming = {offer.flavor for offer in standing if offer.mode == RECLAIM}
        for offer in reversed(standing):
            for victim in offer.victims[::-1]:
                flavor, usage = victim.flavor, victim.usage
                bound = flavor in reclaiming and self.future.borrows(flavor, usage)
                if not (bound or victim.pod.charge_ends or self.future.short(flavor, usage)):
                    offer.victims.remove(victim)
                    self.candidates.add(self.victims.pop(victim.pod.uid))
                yield

    def _admit(self) -> Steps[None]:
        """Each queue's pods go in order. Among the queues, a pod that must borrow goes last."""
        heads = [(False, heapq.heappop(line)) for line in self.lines.values() if line]
        heapq.heapify(heads)
        while heads:
            _, place = heapq.heappop(heads)
            waiter = place[-1]
            offer = yield from self._choose(waiter)
            if offer and offer.borrows and heads and heads[0] < (True, place):
                heapq.heappush(heads, (True, place))
                continue
            if offer:
                turn = turn_of(waiter.pod)
                self._accept(offer, turn if turn > self.last_turn else self.last_turn + 1)
            else:
                self._tell(waiter, *self._obstacles(waiter))
            if line := self.lines[waiter.queue]:
                heapq.heappush(heads, (False, heapq.heappop(line)))
            yield

    def _choose(self, waiter: Waiter) -> Steps[Offer | None]:
        fungibility, best = waiter.queue.spec.flavor_fungibility, None
        borrowing_stops = fungibility.when_can_borrow != TRY_NEXT_FLAVOR
        preempting_stops = fungibility.when_can_preempt != TRY_NEXT_FLAVOR
        # Where preempting cannot stop the search, any fit beats it, and no victim need be sought.
        for preempting in (True,) if preempting_stops else (False, True):
            for flavor in waiter.options:
                if not (offer := (yield from self._offer(waiter, flavor, preempting))):
                    continue
                if (borrowing_stops or not offer.borrows) and (
                    preempting_stops or offer.mode == FIT
                ):
                    return offer
                if best is None or (offer.mode, offer.borrows) < (best.mode, best.borrows):
                    best = offer
            if best:
                break
        return best

    def _offer(self, waiter: Waiter, flavor: Flavor, preempting: bool) -> Steps[Offer | None]:
        pod, queue, usage = waiter.pod, waiter.queue, waiter.pod.shape.usage
        if waiter.options[flavor] and self._full_tier(waiter, flavor):
            return None
        if not self.future.short(flavor, usage) and not self.present.short(flavor, usage):
            return Offer(waiter, flavor, FIT, self.future.borrows(flavor, usage), [])
        if not (preempting and may_preempt(queue, pod)):
            return None
        if self.candidates.out_of_reach(queue, flavor, pod):
            return None
        # A preemptor that gives way takes its victims with it: its rights are not this pod's.
        ousted: list[Offer] = []
        while victims := (yield from self.candidates.search(queue, flavor, pod)):
            rivals = [self.preemptors[v.pod.uid] for v in victims if v.pod.uid in self.preemptors]
            if not rivals:
                break
            ousted += rivals
            for rival in rivals:
                self._count(rival, -1)
        offer = None
        if victims is not None:
            own = [each for each in victims if each.flavor is flavor]
            borrows = any(
                each.used + amount - sum(gone.usage.get(each.key, 0) for gone in own) > each.nominal
                for each in self.future[flavor]
                if (amount := usage.get(each.key))
            )
            mode = RECLAIM if len(own) < len(victims) else PREEMPT
            offer = Offer(waiter, flavor, mode, borrows, victims, ousted)
        for rival in reversed(ousted):
            self._count(rival, 1)
        return offer

    def _count(self, offer: Offer, sign: int) -> None:
        """Puts a pod into the future in place of its victims, or undoes that."""
        self.candidates.add(offer.holder, sign)
        for victim in offer.victims:
            self.candidates.add(victim, -sign)

    def _full_tier(self, waiter: Waiter, flavor: Flavor) -> str:
        for toll in waiter.options[flavor]:
            if toll.room is not None and self.tolled[toll.account] + toll.amount > toll.room:
                return toll.tier
        return ""

    def _accept(self, offer: Offer, turn: int) -> None:
        pod, queue, flavor = offer.waiter.pod, offer.waiter.queue, offer.flavor
        for rival in offer.ousted:
            self._count(rival, -1)
            for victim in rival.victims:
                del self.victims[victim.pod.uid]
            self.victims[rival.waiter.pod.uid] = rival.holder
        self._count(offer, 1)
        for victim in offer.victims:
            self.victims[victim.pod.uid] = victim
        if offer.mode == FIT:
            self.present.add(flavor, pod.shape.usage)
        else:
            self.preemptors[pod.uid] = offer
            offer.turn, self.last_turn = turn, max(turn, self.last_turn)
        for toll in offer.waiter.options[flavor]:
            self.tolled[toll.account] += toll.amount
        if queue.spec.admission_checks:
            # Answers about one flavor say nothing of another.
            offer.answers = answers(
                queue, pod if pod.label(RESERVED_LABEL) == flavor.name else None
            )
        self.accepted.append(offer)

    def _conclude(self, offer: Offer, displaced: bool) -> None:
        waiter, flavor, pod = offer.waiter, offer.flavor, offer.waiter.pod
        # A pod that a preemptor has its eye on is not started only to be evicted.
        threatened = pod.uid in self.victims
        if displaced or (threatened and pod.label(RESERVED_LABEL) != flavor.name):
            self._tell(waiter, words.PENDING, "gave way to a pod with a better claim")
        elif offer.mode == FIT and not offer.answers.pending and not threatened:
            self.result.moves.append(Release(pod, waiter.queue, flavor))
        else:
            reason = words.RESERVED if offer.mode == FIT else words.PREEMPTING
            message = plans.holding(flavor, offer.answers, offer.mode != FIT)
            self._tell(waiter, reason, message, flavor, offer.turn)

    def _obstacles(self, waiter: Waiter) -> tuple[str, str]:
        usage, awaited, hopeless = waiter.pod.shape.usage, [], []
        for flavor in waiter.queue.flavors.values():
            if flavor not in waiter.options:
                hopeless.append(f'its node selector or affinity rules out flavor "{flavor.name}"')
            elif short := self.empty.short(flavor, usage):
                hopeless.append(plans.too_large(flavor, usage, short[0].key, short[0].available))
            elif tier := self._full_tier(waiter, flavor):
                awaited.append(f"room in {tier}")
            else:
                short = self.future.short(flavor, usage) or self.present.short(flavor, usage)
                awaited.append(plans.lacks(flavor, usage, [each.key for each in short]))
        if awaited:
            return words.PENDING, f"waits for {', or '.join(dict.fromkeys(awaited))}"
        return words.INADMISSIBLE, f"can never fit: {'; '.join(hopeless) or 'no flavor is valid'}"

    def _tell(
        self, waiter: Waiter, reason: str, message: str, flavor: Flavor | None = None, turn: int = 0
    ) -> None:
        pod, queue = waiter.pod, waiter.queue
        standing = Standing(pod, queue, reason, f'PodQueue "{queue.name}": {message}', flavor, turn)
        objected = reason in (words.RETRY, words.REJECTED)
        if objected or not standing.known:
            moves = objected or flavor or pod.label(RESERVED_LABEL)
            (self.result.moves if moves else self.result.reports).append(standing)

    def _review_holders(self, doomed: set[str]) -> Steps[None]:
        # A pod that has refused keeps its mark while anyone preempts there, and so its deadline.
        contested = {each.preemptor.flavor.name for each in self.result.preemptions}
        for holder in self.snapshot.holders:
            yield
            pod, name = holder.pod, holder.flavor.name
            if pod.charge_ends or QUEUE_GATE in pod.standing.gates:
                continue
            mark, told = pod.condition(PREEMPTED), pod.condition(QUOTA_RESERVED)
            if mark and pod.uid not in doomed:
                if not (mark.reason == words.EVICTION_REFUSED and name in contested):
                    self.result.reprieves.append(holder)
            elif told.reason != words.ADMITTED if told else pod.label(FLAVOR_LABEL):
                message = f'PodQueue "{holder.queue.name}": admitted to flavor "{name}"'
                self.result.reports.append(Standing(pod, holder.queue, words.ADMITTED, message))
