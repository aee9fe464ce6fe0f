"""What would become of the pods that a workload makes."""

from typing import Final

from msgspec import Raw
from msgspec.structs import replace

from webhook.decisions import admission, room
from webhook.decisions.admission import DAEMON_SET_CONTROLLER, Assessment
from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.view import View
from webhook.model.objects import AUDIT, ENFORCE, Owner
from webhook.model.pods import Container, Pod, PodSpec, Resources, Workload
from webhook.model.quantities import format_amount
from webhook.model.requests import Caller, Finding
from webhook.model.usage import usage_of

KINDS: Final = {
    "deployments": "Deployment",
    "statefulsets": "StatefulSet",
    "daemonsets": "DaemonSet",
    "jobs": "Job",
    "cronjobs": "CronJob",
}
_NAMES_ITS_CLASS: Final = Raw(b'[{"fieldsV1":{"f:spec":{"f:priorityClassName":{}}}}]')


def as_submitted(pod: Pod) -> Pod:
    """A template or a file's pod as a mutating hook gets it, after the API server's defaulting."""
    spec = replace(
        pod.spec,
        containers=tuple(map(_requests_from_limits, pod.spec.containers or ())),
        init_containers=tuple(map(_requests_from_limits, pod.spec.init_containers)),
    )
    managed = _NAMES_ITS_CLASS if spec.priority_class_name else Raw()
    metadata = replace(pod.metadata, managed_fields=managed)
    return replace(pod, metadata=metadata, spec=_pod_level_requests(spec))


def _requests_from_limits(container: Container) -> Container:
    asked = container.resources
    return replace(container, resources=Resources(asked.limits | asked.requests, asked.limits))


def _pod_level_requests(spec: PodSpec) -> PodSpec:
    if spec.resources is None or not spec.resources.limits:
        return spec
    summed = usage_of(Pod(spec=replace(spec, resources=None, overhead=None)))
    from_containers = {
        name: format_amount(name, summed[f"requests.{name}"])
        for name in ("cpu", "memory")
        if f"requests.{name}" in summed
    }
    limits = spec.resources.limits
    requests = limits | from_containers | spec.resources.requests
    return replace(spec, resources=Resources(requests, limits))


def pods_of(kind: str, workload: Workload) -> tuple[Pod, int, Caller]:
    """Its pod, how many of them run at once, and who creates them."""
    spec = workload.spec.job_template.spec if workload.spec.job_template else workload.spec
    pod = as_submitted(spec.template or Pod())
    owner = Owner(kind=kind, name=workload.metadata.name, controller=True)
    pod = replace(pod, metadata=replace(pod.metadata, owner_references=(owner,)))
    count = next(each for each in (spec.replicas, spec.parallelism, 1) if each is not None)
    if spec.completions is not None:
        count = min(count, spec.completions)
    if spec.suspend or workload.spec.suspend:
        count = 0
    return pod, count, Caller(DAEMON_SET_CONTROLLER if kind == "DaemonSet" else "")


def foresee(
    view: View, space: NamespaceView, kind: str, new: Workload, old: Workload | None
) -> list[str]:
    """Warnings, for whoever applies a workload, that its pods would be refused."""
    assessment, count = _assess(view, space, kind, new)
    findings = [each for each in assessment.verdict.findings if each.requested is None]
    held = {}
    if old is not None:
        before, old_count = _assess(view, space, kind, old)
        # The old pods make room as they go, but only those that exist.
        running = min(old_count, space.shapes.get(before.shape, 0))
        held = {account: amount * running for account, amount, _ in before.charges}
    growth = [
        (account, added, refusable)
        for account, amount, refusable in assessment.charges
        if (added := amount * count - held.get(account, 0)) > 0
    ]
    short = room.exceeded(view, space, assessment.shape, room.excesses(growth))
    some = f"some of its {count} pods" if count > 1 else "its pods"
    return [
        *(_warning("its pods", each) for each in findings if each.mode != AUDIT),
        *(_warning(some, each) for each in short if each.mode != AUDIT),
    ]


def _assess(view: View, space: NamespaceView, kind: str, of: Workload) -> tuple[Assessment, int]:
    pod, count, caller = pods_of(kind, of)
    pod, _ = admission.mutate(view, space, caller, pod)
    return admission.assess(view, space, caller, pod), count


def _warning(which: str, finding: Finding) -> str:
    when = "" if finding.mode == ENFORCE else " in Enforce mode"
    return f"{which} would be refused{when}: {finding.message}"
