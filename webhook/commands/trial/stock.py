"""What a stock API server does to a pod by itself: its validation and its admission plugins."""

from collections.abc import Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from webhook.commands.files.documents import Path, Problem
from webhook.commands.files.kinds import LimitRange, LimitRangeItem, RuntimeClass
from webhook.decisions import resolution
from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.scoped import ScopedQuota
from webhook.decisions.view import View
from webhook.model.names import HIGHEST_USER_PRIORITY, NEVER, PREEMPT_LOWER, SYSTEM_CLASSES
from webhook.model.objects import (
    ENFORCE,
    Metadata,
    PriorityClass,
    Resource,
    ResourceQuota,
)
from webhook.model.pods import Container, Pod, PodSpec, Resources
from webhook.model.quantities import format_amount, parse_quantity, quote
from webhook.model.requests import Finding
from webhook.model.usage import usage_of

BUILT_IN_CLASSES: Final = tuple(
    PriorityClass(Metadata(name), value) for name, value in SYSTEM_CLASSES.items()
)
BUILT_IN_NAMESPACES: Final = ("default", "kube-system", "kube-public", "kube-node-lease")


def refusal(source: str, rule: str, message: str) -> Finding:
    return Finding(source, 0, rule, ENFORCE, message)


class Plugins:
    """LimitRanger, Priority, RuntimeClass and ResourceQuota, in the API server's order."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self._limit_ranges: dict[str, dict[str, list[LimitRangeItem]]] = {}
        self._quotas: dict[str, NamespaceView] = {}

    def put(self, stored: Resource) -> None:
        namespace, name = stored.metadata.namespace, stored.metadata.name
        match stored:
            case RuntimeClass():
                self.runtime_classes[name] = stored
            case LimitRange():
                items = [_with_defaults(each) for each in stored.spec.limits]
                self._limit_ranges.setdefault(namespace, {})[name] = items
            case ResourceQuota():
                space = self.quotas(namespace)
                quota = space.resource_quotas[name] = ScopedQuota(stored, ENFORCE)
                quota.charged = True
                space.set_rules([])

    def quotas(self, namespace: str) -> NamespaceView:
        """The in-tree plugin's own books: all ResourceQuotas, and nobody is exempt."""
        if namespace not in self._quotas:
            self._quotas[namespace] = NamespaceView(namespace, exempt=False)
        return self._quotas[namespace]

    def mutate(self, pod: Pod) -> Pod | Finding:
        spec = pod.spec
        for items in self._limit_ranges.get(pod.metadata.namespace, {}).values():
            for item in (each for each in items if each.type == "Container"):
                spec = replace(
                    spec,
                    containers=_defaulted(spec.containers or (), item),
                    init_containers=_defaulted(spec.init_containers, item),
                )
        name = spec.priority_class_name
        view = self._view
        found = view.classes.get(name) if name else view.global_default or resolution.NO_CLASS
        if found is None or not resolution.agrees(spec, found):
            named = replace(spec, priority_class_name=found.metadata.name if found else name)
            return resolution.disagreement(named, found, ENFORCE)
        spec = replace(
            spec,
            priority_class_name=found.metadata.name,
            priority=found.value,
            preemption_policy=found.preemption_policy,
        )
        run = self._with_runtime_class(spec)
        return run if isinstance(run, Finding) else replace(pod, spec=run)

    def _with_runtime_class(self, spec: PodSpec) -> PodSpec | Finding:
        name = spec.runtime_class_name
        if not name and not spec.overhead:
            return spec
        source = f"RuntimeClass/{name}"
        found = self.runtime_classes.get(name) if name else RuntimeClass()
        if found is None:
            return refusal(source, "exists", f"RuntimeClass {quote(name)} not found; create it")
        overhead, selector = found.overhead.pod_fixed, found.scheduling.node_selector
        if spec.overhead and _amounts(spec.overhead) != _amounts(overhead):
            return refusal(
                source, "overhead", "spec.overhead is set by a RuntimeClass; leave it out"
            )
        own = spec.node_selector or {}
        if own | selector != selector | own:
            message = f"spec.nodeSelector contradicts that of RuntimeClass {quote(name)}"
            return refusal(source, "nodeSelector", message)
        return replace(spec, overhead=overhead, node_selector=own | selector)

    def validate(self, pod: Pod) -> list[Finding]:
        findings = []
        for name, items in self._limit_ranges.get(pod.metadata.namespace, {}).items():
            # A default can make a pod invalid.
            causes = [str(each) for each in pod_problems(pod.spec, ("spec",))]
            causes += [cause for item in items for cause in _out_of_range(pod, item)]
            findings += [
                refusal(f"LimitRange/{name}", "limits", f"LimitRange {quote(name)}: {cause}")
                for cause in causes
            ]
        return findings


def pod_problems(spec: PodSpec, path: Path) -> Iterator[Problem]:
    """Of the API server's validation, the part that concerns priority and resources."""
    if not spec.containers:
        yield Problem((*path, "containers"), "a pod needs at least one container")
    if spec.node_name and spec.scheduling_gates:
        yield Problem((*path, "nodeName"), "cannot be set on a pod with schedulingGates")
    if spec.preemption_policy not in (None, NEVER, PREEMPT_LOWER):
        cause = f"{quote(spec.preemption_policy or '')} is not for a pod; leave the field out"
        yield Problem((*path, "preemptionPolicy"), f"{cause}, and name a class that has it")
    for field, containers in (
        ("containers", spec.containers or ()),
        ("initContainers", spec.init_containers),
    ):
        for index, container in enumerate(containers):
            yield from _resource_problems(container.resources, (*path, field, index, "resources"))
    if spec.resources:
        yield from _resource_problems(spec.resources, (*path, "resources"))


def _resource_problems(asked: Resources, path: Path) -> Iterator[Problem]:
    for name, request in (asked.limits | asked.requests).items():
        where = (*path, "requests" if name in asked.requests else "limits", name)
        limit = asked.limits.get(name)
        if name in ("cpu", "memory", "ephemeral-storage") or "kubernetes.io/" in name:
            if limit is not None and parse_quantity(request) > parse_quantity(limit):
                yield Problem(where, f"{request} is above the limit of {limit}")
        elif "/" not in name and not name.startswith("hugepages-"):
            known = "cpu, memory, ephemeral-storage, hugepages-<size> or <domain>/<name>"
            yield Problem(where, f"not a container's resource; use {known}")
        elif limit is None or parse_quantity(request) != parse_quantity(limit):
            yield Problem(where, f"cannot be overcommitted; set its limit to {request} too")


def class_problems(new: PriorityClass) -> Iterator[Problem]:
    name = new.metadata.name
    if name.startswith("system-"):
        if SYSTEM_CLASSES.get(name) != new.value:
            yield Problem(("metadata", "name"), "the prefix system- is for the built-in classes")
    elif not -(2**31) <= new.value <= HIGHEST_USER_PRIORITY:
        yield Problem(("value",), f"must be from {-(2**31)} to {HIGHEST_USER_PRIORITY}")


def class_conflicts(view: View, new: PriorityClass) -> list[Finding]:
    name = new.metadata.name
    old, default = view.classes.get(name), view.global_default
    if old and (old.value, old.preemption_policy) != (new.value, new.preemption_policy):
        message = (
            f"the class exists with value {old.value} and policy {old.preemption_policy}, which "
            "cannot change; delete it first, and know that running pods keep the old ones"
        )
        return [refusal(f"PriorityClass/{name}", "immutable", message)]
    if new.global_default and default and default.metadata.name != name:
        message = f"class {quote(default.metadata.name)} is the global default; only one may be"
        return [refusal(f"PriorityClass/{name}", "globalDefault", message)]
    return []


def _with_defaults(item: LimitRangeItem) -> LimitRangeItem:
    default = item.max | item.default
    return replace(item, default=default, default_request=item.min | default | item.default_request)


def _defaulted(containers: Iterable[Container], item: LimitRangeItem) -> tuple[Container, ...]:
    return tuple(
        replace(
            each,
            resources=Resources(
                item.default_request | each.resources.requests, item.default | each.resources.limits
            ),
        )
        for each in containers
    )


def _out_of_range(pod: Pod, item: LimitRangeItem) -> Iterator[str]:
    spec = replace(pod.spec, overhead=None)
    parts = {"the pod": spec} if item.type == "Pod" else {}
    if item.type == "Container":
        both = (*(spec.containers or ()), *spec.init_containers)
        parts = {f"container {quote(each.name)}": PodSpec((each,)) for each in both}
    for title, part in parts.items():
        usage = usage_of(Pod(spec=part))
        for name in ("cpu", "memory", "ephemeral-storage"):
            request, limit = usage.get(f"requests.{name}"), usage.get(f"limits.{name}")
            if name in item.min and (request or 0) < parse_quantity(item.min[name]):
                asked = format_amount(name, request or 0)
                yield f"{title} requests {asked} {name}; ask for at least {item.min[name]}"
            if name in item.max and (
                limit is None or max(limit, request or 0) > parse_quantity(item.max[name])
            ):
                yield f"{title} needs a {name} limit of at most {item.max[name]}"


def _amounts(quantities: dict[str, str]) -> dict[str, int]:
    return {name: parse_quantity(text) for name, text in quantities.items()}
