"""PodQueue as it is stored, and the names by which a queue keeps its state on pods."""

from typing import Any, ClassVar, Final

from webhook.model.names import GROUP
from webhook.model.objects import ENFORCE, Fields, Resource, Status
from webhook.model.selectors import LabelSelector

# On a pod that is still gated: the flavor in which it holds quota.
RESERVED_LABEL: Final = f"{GROUP}/reserved"
# On a preemptor: its number, in the order in which those of its cohort reserved.
TURN_LABEL: Final = f"{GROUP}/turn"
QUOTA_RESERVED: Final = f"{GROUP}/QuotaReserved"
CHECK_PREFIX: Final = f"checks.{GROUP}/"
# On a victim. Its time is when the victim was first chosen.
PREEMPTED: Final = f"{GROUP}/Preempted"

# The reasons of QuotaReserved while it is False,
PENDING: Final = "Pending"
INADMISSIBLE: Final = "Inadmissible"
RETRY: Final = "Retry"
REJECTED: Final = "Rejected"
# and while it is True: the room is there, it takes victims, or the pod has been released.
RESERVED: Final = "Reserved"
PREEMPTING: Final = "Preempting"
ADMITTED: Final = "Admitted"
# The reasons of Preempted.
CHOSEN: Final = "Chosen"
EVICTION_REFUSED: Final = "EvictionRefused"

PREEMPTION_REQUIRED: Final = "PreemptionRequired"
MAY_STOP_SEARCH: Final = "MayStopSearch"
TRY_NEXT_FLAVOR: Final = "TryNextFlavor"


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class FlavorSpec(Fields, frozen=True):
    name: str = ""
    node_labels: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    nominal_quota: dict[str, Any] = {}
    borrowing_limit: dict[str, Any] = {}
    lending_limit: dict[str, Any] = {}


class Fungibility(Fields, frozen=True):
    when_can_borrow: str = MAY_STOP_SEARCH
    when_can_preempt: str = TRY_NEXT_FLAVOR


class PreemptionSpec(Fields, frozen=True):
    within_queue: str = "Never"
    reclaim_within_cohort: str = "Never"


class AdmissionCheck(Fields, frozen=True):
    name: str = ""
    delays_preemption: bool = False


class QueueSpec(Fields, frozen=True):
    # A queue has no trial mode: a pod either waits or does not.
    mode: ClassVar[str] = ENFORCE

    namespace_selector: LabelSelector = LabelSelector()
    cohort: str = ""
    flavors: tuple[FlavorSpec, ...] = ()
    flavor_fungibility: Fungibility = Fungibility()
    preemption: PreemptionSpec = PreemptionSpec()
    admission_checks: tuple[AdmissionCheck, ...] = ()


class PodQueue(Resource, frozen=True):
    spec: QueueSpec = QueueSpec()
    status: Status = Status()
