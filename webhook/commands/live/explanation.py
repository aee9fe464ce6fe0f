"""All that can be said of one stored pod. It is also the JSON output of `explain`."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from webhook.decisions import protection, resolution
from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.queueing import snapshot
from webhook.decisions.queueing.checks import answers
from webhook.decisions.quotas import LOWEST_PRIORITY
from webhook.decisions.view import View
from webhook.model.names import NEVER, QUEUE_GATE, SYSTEM_CRITICAL
from webhook.model.objects import ENFORCE, Fields, Resource
from webhook.model.pods import Pod
from webhook.model.quantities import format_amount, quote
from webhook.model.queues import PREEMPTED, QUOTA_RESERVED
from webhook.model.requests import Caller
from webhook.model.shapes import EVICT_ANNOTATION, KnownPod

CLASSES_NAMED = 5


class TierStatus(Fields, frozen=True):
    name: str = ""
    hard: dict[str, str] = {}
    used: dict[str, str] = {}


class QuotaStatus(Fields, frozen=True):
    tiers: tuple[TierStatus, ...] = ()


class PriorityQuota(Resource, frozen=True):
    """Its status alone, which saves reading all the cluster's pods and nodes."""

    status: QuotaStatus = QuotaStatus()


class Charge(Struct):
    source: str
    # A tier or a flavor.
    part: str
    key: str
    amount: str
    # Null where the server has not said.
    used: str | None
    hard: str | None


class Explanation(Struct, rename="camel"):
    namespace: str
    name: str
    state: str
    priority_class_name: str
    priority: int
    preemption_policy: str
    # The value that the class has now. Null if it has none, or that could not be read.
    class_value: int | None
    resolution: list[str]
    charges: list[Charge]
    # Why the list of charges is empty, where it is.
    uncharged: str | None
    waiting: list[str]
    preemption: list[str]
    eviction: list[str]
    notes: list[str] = []


def explain(
    view: View, stored: Pod, statuses: Mapping[str, QuotaStatus], now: float, *, complete: bool
) -> Explanation:
    """The view holds the pod's namespace. Unless it is `complete`, nothing follows from absence."""
    space = view.namespace(stored.metadata.namespace)
    pod = space.pods[stored.metadata.name]
    shape, found = pod.shape, view.classes.get(pod.shape.class_name)
    charges = list(_charges(view, space, pod, statuses))
    uncharged = "no quota or queue covers it" if complete else "nothing that you may read"
    if shape.finished or shape.gated:
        uncharged = "it has finished" if shape.finished else "nothing while it is gated"
    return Explanation(
        pod.namespace,
        pod.name,
        ("Terminating" if pod.charge_ends else pod.standing.phase)
        + (f" on {pod.node}" if pod.node else ""),
        shape.class_name,
        shape.priority,
        found.policy
        if found and resolution.agrees(stored.spec, found)
        else shape.preemption_policy,
        found.value if found else None,
        list(_resolution(view, space, stored, pod)),
        charges,
        None if charges else uncharged,
        list(_waiting(space, pod)),
        list(_preemption(view, space, pod, now)),
        list(_eviction(view, space, pod, now)),
    )


def _resolution(view: View, space: NamespaceView, stored: Pod, pod: KnownPod) -> Iterator[str]:
    shape, name = pod.shape, pod.shape.class_name
    found = view.classes.get(name)
    giver = next((each for each in space.policies if each.default_class == name), None)
    if not name:
        yield "it named no class, and no default applied"
    elif resolution.client_named_class(stored):
        yield f"its spec named class {quote(name)}"
    elif giver:
        yield f"it named no class; {quote(name)} is the default of {giver.source}"
    elif found and found.global_default:
        yield f"it named no class; {quote(name)} is the cluster's global default"
    else:
        yield f"it named no class; {quote(name)} came from a former default, or from a webhook"
    # Every cluster has the system classes, so with none at all they could not be read.
    if name and view.classes and found is None:
        yield "the class has since been deleted: the pod keeps its priority, but a copy is refused"
    elif found and found.value != shape.priority:
        yield f"the class has since changed value to {found.value}; the pod keeps {shape.priority}"
    elif found and found.preemption_policy != shape.preemption_policy:
        yield f"the class has since changed policy to {found.policy}; the pod keeps its own"
    elif found:
        yield f"the class still has the value {found.value}"
    if space.exempt:
        yield "its namespace is exempt, so Tierguard never refuses or changes it"
        return
    for policy in space.policies:
        preemption = found.policy if found else shape.preemption_policy
        for finding in policy.check(name, shape.priority, preemption):
            yield f"today it would break a rule{_on_trial(policy.mode)}: {finding.message}"


def _charges(
    view: View, space: NamespaceView, pod: KnownPod, statuses: Mapping[str, QuotaStatus]
) -> Iterator[Charge]:
    amounts = {account: amount for account, amount, _ in space.charges(pod.shape)}
    for meter in space.meters(pod.shape):
        tier, quota = meter.tier, meter.tier.quota
        tiers = statuses.get(quota.name, QuotaStatus()).tiers
        told = next((each for each in tiers if each.name == tier.name), TierStatus())
        for key, account in meter.accounts:
            if amount := amounts.get(account):
                label, limit = account.limit.label, account.limit
                used = (
                    format_amount(key, account.seen)
                    if quota.per_namespace
                    else told.used.get(label)
                )
                hard = (
                    told.hard.get(label)
                    if limit in quota.shares
                    else format_amount(key, limit.hard)
                )
                yield Charge(quota.source, tier.name, label, format_amount(key, amount), used, hard)
    for scoped in space.scoped:
        for limit in scoped.limits:
            if amount := amounts.get(account := limit.account(space.name)):
                texts = (
                    format_amount(limit.key, each) for each in (amount, account.seen, limit.hard)
                )
                yield Charge(f"ResourceQuota/{scoped.name}", "", limit.label, *texts)
    queue = space.queue
    admitted = snapshot.counts(pod) and QUEUE_GATE not in pod.standing.gates
    if queue and admitted and (flavor := snapshot.flavor_of(view, queue, pod)):
        for key, allowance in flavor.quota.items():
            if amount := pod.shape.usage.get(key):
                own, nominal = format_amount(key, amount), format_amount(key, allowance.nominal)
                yield Charge(queue.source, flavor.name, key, own, None, nominal)


def _waiting(space: NamespaceView, pod: KnownPod) -> Iterator[str]:
    if pod.node or pod.shape.finished or pod.charge_ends:
        return
    if QUEUE_GATE in pod.standing.gates:
        title = f"PodQueue {quote(space.queue.name)}" if space.queue else "its queue"
        told = pod.condition(QUOTA_RESERVED)
        yield (f"{told.message} ({told.reason})" if told else f"{title} has not looked at it yet")
        if space.queue and (pending := answers(space.queue, pod).pending):
            yield f"admission checks that have not passed: {', '.join(pending)}"
    if others := [each for each in pod.standing.gates if each != QUEUE_GATE]:
        yield f"scheduling gates that are not Tierguard's: {', '.join(others)}"
    if not pod.standing.gates:
        scheduler = f"scheduler {quote(pod.standing.scheduler)}"
        yield (
            f"{scheduler}: {pod.standing.unscheduled}"
            if pod.standing.unscheduled
            else f"{scheduler} has not tried it yet"
        )
        if node := pod.standing.nominated_node:
            yield f"it is nominated for node {node}, where other pods must go first"
        if pod.shape.preemption_policy == NEVER:
            yield "its preemption policy is Never, so it displaces no pod"


def _preemption(view: View, space: NamespaceView, pod: KnownPod, now: float) -> Iterator[str]:
    if pod.shape.finished or pod.charge_ends:
        return
    if chosen := pod.condition(PREEMPTED):
        yield f"a queue has chosen it as a victim: {chosen.message} ({chosen.reason})"
    # A minimum runtime starts only on a node.
    placed = pod if pod.node else replace(pod, node="?", scheduled=now)
    lowest = pod.shape.priority + 1
    for each in protection.protections(view, placed, now):
        reason = each.reason
        if each.rule == protection.MIN_RUNTIME and not pod.node:
            reason = f"{each.source} gives it a minimum runtime once it is scheduled"
        yield f"{reason}{_on_trial(each.mode)}; that yields to priority {each.yield_to} or higher"
        if each.mode == ENFORCE:
            lowest = max(lowest, each.yield_to)
    names = [
        each.metadata.name
        for each in view.classes_by_value
        if each.value >= lowest and each.preemption_policy != NEVER
    ]
    more = ", ..." if len(names) > CLASSES_NAMED else ""
    which = f": {', '.join(names[:CLASSES_NAMED])}{more}" if names else ""
    yield f"the scheduler may preempt it for a pod of priority {lowest} or higher{which}"
    queue = space.queue
    if not queue or not snapshot.counts(pod):
        return
    released = replace(placed, standing=replace(placed.standing, gates=()))
    shield = snapshot.shield_of(view, released, now)
    if shield >= SYSTEM_CRITICAL:
        yield "no queue may preempt it while it is protected"
        return
    higher = f"a pod of priority {lowest} or higher"
    if queue.spec.preemption.within_queue != "Never":
        yield f"PodQueue {quote(queue.name)} may preempt it for {higher}"
    for other in snapshot.cohorts(view)[queue.cohort]:
        reclaims = other.spec.preemption.reclaim_within_cohort
        if other is not queue and reclaims != "Never":
            protected = (
                f"a pod of priority {shield} or higher" if shield > LOWEST_PRIORITY else "any pod"
            )
            whom = protected if reclaims == "Any" else higher
            yield f"while its queue borrows, PodQueue {quote(other.name)} may reclaim it for {whom}"


def _eviction(view: View, space: NamespaceView, pod: KnownPod, now: float) -> Iterator[str]:
    if pod.shape.finished or pod.charge_ends:
        return
    thresholds = [each for policy in space.policies for each in policy.thresholds]
    if thresholds and pod.standing.evict_annotation:
        yield f"its annotation {EVICT_ANNOTATION} lifts every eviction threshold"
    lines = []
    for named in (each.callers for each in thresholds if not pod.standing.evict_annotation):
        callers = [(f"user {user}", Caller(user)) for user in named.users]
        callers += [(f"group {group}", Caller("", (group,))) for group in named.groups]
        for title, caller in callers:
            for strategy in named.strategies or ("",):
                reason = f"triggered by profile/{strategy}"
                verdict = protection.judge_eviction(view, pod, caller, reason, now)
                line = f"{title} may{'' if verdict.allowed else ' not'} evict it"
                line += f" for {strategy}" if strategy else ""
                lines.append(
                    line
                    + "".join(f": {f.message}{_on_trial(f.mode)}" for f in verdict.findings[:1])
                )
    yield from dict.fromkeys(lines)
    others = "other callers" if lines else "callers"
    yield f"{others} may evict it if its disruption budgets allow; a kubelet always may"


def _on_trial(mode: str) -> str:
    return "" if mode == ENFORCE else f" (in {mode} mode, so not enforced)"
