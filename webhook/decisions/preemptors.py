"""Finds the pod that the scheduler is preempting for, which its calls do not name.

A scheduler that preempts asynchronously (the default from Kubernetes 1.33) nominates that pod to
the victim's node while the call is under way. One that preempts within its scheduling cycle
nominates it only after success, but quotes a refusal in the pod's PodScheduled condition.

All that is read here is the pod's priority, which admission has checked, and its status.
"""

import re
from collections.abc import Iterator
from typing import Final

from webhook.model.names import DEFAULT_SCHEDULER, NEVER
from webhook.model.shapes import KnownPod

_QUOTED_REFUSAL: Final = re.compile(
    r'webhook "preemptions\.tierguard\.dev" denied the request: .*? on node "([^"]+)"'
)
NOMINATES_EARLY_FROM: Final = 33
# By scheduler and node, then by uid.
_Index = dict[tuple[str, str], dict[str, KnownPod]]


def marking_scheduler(victim: KnownPod) -> str | None:
    """The scheduler that a victim's DisruptionTarget condition names, if it is a preemption's."""
    for each in victim.standing.conditions:
        if (each.type, each.reason) == ("DisruptionTarget", "PreemptionByScheduler"):
            name, found, _ = each.message.partition(": preempting")
            return name if found else DEFAULT_SCHEDULER
    return None


class Preemptors:
    """An index of the pending pods that may preempt. Add `changed` to a view's pod listeners."""

    def __init__(self) -> None:
        # The API server's minor version, which no scheduler is ahead of.
        self.minor = NOMINATES_EARLY_FROM
        self._nominated: _Index = {}
        self._refused: _Index = {}
        self._untried: _Index = {}

    def changed(self, old: KnownPod | None, new: KnownPod | None) -> None:
        if old and not old.node:
            for index, key in self._places(old):
                index.get(key, {}).pop(old.uid, None)
                if not index.get(key):
                    index.pop(key, None)
        if new and not new.node:
            for index, key in self._places(new):
                index.setdefault(key, {})[new.uid] = new

    def find(self, victim: KnownPod, scheduler: str) -> tuple[KnownPod | None, bool]:
        """The likeliest preemptor, and whether it is nominated to the victim's node."""
        nominee = self.nominee(victim, scheduler)
        # On an older scheduler, a nominee is a pod whose preemption is already over.
        if nominee and self.minor >= NOMINATES_EARLY_FROM:
            return nominee, True
        found = self.next_in_line(victim, scheduler) or nominee
        return found, nominee is not None and found is nominee

    def nominee(self, victim: KnownPod, scheduler: str) -> KnownPod | None:
        """The lowest of the nominees to the victim's node that outrank it.

        Before it preempts for a pod, the scheduler withdraws the lower nominations to that node.
        So a higher nominee, whether it is real or forged, lends the preemptor nothing.
        """
        pods = _outranking(self._nominated.get((scheduler, victim.node), {}), victim)
        return min(pods, key=_rank, default=None)

    def next_in_line(self, victim: KnownPod, scheduler: str) -> KnownPod | None:
        """Where there is no nominee: the highest pod that was refused here, or is yet to be tried.

        A pod that the scheduler found no victims for is neither, and lends its priority to none.
        """
        refused = _outranking(self._refused.get((scheduler, victim.node), {}), victim)
        untried = _outranking(self._untried.get((scheduler, ""), {}), victim)
        return max([*refused, *untried], key=_rank, default=None)

    def quotes_refusals(self, scheduler: str) -> bool:
        """Whether this scheduler is known to stand still while it waits for our answer."""
        return any(name == scheduler for name, _ in self._refused)

    def refused(self) -> list[KnownPod]:
        """The pods that such a scheduler has set aside because of us, highest first."""
        pods = [pod for each in self._refused.values() for pod in each.values()]
        return sorted(pods, key=_rank, reverse=True)

    def _places(self, pod: KnownPod) -> Iterator[tuple[_Index, tuple[str, str]]]:
        shape = pod.shape
        if shape.gated or shape.finished or pod.charge_ends or shape.preemption_policy == NEVER:
            return
        if pod.standing.nominated_node:
            yield self._nominated, (pod.standing.scheduler, pod.standing.nominated_node)
        if pod.standing.unscheduled is None:
            yield self._untried, (pod.standing.scheduler, "")
        elif match := _QUOTED_REFUSAL.search(pod.standing.unscheduled):
            yield self._refused, (pod.standing.scheduler, match[1])


def _outranking(pods: dict[str, KnownPod], victim: KnownPod) -> list[KnownPod]:
    return [pod for pod in pods.values() if pod.shape.priority > victim.shape.priority]


def _rank(pod: KnownPod) -> tuple[int, float, str]:
    return pod.shape.priority, -pod.created, pod.uid
