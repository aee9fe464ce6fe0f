"""The writes that carry out a plan, as patches of a pod."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from webhook.decisions.queueing.plans import Release, Standing
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE, QUEUE_LABEL
from webhook.model.queues import (
    ADMITTED,
    CHECK_PREFIX,
    PREEMPTED,
    QUOTA_RESERVED,
    REJECTED,
    RESERVED_LABEL,
    RETRY,
    TURN_LABEL,
    Toleration,
)
from webhook.model.shapes import KnownPod

Patch = dict[str, Any]


def ungating(pod: KnownPod) -> Patch:
    """A merge patch that lands only on this version of the pod."""
    gates = [{"name": name} for name in pod.standing.gates if name != QUEUE_GATE]
    labels = {RESERVED_LABEL: None, TURN_LABEL: None}
    return {
        "metadata": {"resourceVersion": str(pod.version), "labels": labels},
        "spec": {"schedulingGates": gates or None},
    }


def releasing(release: Release) -> Patch:
    patch, flavor = ungating(release.pod), release.flavor.spec
    patch["metadata"]["labels"] |= {QUEUE_LABEL: release.queue.name, FLAVOR_LABEL: flavor.name}
    if flavor.node_labels:
        patch["spec"]["nodeSelector"] = flavor.node_labels
    if flavor.tolerations:
        own = msgspec.json.decode(release.pod.standing.tolerations or b"null") or []
        known = msgspec.convert(own, list[Toleration])
        added = [msgspec.to_builtins(each) for each in flavor.tolerations if each not in known]
        patch["spec"]["tolerations"] = own + added
    return patch


# The rest are strategic merge patches of `pods/status`.


def telling(standing: Standing, now: float) -> Patch:
    pod, reason = standing.pod, standing.reason
    flavor, held = standing.flavor and standing.flavor.name, pod.label(RESERVED_LABEL)
    status = str(bool(flavor) or reason == ADMITTED)
    told = pod.condition(QUOTA_RESERVED)
    # The wait after a Retry is counted from this time.
    since = now if told is None or told.status != status or reason == RETRY else None
    conditions = [_condition(QUOTA_RESERVED, status, reason, standing.message, since)]
    if reason == ADMITTED:
        return _status(pod, conditions)
    # The checks' answers were about the reservation that ends here.
    if reason == RETRY or (held not in (None, flavor) and reason != REJECTED):
        conditions += [
            _gone(CHECK_PREFIX + each.name) for each in standing.queue.spec.admission_checks
        ]
    labels = {RESERVED_LABEL: flavor, TURN_LABEL: str(standing.turn) if standing.turn else None}
    patch = _status(pod, conditions)
    patch["metadata"]["labels"] = labels
    # Giving quota back must land whatever the pod's owner does. All else holds for one version.
    if flavor or not held:
        patch["metadata"]["resourceVersion"] = str(pod.version)
    return patch


def marking(pod: KnownPod, reason: str, message: str, now: float) -> Patch:
    since = None if pod.condition(PREEMPTED) else now
    return _status(pod, [_condition(PREEMPTED, "True", reason, message, since)])


def clearing(pod: KnownPod, condition: str) -> Patch:
    return _status(pod, [_gone(condition)])


def _status(pod: KnownPod, conditions: list[Patch]) -> Patch:
    # Bound to no version, or a tenant could fend it off by changing its pod all the time.
    return {"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}}


def _condition(kind: str, status: str, reason: str, message: str, since: float | None) -> Patch:
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    if since is not None:
        condition["lastTransitionTime"] = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return condition


def _gone(kind: str) -> Patch:
    return {"type": kind, "$patch": "delete"}
