"""The kinds that a trial reads, and those fields of theirs that the server has no use for."""

import re
from typing import Final

from webhook.commands.files.documents import Problem, closest
from webhook.decisions.view import RULES
from webhook.model.names import API_VERSION, GROUP
from webhook.model.objects import Fields, Namespace, Node, PriorityClass, Resource, ResourceQuota
from webhook.model.pods import Pod, Workload, WorkloadSpec
from webhook.model.quantities import quote


class LimitRangeItem(Fields, frozen=True):
    type: str = ""
    default: dict[str, str] = {}
    default_request: dict[str, str] = {}
    min: dict[str, str] = {}
    max: dict[str, str] = {}


class LimitRangeSpec(Fields, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Resource, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Fields, frozen=True):
    pod_fixed: dict[str, str] = {}


class Scheduling(Fields, frozen=True):
    node_selector: dict[str, str] = {}


class RuntimeClass(Resource, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class RollingUpdate(Fields, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(Fields, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(WorkloadSpec, frozen=True):
    strategy: Strategy = Strategy()


class Deployment(Workload, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()


# Each kind's apiVersion and model.
KINDS: Final[dict[str, tuple[str, type[Resource]]]] = {
    "PriorityClass": ("scheduling.k8s.io/v1", PriorityClass),
    "RuntimeClass": ("node.k8s.io/v1", RuntimeClass),
    **{each.__name__: ("v1", each) for each in (Namespace, Node, ResourceQuota, LimitRange, Pod)},
    **{each.__name__: (API_VERSION, each) for each in RULES},
    "ReplicationController": ("v1", Workload),
    "Deployment": ("apps/v1", Deployment),
    **dict.fromkeys(("ReplicaSet", "StatefulSet", "DaemonSet"), ("apps/v1", Workload)),
    **dict.fromkeys(("Job", "CronJob"), ("batch/v1", Workload)),
}
NAMESPACED: Final = (Pod, Workload, ResourceQuota, LimitRange)
# Each kind of list, and the kind of an item that names none.
LISTS: Final = {f"{kind}List": kind for kind in ("", *KINDS)}


def misnamed(api_version: str, kind: str) -> Problem | None:
    """For a pair that is not in KINDS: None if it is somebody else's kind, and not a slip."""
    group = api_version.rpartition("/")[0]
    ours = closest(group or api_version, [GROUP], 0.8) is not None
    if kind in KINDS:
        due = KINDS[kind][0]
        # Any other group with a dot in it may define a kind of the same name.
        if ours or "." not in group or closest(group, [due.partition("/")[0]], 0.85):
            return Problem(("apiVersion",), f"a {kind} has {due}, not {quote(api_version)}")
        return None
    siblings = [name for name, (version, _) in KINDS.items() if version == api_version]
    if meant := closest(kind, siblings, 0.6 if ours else 0.85):
        return Problem(("kind",), f"unknown kind {quote(kind)}; did you mean {quote(meant)}?")
    if ours or not re.fullmatch("[A-Za-z][-A-Za-z0-9]*", kind):
        return Problem(("kind",), f"{quote(api_version)} has no kind {quote(kind)}")
    return None
