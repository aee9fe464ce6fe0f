"""How a new pod is put into its queue, and what keeps it from getting round that."""

from typing import Any, Final

from msgspec.structs import replace

from webhook.decisions.queueing.queues import Queue
from webhook.decisions.scoped import containers_without
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE, QUEUE_LABEL, SYSTEM_CRITICAL
from webhook.model.pods import Gate, Pod, PodSpec
from webhook.model.queues import RESERVED_LABEL, TURN_LABEL
from webhook.model.requests import Finding

GATE: Final = Gate(QUEUE_GATE)
# They are removed where there is no queue too, since one that comes later would believe them.
LABELS: Final = frozenset((QUEUE_LABEL, FLAVOR_LABEL, RESERVED_LABEL, TURN_LABEL))


def takes(pod: Pod, from_tenant: bool) -> bool:
    return from_tenant and (pod.spec.priority or 0) < SYSTEM_CRITICAL


def enqueued(queue: Queue | None, pod: Pod, from_tenant: bool) -> Pod:
    """The pod with the queue's gate and label, and without labels that it has not earned."""
    labels = {key: value for key, value in pod.metadata.labels.items() if key not in LABELS}
    spec = pod.spec
    if queue and takes(pod, from_tenant):
        labels[QUEUE_LABEL] = queue.name
        # The API server would refuse a gate beside a node name, without saying whose gate it is.
        if GATE not in spec.scheduling_gates and not spec.node_name:
            spec = replace(spec, scheduling_gates=(*spec.scheduling_gates, GATE))
    return replace(pod, metadata=replace(pod.metadata, labels=labels), spec=spec)


def gate_patch(before: Pod, after: Pod) -> list[dict[str, Any]]:
    if before.spec.scheduling_gates == after.spec.scheduling_gates:
        return []
    gates = [{"name": gate.name} for gate in after.spec.scheduling_gates]
    return [{"op": "add", "path": "/spec/schedulingGates", "value": gates}]


def check_new(queue: Queue, pod: Pod, from_tenant: bool) -> list[Finding]:
    title, spec, findings = f'PodQueue "{queue.name}"', pod.spec, []
    taken = takes(pod, from_tenant)
    if taken and spec.node_name:
        message = f"{title}: a pod with spec.nodeName cannot wait its turn; use a nodeSelector"
        return [queue.finding("nodeName", message)]
    due = enqueued(queue, pod, from_tenant)
    if (due.metadata.labels, due.spec.scheduling_gates) != (
        pod.metadata.labels,
        spec.scheduling_gates,
    ):
        message = (
            f"{title}: the pod does not have the gate and labels that the queue gives it; "
            "if the queue is new, try again, and otherwise look for a webhook that changes them"
        )
        findings.append(queue.finding("gate", message))
    return findings + check_limits(queue, spec) if taken else findings


def check_limits(queue: Queue, spec: PodSpec) -> list[Finding]:
    """Without a limit of its own, a pod would use the queue's `limits.cpu` for nothing."""
    findings = []
    for resource in ("cpu", "memory"):
        key = f"limits.{resource}"
        needed = key in queue.keys and not (spec.resources and resource in spec.resources.limits)
        if needed and (names := ",".join(containers_without(spec, key))):
            message = f'failed quota: PodQueue "{queue.name}": must specify {key} for: {names}'
            findings.append(queue.finding(key, message))
    return findings


def check_gate_kept(pod: Pod, old: Pod, mode: str) -> list[Finding]:
    """It holds where no queue is known, too: this replica may not have seen a new one yet."""
    if GATE not in old.spec.scheduling_gates or GATE in pod.spec.scheduling_gates:
        return []
    message = (
        f'the scheduling gate "{QUEUE_GATE}" is Tierguard\'s; it goes when the pod is admitted'
    )
    return [Finding("Tierguard", 0, "gate", mode, message)]
