"""Which pods a PodDisruptionBudget of ours is to cover, so that the scheduler picks other victims.

A budget selects by label, so a covered pod has STEERING_LABEL with the value COVERED. The label
does nothing by itself, and stays when the budget goes: a pod is written to once, and not at each
turn of contention. Its other values are the time until which an eviction has lifted the cover.
"""

import math
from typing import Final

from msgspec import Struct

from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.protection import ROUNDING, protection
from webhook.decisions.view import View
from webhook.model.names import STEERING_LABEL
from webhook.model.shapes import KnownPod

COVERED: Final = "covered"
# Several of the 5 s retries of `kubectl drain`, and of Cluster Autoscaler's 10 s.
LIFT_SECONDS: Final = 60
REMOVAL_TAINTS: Final = frozenset(
    {
        "ToBeDeletedByClusterAutoscaler",
        "DeletionCandidateOfClusterAutoscaler",
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
    }
)


class Plan(Struct):
    """For one namespace."""

    cover: list[KnownPod] = []
    uncover: list[KnownPod] = []
    # Whether any of its pods stands in the preemptor's way.
    contended: bool = False


def plan(view: View, space: NamespaceView, priority: int | None, now: float) -> Plan:
    """`priority` is the highest of the preemptors that are being refused, if any is."""
    result = Plan()
    longest = max((each.min_runtime for each in space.policies), default=0)
    young = now - longest - ROUNDING if longest else math.inf
    names = {shape.class_name for shape in space.shapes} & view.classes.keys()
    classes = {name for name in names if view.classes[name].non_preemptible}
    for pod in space.pods.values():
        if not (pod.standing.labels or pod.scheduled > young or pod.shape.class_name in classes):
            continue
        if not may_cover(view, pod, now):
            if covered(pod):
                result.uncover.append(pod)
        elif priority is not None and _in_the_way(view, pod, priority, now):
            result.contended = True
            if not covered(pod):
                result.cover.append(pod)
    return result


def covered(pod: KnownPod) -> bool:
    return pod.label(STEERING_LABEL) == COVERED


def lifted(now: float) -> str:
    """The label's value for a pod that someone has just tried to evict."""
    return str(int(now) + LIFT_SECONDS)


def may_cover(view: View, pod: KnownPod, now: float) -> bool:
    node = view.nodes.get(pod.node)
    if node is None or node.cordoned or not REMOVAL_TAINTS.isdisjoint(node.taints):
        return False
    value = pod.label(STEERING_LABEL) or ""
    if value.isdecimal() and now < int(value) <= now + 2 * LIFT_SECONDS:
        return False
    return protection(view, pod, None, now) is not None


def _in_the_way(view: View, pod: KnownPod, priority: int, now: float) -> bool:
    """Whether any preemptor up to this priority could pick the pod, and would be refused."""
    lowest = pod.shape.priority + 1
    return lowest <= priority and protection(view, pod, lowest, now) is not None
