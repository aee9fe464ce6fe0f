"""Puts each decision into the audit log and the metrics."""

from typing import Any

from webhook.cluster.events import Reference
from webhook.cluster.replica import Replica
from webhook.decisions.admission import Assessment
from webhook.model.objects import WARN
from webhook.model.pods import Pod
from webhook.model.requests import Request, Verdict
from webhook.telemetry.audit import FORMAT, Decision
from webhook.telemetry.history import add_pod_facts


def record(
    replica: Replica,
    request: Request[Any],
    verdict: Verdict,
    pod: Pod | None = None,
    specs: tuple[object, object] = (None, None),
    assessment: Assessment | None = None,
) -> None:
    """`pod` is the pod that was decided on, and `specs` are a changed object's old and new spec."""
    resource = request.resource.resource
    if request.sub_resource:
        resource = f"{resource}/{request.sub_resource}"
    decision = "allow" if verdict.allowed else "deny"
    line = Decision(
        FORMAT,
        replica.audit.now(),
        request.uid,
        request.caller.username,
        request.operation,
        resource,
        request.namespace,
        request.name,
        request.dry_run,
        decision,
        verdict.findings,
    )
    line.old_spec, line.new_spec = specs
    if pod is not None:
        line.name = pod.metadata.name or pod.metadata.generate_name
        line.priority_class_name = pod.spec.priority_class_name
        line.priority = pod.spec.priority or 0
        if assessment is not None:
            add_pod_facts(line, pod, assessment)
    replica.audit.write(line)
    replica.metrics.decided(resource, decision, verdict)


def tell_owner(replica: Replica, request: Request[Any], verdict: Verdict, pod: Pod) -> None:
    """A controller throws warnings away, so its object gets an Event."""
    warned = [each.message for each in verdict.findings if each.mode == WARN]
    owner = pod.metadata.controller
    if warned and owner and verdict.allowed and not request.dry_run:
        about = Reference(owner.api_version, owner.kind, owner.name, owner.uid, request.namespace)
        replica.events.send(about, "WouldBeRefused", f"(Warn mode) {warned[0]}")
