"""A pod and the workloads that make pods, with only the fields that we read."""

from msgspec import Raw, field

from webhook.model.names import DEFAULT_SCHEDULER
from webhook.model.objects import Condition, Fields, ManagedMetadata, Resource
from webhook.model.selectors import Selector


class Resources(Fields, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Container(Fields, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class NodeTerm(Fields, frozen=True):
    match_expressions: Selector = ()
    match_fields: Selector = ()


class NodeTerms(Fields, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class NodeAffinity(Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeTerms = NodeTerms()


class PodTerm(Fields, frozen=True):
    namespaces: tuple[str, ...] = ()
    namespace_selector: Fields | None = None


class WeightedPodTerm(Fields, frozen=True):
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[PodTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[WeightedPodTerm, ...] = ()


class Affinity(Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Gate(Fields, frozen=True):
    name: str = ""


class PodSpec(Fields, frozen=True):
    # Null in a pod that the API server has yet to validate.
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] | None = None
    runtime_class_name: str = ""
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str | None = None
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    scheduling_gates: tuple[Gate, ...] = ()
    active_deadline_seconds: int | None = None
    host_network: bool = False
    tolerations: Raw = Raw()
    scheduler_name: str = DEFAULT_SCHEDULER
    resource_claims: tuple[Fields, ...] = ()


class ContainerStatus(Fields, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, str] = {}


class PodAddress(Fields, frozen=True):
    ip: str = ""


class PodStatus(Fields, frozen=True):
    phase: str = ""
    qos_class: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    addresses: tuple[PodAddress, ...] = field(default=(), name="podIPs")


class Pod(Resource, frozen=True):
    metadata: ManagedMetadata = ManagedMetadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class WorkloadSpec(Fields, frozen=True):
    template: Pod | None = None
    job_template: "Workload | None" = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    suspend: bool = False


class Workload(Resource, frozen=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob."""

    spec: WorkloadSpec = WorkloadSpec()
