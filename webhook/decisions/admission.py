"""The verdict on a pod: how a new one is changed, and whether it or an update is let in."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from webhook.decisions import resolution, room
from webhook.decisions.namespaces import DAEMON_SET, EXEMPT, TENANT, NamespaceView
from webhook.decisions.queueing import gating
from webhook.decisions.view import View
from webhook.model.accounts import Charge
from webhook.model.names import NON_PREEMPTIBLE_LABEL, STEERING_LABEL
from webhook.model.objects import ENFORCE, PriorityClass
from webhook.model.pods import Pod
from webhook.model.quantities import quote
from webhook.model.requests import Caller, Finding, Verdict
from webhook.model.shapes import Shape, our_labels, shape_of

DAEMON_SET_CONTROLLER: Final = "system:serviceaccount:kube-system:daemon-set-controller"
# Without --use-service-account-credentials, every controller calls under this name.
CONTROLLER_MANAGER: Final = "system:kube-controller-manager"


class Assessment(Struct, gc=False):
    """A verdict that holds if the charges can be reserved."""

    verdict: Verdict
    shape: Shape
    old_shape: Shape | None
    creator: str
    charges: list[Charge]


def creator_of(space: NamespaceView, caller: Caller, pod: Pod) -> str:
    user = caller.username
    # The only pods that a kubelet may create are mirror pods.
    if space.exempt or (user.startswith("system:node:") and "system:nodes" in caller.groups):
        return EXEMPT
    if user in (DAEMON_SET_CONTROLLER, CONTROLLER_MANAGER):
        owner = pod.metadata.controller
        if owner and owner.kind == "DaemonSet":
            return DAEMON_SET
    return TENANT


def mutate(view: View, space: NamespaceView, caller: Caller, pod: Pod) -> tuple[Pod, Verdict]:
    """A new pod as it is to be stored, and the patch that makes it so."""
    verdict = Verdict()
    if view.settings.max_mode != ENFORCE or creator_of(space, caller, pod) == EXEMPT:
        return pod, verdict
    found = resolution.resolve(view, space, pod)
    if found is None:
        # Another webhook may yet put it right. If none does, `assess` refuses it.
        return pod, verdict
    changed = resolution.with_class(pod, found)
    if space.queue or not gating.LABELS.isdisjoint(pod.metadata.labels):
        changed = gating.enqueued(space.queue, changed, creator_of(space, caller, pod) == TENANT)
        verdict.patch += gating.gate_patch(pod, changed)
    if changed is pod:
        return pod, verdict
    labels = pod.metadata.labels
    if NON_PREEMPTIBLE_LABEL in labels and not found.non_preemptible:
        verdict.warnings.append(
            f"the label {NON_PREEMPTIBLE_LABEL} was removed: only a pod's class can protect it"
        )
    verdict.patch += resolution.class_patch(pod, changed)
    verdict.patch += resolution.map_patch("/metadata/labels", labels, changed.metadata.labels)
    return changed, verdict


def assess(
    view: View, space: NamespaceView, caller: Caller, pod: Pod, old: Pod | None = None
) -> Assessment:
    """Judges a new pod, or with `old` an update, against the usage that this view knows."""
    creator = creator_of(space, caller, pod)
    shape = shape_of(pod)
    old_shape = None if old is None else shape_of(old)
    charges = space.growth(shape, old_shape, creator)
    findings: list[Finding] = []
    assessment = Assessment(Verdict(findings), shape, old_shape, creator, charges)
    if creator == EXEMPT:
        return assessment
    if old is None:
        findings += _check_priority(view, space, pod) or _check_resolved(view, space, pod)
        if space.queue:
            findings += gating.check_new(space.queue, pod, creator == TENANT)
        elif not gating.LABELS.isdisjoint(pod.metadata.labels):
            findings.append(_not_yours(view, min(gating.LABELS & pod.metadata.labels.keys())))
    elif caller.username != view.settings.own_user:
        findings += _check_labels_kept(view, pod, old)
        findings += gating.check_gate_kept(pod, old, view.settings.max_mode)
    findings += _check_room(view, space, pod, assessment)
    if old is not None:
        return assessment
    trial = space.default_class(trial=True)
    if trial and trial != shape.class_name:
        _judge_with_default(view, space, pod, assessment, view.classes[trial])
    if space.resource_quotas and assessment.verdict.allowed:
        findings += _check_native_quota(space, pod, assessment)
    return assessment


def _check_priority(view: View, space: NamespaceView, pod: Pod) -> list[Finding]:
    spec, mode = pod.spec, view.settings.max_mode
    name = spec.priority_class_name
    found = resolution.named_class(view, name)
    if found is None or not resolution.agrees(spec, found):
        return [resolution.disagreement(spec, found, mode)]
    findings = []
    policy = found.policy
    for each in space.policies:
        findings += each.check(name, found.value, policy)
    label = pod.metadata.labels.get(NON_PREEMPTIBLE_LABEL)
    due = resolution.protection_label(found)
    # Outside Enforce mode no pod is given the label.
    if label != due and (label is not None or mode == ENFORCE):
        message = (
            f"the label {NON_PREEMPTIBLE_LABEL} follows from the pod's class, whose preemption "
            f"policy is {policy}; leave the label out and try again"
        )
        findings.append(Finding(f"PriorityClass/{name}", 0, "label", mode, message))
    if STEERING_LABEL in pod.metadata.labels:
        findings.append(_not_yours(view, STEERING_LABEL))
    return findings


def _check_resolved(view: View, space: NamespaceView, pod: Pod) -> list[Finding]:
    """The mutating hook fails open, so a pod can come here without its class or its number."""
    spec, default = pod.spec, space.default_class()
    undefaulted = default not in (None, spec.priority_class_name) and resolution.open_to_default(
        view, pod
    )
    if view.settings.max_mode != ENFORCE or not (undefaulted or spec.priority is None):
        return []
    message = (
        "the pod has not been given its class and priority: the mutating hook did not answer, "
        "or the default has only just changed; try again"
    )
    return [Finding("Tierguard", 0, "resolution", ENFORCE, message)]


def _not_yours(view: View, label: str) -> Finding:
    message = f"the label {quote(label)} is Tierguard's, and nobody else may set or change it"
    return Finding("Tierguard", 0, "labels", view.settings.max_mode, message)


def _check_labels_kept(view: View, pod: Pod, old: Pod) -> list[Finding]:
    changed = set(our_labels(pod.metadata.labels)) ^ set(our_labels(old.metadata.labels))
    return [_not_yours(view, min(changed)[0])] if changed else []


def _check_room(view: View, space: NamespaceView, pod: Pod, of: Assessment) -> list[Finding]:
    findings = []
    if of.old_shape is None or of.old_shape.gated or of.charges:
        findings = room.unspecified(space, pod.spec, of.shape, of.creator)
    if space.scoped and (
        of.old_shape is None or of.old_shape.has_deadline != of.shape.has_deadline
    ):
        findings += room.unspecified_for_scoped(space, pod.spec, of.shape)
    if short := room.excesses(of.charges):
        findings += room.exceeded(view, space, of.shape, short)
    return findings


def _judge_with_default(
    view: View, space: NamespaceView, pod: Pod, of: Assessment, default: PriorityClass
) -> None:
    """Rules on trial judge the pod as it would be if a default that is on trial had applied."""
    if not resolution.open_to_default(view, pod, space.default_class()):
        return
    pod = resolution.with_class(pod, default)
    shape = shape_of(pod)
    would_be = replace(of, shape=shape, charges=space.charges(shape, of.creator))
    trial = _check_priority(view, space, pod) + _check_room(view, space, pod, would_be)
    findings = of.verdict.findings
    findings[:] = [each for each in findings if each.mode == ENFORCE]
    findings += [each for each in trial if each.mode != ENFORCE]


def _check_native_quota(space: NamespaceView, pod: Pod, of: Assessment) -> list[Finding]:
    """The in-tree plugin runs after us. What it will refuse must not hold a tier's room."""
    if any(account.limit.enforced for account, _, _ in of.charges):
        for quota in space.resource_quotas.values():
            if quota.mode == ENFORCE and (finding := quota.ruled_out(pod.spec, of.shape)):
                return [finding]
    return []
