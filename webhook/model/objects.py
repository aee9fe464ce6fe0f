"""The Kubernetes objects that we read, other than pods, with only the fields that we read."""

from datetime import datetime
from functools import lru_cache
from typing import Any, Final

from msgspec import Raw, Struct, field

from webhook.model.names import POLICY_ANNOTATION, PREEMPT_LOWER, STORED_POLICY
from webhook.model.selectors import LabelSelector

ENFORCE: Final = "Enforce"
WARN: Final = "Warn"
AUDIT: Final = "Audit"
MODES: Final = (AUDIT, WARN, ENFORCE)


class Fields(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """Part of an object, under Kubernetes' own field names."""


class Owner(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Fields, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None

    @property
    def version(self) -> int:
        return int(self.resource_version or 0)

    @property
    def controller(self) -> Owner | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class ManagedMetadata(Metadata, frozen=True):
    # Large, and read only for a pod that may need a default class.
    managed_fields: Raw = Raw()


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    # Text, since whoever writes a status can store a year that Python's dates do not have.
    last_transition_time: str | None = None
    observed_generation: int = 0

    @property
    def since(self) -> float:
        """In seconds since the epoch; 0 if it does not say."""
        return _seconds(self.last_transition_time or "")


@lru_cache(maxsize=256)
def _seconds(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return 0


class Resource(Fields, frozen=True):
    """Any object. A subclass is named as its kind."""

    metadata: Metadata = Metadata()


class Namespace(Resource, frozen=True):
    pass


class PriorityClass(Resource, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = PREEMPT_LOWER

    @property
    def policy(self) -> str:
        """One of the four policies. An annotation that contradicts the field counts for nothing."""
        annotated = self.metadata.annotations.get(POLICY_ANNOTATION)
        if annotated and STORED_POLICY.get(annotated) == self.preemption_policy:
            return annotated
        return self.preemption_policy

    @property
    def non_preemptible(self) -> bool:
        return self.policy.startswith("NonPreemptible")


class Taint(Fields, frozen=True):
    key: str = ""
    effect: str = ""


class NodeSpec(Fields, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Fields, frozen=True):
    type: str = ""
    status: str = ""


class NodeAddress(Fields, frozen=True):
    address: str = ""


class NodeStatus(Fields, frozen=True):
    allocatable: dict[str, str] = {}
    conditions: tuple[NodeCondition, ...] = ()
    addresses: tuple[NodeAddress, ...] = ()


class Node(Resource, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return NodeCondition("Ready", "True") in self.status.conditions


class Scope(Fields, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Fields, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class ResourceQuotaSpec(Fields, frozen=True):
    hard: dict[str, str] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuotaStatus(Fields, frozen=True):
    hard: dict[str, str] = {}
    used: dict[str, str] = {}


class ResourceQuota(Resource, frozen=True):
    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()


class Level(Fields, frozen=True):
    name: str | None = None
    value: int | None = None


class Status(Fields, frozen=True):
    """What the status of all our kinds has in common."""

    conditions: tuple[Condition, ...] = ()
    resolved_levels: dict[str, int] = {}


class EvictionThreshold(Fields, frozen=True):
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    strategies: tuple[str, ...] | None = None
    threshold: Level | None = None


class PolicySpec(Fields, frozen=True):
    mode: str = ENFORCE
    namespace_selector: LabelSelector = LabelSelector()
    default_class_name: str | None = None
    allowed_class_names: tuple[str, ...] | None = None
    max_priority: Level | None = None
    allowed_preemption_policies: tuple[str, ...] | None = None
    min_runtime: str | None = None
    yield_to: Level | None = None
    eviction_thresholds: tuple[EvictionThreshold, ...] = ()


class PriorityPolicy(Resource, frozen=True):
    spec: PolicySpec = PolicySpec()
    status: Status = Status()


class CapacitySpec(Fields, frozen=True):
    node_selector: LabelSelector = LabelSelector()
    minimum: dict[str, Any] = {}


class TierSpec(Fields, frozen=True):
    name: str = ""
    from_: Level | None = field(default=None, name="from")
    up_to: Level | None = None
    refuse_up_to: Level | None = None
    # The schema lets any value through, so that a fraction can be written as a number.
    hard: dict[str, Any] = {}


class QuotaSpec(Fields, frozen=True):
    mode: str = ENFORCE
    namespace_selector: LabelSelector = LabelSelector()
    per: str = "Cluster"
    daemon_sets: str = "Count"
    capacity: CapacitySpec = CapacitySpec()
    tiers: tuple[TierSpec, ...] = ()


class PriorityQuota(Resource, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: Status = Status()
