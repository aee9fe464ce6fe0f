"""What is kept of a pod: its shape, which decides what it is charged, and its own few facts."""

from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from webhook.model.names import GROUP, NON_PREEMPTIBLE_LABEL, PREEMPT_LOWER, QUEUE_GATE
from webhook.model.objects import Condition
from webhook.model.pods import Affinity, Pod, PodSpec
from webhook.model.selectors import Placement, having
from webhook.model.usage import COMPUTE_KEYS, OBJECT_ONLY, Usage, usage_of

EVICT_ANNOTATION: Final = "descheduler.alpha.kubernetes.io/evict"
MIRROR_ANNOTATION: Final = "kubernetes.io/config.mirror"
_OURS: Final = f"{GROUP}/"


class Shape(Struct, frozen=True, gc=False, cache_hash=True, rename="camel", omit_defaults=True):
    """Pods of one shape in one namespace are charged alike. The audit log holds it as it is."""

    class_name: str
    priority: int
    preemption_policy: str
    usage: Usage
    gated: bool = False
    best_effort: bool = False
    has_deadline: bool = False
    cross_namespace: bool = False
    placement: Placement = ()
    # While a resize is infeasible: the usage without it, which is what ResourceQuota charges.
    feasible_usage: Usage | None = None

    @property
    def finished(self) -> bool:
        return "pods" not in self.usage

    def as_finished(self) -> "Shape":
        return replace(self, usage=OBJECT_ONLY, feasible_usage=None)


class Standing(Struct, frozen=True, gc=False):
    """The facts about a pod that nearly all pods have in common, so that they can share them."""

    phase: str = ""
    nominated_node: str = ""
    # What its controller reference claims; a tenant can forge it.
    owner_kind: str = ""
    gates: tuple[str, ...] = ()
    # Only those in our own API group, and of the conditions also DisruptionTarget.
    labels: tuple[tuple[str, str], ...] = ()
    conditions: tuple[Condition, ...] = ()
    evict_annotation: bool = False
    scheduler: str = ""
    # Why the scheduler has not placed it. None if it is placed, or is yet to be tried.
    unscheduled: str | None = None
    # A mirror or DaemonSet pod, by signs that cannot be added to a pod once it is stored.
    node_agent: bool = False
    # As JSON, and only behind our gate, since the release must repeat them.
    tolerations: bytes = b""


class KnownPod(Struct, frozen=True, gc=False):
    """A stored pod. Times are in seconds since the epoch, and 0 where there is none."""

    namespace: str
    name: str
    uid: str
    version: int
    shape: Shape
    standing: Standing = Standing()
    created: float = 0
    scheduled: float = 0
    # For a pod that is being deleted: when it stops being charged, whether or not it has gone.
    charge_ends: float = 0
    node: str = ""
    # Separated by spaces, which takes less memory than a tuple. Empty on the host's network.
    addresses: str = ""

    def label(self, key: str) -> str | None:
        for name, value in self.standing.labels:
            if name == key:
                return value
        return None

    def condition(self, kind: str) -> Condition | None:
        for each in self.standing.conditions:
            if each.type == kind:
                return each
        return None

    @property
    def non_preemptible(self) -> bool:
        return self.label(NON_PREEMPTIBLE_LABEL) == "true"


# Pods that are alike in these get the very same object, to save memory.
_standing: Final = lru_cache(maxsize=256)(Standing)
_seconds: Final = lru_cache(maxsize=256)(datetime.timestamp)


def shape_of(pod: Pod) -> Shape:
    spec, status = pod.spec, pod.status
    usage, feasible = usage_of(pod), None
    for condition in status.conditions:
        if condition.reason == "Infeasible" and condition.type == "PodResizePending":
            feasible = usage_of(pod, with_spec=False)
    shape = Shape(
        spec.priority_class_name,
        spec.priority or 0,
        spec.preemption_policy or PREEMPT_LOWER,
        usage,
        bool(spec.scheduling_gates),
        status.qos_class == "BestEffort" if status.qos_class else _best_effort(pod),
        spec.active_deadline_seconds is not None,
        spec.affinity is not None and _crosses_namespaces(spec.affinity),
        placement_of(spec) if spec.node_selector or spec.affinity else (),
        feasible,
    )
    return shape.as_finished() if status.phase in ("Succeeded", "Failed") else shape


def known_pod(pod: Pod) -> KnownPod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    created = _seconds(metadata.creation_timestamp) if metadata.creation_timestamp else 0
    scheduled = created if spec.node_name else 0
    conditions: tuple[Condition, ...] = ()
    # A pod whose claim is missing is set aside without a word.
    unscheduled = "" if spec.resource_claims and not spec.node_name else None
    for each in status.conditions:
        if each.type == "PodScheduled":
            if spec.node_name and each.status == "True":
                scheduled = each.since or created
            elif not spec.node_name:
                unscheduled = each.message
        elif _OURS in each.type or each.type == "DisruptionTarget":
            conditions += (each,)
    charge_ends = 0.0
    if metadata.deletion_timestamp:
        grace = metadata.deletion_grace_period_seconds or 0
        charge_ends = metadata.deletion_timestamp.timestamp() + grace
    owner = metadata.controller
    gates = tuple([intern(gate.name) for gate in spec.scheduling_gates])
    standing = _standing(
        status.phase,
        status.nominated_node_name,
        owner.kind if owner else "",
        gates,
        our_labels(metadata.labels),
        conditions,
        EVICT_ANNOTATION in metadata.annotations,
        spec.scheduler_name,
        unscheduled,
        MIRROR_ANNOTATION in metadata.annotations
        or (owner is not None and owner.kind == "DaemonSet" and _names_its_node(spec)),
        bytes(spec.tolerations) if QUEUE_GATE in gates else b"",
    )
    return KnownPod(
        intern(metadata.namespace),
        metadata.name,
        metadata.uid,
        metadata.version,
        shared(shape_of(pod)),
        standing,
        created,
        # Most pods are scheduled within the second, and then need only one number.
        created if scheduled == created else scheduled,
        charge_ends,
        intern(spec.node_name),
        "" if spec.host_network else " ".join([each.ip for each in status.addresses]),
    )


def _names_its_node(spec: PodSpec) -> bool:
    affinity = (spec.affinity or Affinity()).node_affinity
    terms = affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
    return any(term.match_fields for term in terms or ())


def our_labels(labels: dict[str, str]) -> tuple[tuple[str, str], ...]:
    ours = [(intern(key), intern(value)) for key, value in labels.items() if key.startswith(_OURS)]
    return tuple(sorted(ours)) if ours else ()


@lru_cache(maxsize=4096)
def shared(shape: Shape) -> Shape:
    """One copy of a shape for all the pods that have it."""
    return shape


def placement_of(spec: PodSpec) -> Placement:
    selector = having(spec.node_selector) if spec.node_selector else ()
    if spec.affinity:
        required = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        if terms := required.node_selector_terms:
            return tuple([selector + term.match_expressions for term in terms])
    return (selector,) if selector else ()


def _best_effort(pod: Pod) -> bool:
    usage = usage_of(Pod(spec=replace(pod.spec, overhead=None)))
    return not any(usage.get(key) for key in COMPUTE_KEYS)


def _crosses_namespaces(affinity: Affinity) -> bool:
    for each in (affinity.pod_affinity, affinity.pod_anti_affinity):
        preferred = each.preferred_during_scheduling_ignored_during_execution
        terms = [weighted.pod_affinity_term for weighted in preferred]
        for term in (*each.required_during_scheduling_ignored_during_execution, *terms):
            if term.namespaces or term.namespace_selector is not None:
                return True
    return False
