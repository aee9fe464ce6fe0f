"""From a class's name to a pod's priority, preemption policy and protection label."""

from typing import Any, Final

import msgspec
from msgspec.structs import replace

from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.view import View
from webhook.model.names import NON_PREEMPTIBLE_LABEL, STEERING_LABEL
from webhook.model.objects import Fields, PriorityClass
from webhook.model.pods import Pod, PodSpec
from webhook.model.quantities import quote
from webhook.model.requests import Finding

# What a pod gets when it names no class and the cluster has no default.
NO_CLASS: Final = PriorityClass()


class _SpecFields(Fields, frozen=True):
    class_name: Fields | None = msgspec.field(default=None, name="f:priorityClassName")


class _PodFields(Fields, frozen=True):
    spec: _SpecFields = msgspec.field(default=_SpecFields(), name="f:spec")


class _Manager(Fields, frozen=True):
    fields_v1: _PodFields | None = None


_managers: Final = msgspec.json.Decoder(list[_Manager])


def client_named_class(pod: Pod) -> bool:
    """Plugins and webhooks write the class too, but only a client's fields are recorded."""
    if not pod.metadata.managed_fields:
        return False
    try:
        managers = _managers.decode(pod.metadata.managed_fields)
    except msgspec.ValidationError:
        return False
    return any(each.fields_v1 and each.fields_v1.spec.class_name is not None for each in managers)


def open_to_default(view: View, pod: Pod, already: str | None = None) -> bool:
    """Whether the pod's class is none, or only a default: the global one, or `already`."""
    name = pod.spec.priority_class_name
    if not name:
        return True
    default = view.global_default
    defaulted = name == already or (default is not None and name == default.metadata.name)
    return defaulted and not client_named_class(pod)


def named_class(view: View, name: str) -> PriorityClass | None:
    return view.classes.get(name) if name else NO_CLASS


def resolve(view: View, space: NamespaceView, pod: Pod) -> PriorityClass | None:
    """The class that a new pod is to have. None if it names an unknown one, or contradicts it."""
    spec = pod.spec
    name = spec.priority_class_name
    current = view.classes.get(name) if name else view.global_default or NO_CLASS
    if current is None:
        return None
    default = space.default_class()
    target = view.classes[default] if default and open_to_default(view, pod) else current
    return target if agrees(spec, current) or agrees(spec, target) else None


def agrees(spec: PodSpec, found: PriorityClass) -> bool:
    policy = spec.preemption_policy
    return spec.priority in (None, found.value) and policy in (None, found.preemption_policy)


def protection_label(found: PriorityClass) -> str | None:
    return "true" if found.non_preemptible else None


def with_class(pod: Pod, found: PriorityClass) -> Pod:
    """The pod as it is stored once it has this class. The very same one, if it has it."""
    spec = pod.spec
    if (
        spec.priority == found.value
        and spec.priority_class_name == found.metadata.name
        and spec.preemption_policy == found.preemption_policy
        and pod.metadata.labels.get(NON_PREEMPTIBLE_LABEL) == protection_label(found)
    ):
        return pod
    ours = (NON_PREEMPTIBLE_LABEL, STEERING_LABEL)
    labels = {key: each for key, each in pod.metadata.labels.items() if key not in ours}
    if label := protection_label(found):
        labels[NON_PREEMPTIBLE_LABEL] = label
    spec = replace(
        spec,
        priority_class_name=found.metadata.name,
        priority=found.value,
        preemption_policy=found.preemption_policy,
    )
    return replace(pod, metadata=replace(pod.metadata, labels=labels), spec=spec)


def class_patch(before: Pod, after: Pod) -> list[dict[str, Any]]:
    old, new = before.spec, after.spec
    fields = (
        ("priorityClassName", old.priority_class_name, new.priority_class_name),
        ("priority", old.priority, new.priority),
        ("preemptionPolicy", old.preemption_policy, new.preemption_policy),
    )
    return [
        {"op": "add", "path": f"/spec/{name}", "value": value}
        for name, was, value in fields
        if was != value
    ]


def map_patch(path: str, before: dict[str, str], after: dict[str, str]) -> list[dict[str, Any]]:
    """The operations that turn one map of labels or annotations into another."""
    if before == after:
        return []
    if not before:
        return [{"op": "add", "path": path, "value": after}]
    patch: list[dict[str, Any]] = []
    for key in before | after:
        pointer = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
        if key not in after:
            patch.append({"op": "remove", "path": pointer})
        elif after[key] != before.get(key):
            patch.append({"op": "add", "path": pointer, "value": after[key]})
    return patch


def disagreement(spec: PodSpec, found: PriorityClass | None, mode: str) -> Finding:
    name = spec.priority_class_name
    source = f"PriorityClass/{name}"
    if found is None:
        message = f"no PriorityClass with name {quote(name)} was found; create it, or name another"
        return Finding("PriorityClass/", 0, "exists", mode, message)
    giver = f"class {quote(name)} gives" if name else "a pod with no class has"
    field, has, due = "priority", str(spec.priority), str(found.value)
    if spec.priority in (None, found.value):
        field, has = "preemptionPolicy", quote(spec.preemption_policy or "")
        due = quote(found.preemption_policy)
    message = (
        f"spec.{field} is {has}, but {giver} {due}; "
        f"leave the field out, and name a class that has the {field} you want"
    )
    return Finding(source, 0, field, mode, message)
