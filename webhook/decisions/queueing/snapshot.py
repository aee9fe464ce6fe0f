"""All that a plan for one cohort depends on, and how it is read from the view.

A pod belongs to the queue that its namespace has now. Its labels only say in which flavor.
"""

from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.protection import protections
from webhook.decisions.queueing.claims import Claim
from webhook.decisions.queueing.queues import Flavor, Queue
from webhook.decisions.quotas import LOWEST_PRIORITY
from webhook.decisions.view import View
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE, QUEUE_LABEL, SYSTEM_CRITICAL
from webhook.model.objects import ENFORCE
from webhook.model.quantities import quote
from webhook.model.selectors import contradicts, selects
from webhook.model.shapes import KnownPod
from webhook.model.steps import Steps

# No queued pod has this priority.
UNTOUCHABLE: Final = SYSTEM_CRITICAL


class Holder(Struct, frozen=True, gc=False):
    """A pod that holds quota."""

    pod: KnownPod
    queue: Queue
    flavor: Flavor
    usage: Mapping[str, int]
    # The lowest priority that may preempt it.
    shield: int = LOWEST_PRIORITY


class Toll(Struct, frozen=True, gc=False):
    """What a pod's release would add to one account of an enforced PriorityQuota."""

    account: str
    amount: int
    # The room that the account had, where the pod may be refused for the lack of it.
    room: int | None
    tier: str


class Waiter(Struct, frozen=True, gc=False):
    """A pod behind our gate."""

    pod: KnownPod
    queue: Queue
    # Orders the pods that were created within one second.
    arrival: int
    # The flavors that its own selector and affinity allow, in order of preference.
    options: Mapping[Flavor, tuple[Toll, ...]]
    # Why the API server refused its release a moment ago.
    refusal: str = ""


class Snapshot(Struct, frozen=True):
    now: float
    queues: list[Queue]
    holders: list[Holder] = []
    waiters: list[Waiter] = []


class Memory(Struct, frozen=True):
    """What the leader knows of waiting pods beyond the view, by uid. Losing it does no harm."""

    arrivals: dict[str, int] = {}
    refusals: dict[str, str] = {}


def cohorts(view: View) -> dict[str, list[Queue]]:
    found: dict[str, list[Queue]] = {}
    for queue in view.queues:
        found.setdefault(queue.cohort, []).append(queue)
    return found


def waits(pod: KnownPod) -> bool:
    return QUEUE_GATE in pod.standing.gates and not pod.charge_ends and not pod.shape.finished


def counts(pod: KnownPod) -> bool:
    """Whether the pod is its queue's concern. One with our label is, whatever owner it claims."""
    if pod.shape.finished or pod.shape.priority >= SYSTEM_CRITICAL:
        return False
    return (
        not pod.standing.node_agent
        or QUEUE_GATE in pod.standing.gates
        or pod.label(QUEUE_LABEL) is not None
    )


def flavor_of(view: View, queue: Queue, pod: KnownPod) -> Flavor | None:
    """Where an admitted pod is counted. One that this queue did not admit goes by its node."""
    if named := queue.flavors.get(pod.label(FLAVOR_LABEL) or ""):
        return named
    flavors, node = queue.flavors.values(), view.nodes.get(pod.node)
    hosts = [each for each in flavors if node and selects(each.nodes, node.labels)]
    return next(iter(hosts or _allowed(queue, pod) or flavors), None)


def take(
    view: View,
    queues: list[Queue],
    now: float,
    claims: Iterable[Claim] = (),
    memory: Memory | None = None,
) -> Steps[Snapshot]:
    """The view may move on between steps, but only claimed writes can add to a queue's usage."""
    snapshot, memory = Snapshot(now, queues), memory or Memory()
    claimed: dict[str, list[Claim]] = {}
    for claim in claims:
        claimed.setdefault(claim.uid, []).append(claim)
    for queue in queues:
        spaces = [space for space in view.selected(queue.selector) if space.queue is queue]
        for space in spaces:
            options: dict[object, dict[Flavor, tuple[Toll, ...]]] = {}
            for pod in list(space.pods.values()):
                yield
                if not counts(pod):
                    continue
                growing = [each for each in claimed.get(pod.uid, ()) if each.version >= pod.version]
                if growing or QUEUE_GATE not in pod.standing.gates:
                    if holder := _holder(view, queue, pod, growing, now):
                        snapshot.holders.append(holder)
                elif waits(pod):
                    kind = pod.shape, pod.standing.gates
                    if kind not in options:
                        options[kind] = {
                            each: _tolls(space, pod, each) for each in _allowed(queue, pod)
                        }
                    arrival = memory.arrivals.get(pod.uid, pod.version)
                    refusal = memory.refusals.get(pod.uid, "")
                    snapshot.waiters.append(Waiter(pod, queue, arrival, options[kind], refusal))
    return snapshot


def shield_of(view: View, pod: KnownPod, now: float) -> int:
    if QUEUE_GATE in pod.standing.gates:
        return UNTOUCHABLE
    levels = [each.yield_to for each in protections(view, pod, now) if each.mode == ENFORCE]
    return max(levels) if levels else LOWEST_PRIORITY


def _holder(
    view: View, queue: Queue, pod: KnownPod, claims: list[Claim], now: float
) -> Holder | None:
    flavor = flavor_of(view, queue, pod)
    usage: Mapping[str, int] = pod.shape.usage
    for claim in claims:
        flavor = queue.flavors.get(claim.flavor, flavor)
        usage = {key: max(usage.get(key, 0), claim.usage.get(key, 0)) for key in queue.keys}
    return Holder(pod, queue, flavor, usage, shield_of(view, pod, now)) if flavor else None


def _allowed(queue: Queue, pod: KnownPod) -> list[Flavor]:
    placement = pod.shape.placement
    flavors = queue.flavors.values()
    return [each for each in flavors if not placement or not contradicts(placement, each.nodes)]


def _tolls(space: NamespaceView, pod: KnownPod, flavor: Flavor) -> tuple[Toll, ...]:
    if not space.quotas or len(pod.standing.gates) > 1:
        return ()
    placement = tuple([term + flavor.nodes for term in pod.shape.placement or ((),)])
    released = replace(pod.shape, gated=False, placement=placement)
    return tuple(
        Toll(
            account.id,
            amount,
            account.limit.hard - account.seen if meter.refuses else None,
            f'PriorityQuota "{meter.tier.quota.name}", tier {quote(meter.tier.name)}',
        )
        for meter in space.meters(released)
        for key, account in meter.accounts
        if account.limit.enforced and (amount := released.usage.get(key))
    )
