"""How full the queues are, as their status, the ops port and the commands show it."""

from collections import Counter

from msgspec import Struct

from webhook.decisions.queueing.balances import Balances
from webhook.decisions.queueing.queues import Queue
from webhook.decisions.queueing.snapshot import Snapshot, take
from webhook.decisions.view import View
from webhook.model.quantities import format_amount
from webhook.model.queues import QUOTA_RESERVED, REJECTED, RESERVED_LABEL
from webhook.model.steps import Steps


class FlavorUsage(Struct, frozen=True):
    """Amounts are in thousandths. `used` is what admitted pods are charged."""

    name: str
    nominal: dict[str, int]
    used: dict[str, int]
    borrowed: dict[str, int]

    def fullness(self, key: str) -> float:
        return self.used[key] / max(self.nominal[key], 1)

    def text(self, key: str, of: str) -> str:
        return format_amount(key, self.used[key]) + of + format_amount(key, self.nominal[key])


class QueueUsage(Struct, frozen=True):
    name: str
    cohort: str
    pending: int
    reserved: int
    admitted: int
    flavors: list[FlavorUsage]


def queue_usage(view: View, now: float) -> Steps[list[QueueUsage]]:
    return (yield from summarize((yield from take(view, view.queues, now))))


def summarize(snapshot: Snapshot) -> Steps[list[QueueUsage]]:
    balances = Balances(snapshot.queues)
    pending, reserved, admitted = (Counter[Queue]() for _ in range(3))
    for holder in snapshot.holders:
        balances.add(holder.flavor, holder.usage)
        admitted[holder.queue] += 1
        yield
    for waiter in snapshot.waiters:
        told = waiter.pod.condition(QUOTA_RESERVED)
        if told is None or told.reason != REJECTED:
            (reserved if told and waiter.pod.label(RESERVED_LABEL) else pending)[waiter.queue] += 1
        yield
    return [
        QueueUsage(
            queue.name,
            queue.spec.cohort,
            pending[queue],
            reserved[queue],
            admitted[queue],
            [
                FlavorUsage(
                    name,
                    {each.key: each.nominal for each in balances[flavor]},
                    {each.key: each.used for each in balances[flavor]},
                    {each.key: max(0, each.used - each.nominal) for each in balances[flavor]},
                )
                for name, flavor in queue.flavors.items()
            ],
        )
        for queue in snapshot.queues
    ]
