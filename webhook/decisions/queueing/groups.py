"""Admitted pods in the order in which they become victims."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, takewhile
from operator import attrgetter
from typing import Final

from msgspec import Struct

from webhook.decisions.queueing.queues import Flavor
from webhook.decisions.queueing.snapshot import Holder
from webhook.model.queues import EVICTION_REFUSED, PREEMPTED
from webhook.model.shapes import KnownPod

# A pod whose charge ends within this many seconds is waited for, whoever it belongs to.
SOON: Final = 300
# How near a pod is to being gone.
GOING_SOON, GOING, MARKED, STAYING, REFUSING = range(5)
_RANK: Final = attrgetter("stage", "priority")

# Stage, priority, when it was scheduled and created (negated: newest first), uid, and the pod.
Entry = tuple[int, int, float, float, str, Holder]


def stage_of(pod: KnownPod, now: float) -> int:
    if pod.charge_ends:
        return GOING_SOON if pod.charge_ends <= now + SOON else GOING
    if mark := pod.condition(PREEMPTED):
        return REFUSING if mark.reason == EVICTION_REFUSED else MARKED
    return STAYING


class Group(Struct):
    """Pods of one queue and flavor that any preemptor has the same right to."""

    stage: int
    priority: int
    shield: int
    flavor: Flavor
    total: dict[str, int]
    entries: list[Entry] = []
    by_size: dict[tuple[int, ...], list[Entry]] = {}

    def add(self, holder: Holder, sign: int) -> None:
        pod, size = holder.pod, tuple([holder.usage.get(key, 0) for key in self.total])
        for key, amount in zip(self.total, size, strict=True):
            self.total[key] += sign * amount
        order = self.stage, self.priority, -(pod.scheduled or math.inf), -pod.created, pod.uid
        entry = *order, holder
        for entries in (self.entries, self.by_size.setdefault(size, [])):
            if sign > 0:
                insort(entries, entry)
            else:
                del entries[bisect_left(entries, order)]

    def matching(self, test: Callable[[Holder], bool]) -> Iterator[Entry]:
        """The test must go by size alone, and a size that has failed must go on failing."""

        def passes(entry: Entry) -> bool:
            return test(entry[-1])

        for entry in self.entries:
            if not passes(entry):
                lanes = [each for each in self.by_size.values() if each and passes(each[0])]
                rests = [
                    map(each.__getitem__, range(bisect_left(each, entry[:-1]), len(each)))
                    for each in lanes
                ]
                yield from heapq.merge(*(takewhile(passes, rest) for rest in rests))
                return
            yield entry


def in_order(groups: list[Group], entries: Callable[[Group], Iterable[Entry]]) -> Iterator[Entry]:
    for _, peers in groupby(sorted(groups, key=_RANK), _RANK):
        yield from heapq.merge(*map(entries, peers))
