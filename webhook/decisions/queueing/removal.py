"""The steps by which a victim goes."""

from enum import Enum, auto
from typing import Final

from webhook.decisions.queueing.groups import SOON
from webhook.model.queues import EVICTION_REFUSED, PREEMPTED
from webhook.model.shapes import KnownPod

# The grace period that is left to a pod which has outstayed the reclaim deadline.
LAST_GRACE: Final = 30


class Step(Enum):
    # The mark comes first, so that the next leader picks the same victim and the same deadline.
    MARK = auto()
    EVICT = auto()
    DELETE = auto()
    SHORTEN_GRACE = auto()


def next_step(pod: KnownPod, reclaimed: bool, now: float, deadline: float) -> Step | None:
    """Only a pod on borrowed quota is ever forced. None while there is only waiting to do."""
    if pod.charge_ends and (not reclaimed or pod.charge_ends <= now + SOON):
        return None
    mark = pod.condition(PREEMPTED)
    if mark is None:
        return Step.MARK
    # A condition's time is rounded down to the second.
    since = mark.since + 1 if mark.since else 0
    overdue = reclaimed and now >= since + deadline
    if pod.charge_ends:
        return Step.SHORTEN_GRACE if overdue else None
    return Step.DELETE if overdue and mark.reason == EVICTION_REFUSED else Step.EVICT
