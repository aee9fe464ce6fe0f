"""Whether an admitted pod may grow."""

from webhook.decisions.queueing.balances import Balances
from webhook.decisions.queueing.queues import Queue
from webhook.decisions.queueing.snapshot import Snapshot, counts
from webhook.model.names import QUEUE_GATE
from webhook.model.quantities import format_amount, format_amounts
from webhook.model.queues import RESERVED_LABEL
from webhook.model.requests import Finding
from webhook.model.shapes import KnownPod
from webhook.model.steps import Steps


def grows(queue: Queue, new: KnownPod, old: KnownPod) -> bool:
    """A waiting pod may become any size: it is admitted as it is then."""
    usage, before = new.shape.usage, old.shape.usage
    admitted = counts(old) and QUEUE_GATE not in old.standing.gates
    return admitted and any(usage.get(key, 0) > before.get(key, 0) for key in queue.keys)


def check_resize(snapshot: Snapshot, new: KnownPod) -> Steps[list[Finding]]:
    """A resize takes only room that is free: it preempts nobody, and reservations come first."""
    balances, resized = Balances(snapshot.queues), None
    for holder in snapshot.holders:
        balances.add(holder.flavor, holder.usage)
        resized = holder if holder.pod.uid == new.uid else resized
        yield
    for waiter in snapshot.waiters:
        if flavor := waiter.queue.flavors.get(waiter.pod.label(RESERVED_LABEL) or ""):
            balances.add(flavor, waiter.pod.shape.usage)
        yield
    if resized is None:
        return []
    queue, flavor, usage = resized.queue, resized.flavor, new.shape.usage
    growth = {key: max(0, usage.get(key, 0) - resized.usage.get(key, 0)) for key in queue.keys}
    if not (short := balances.short(flavor, growth)):
        return []
    needs = "; ".join(
        f"needs {format_amount(each.key, growth[each.key])} more {each.key}, "
        f"{format_amount(each.key, max(0, each.available))} is free"
        for each in short
    )
    message = (
        f'exceeded quota: PodQueue "{queue.name}", flavor "{flavor.name}": {needs}; '
        "wait for pods to finish, or create a larger pod, which will wait its turn"
    )
    requested = format_amounts({each.key: growth[each.key] for each in short})
    used = format_amounts({each.key: each.used for each in short})
    hard = format_amounts({each.key: each.used + each.available for each in short})
    rule = flavor.name
    return [
        Finding(queue.source, queue.generation, rule, queue.mode, message, requested, used, hard)
    ]
