"""The cluster that a trial takes place in: what exists, with the files' objects applied."""

from collections.abc import Iterable

from msgspec.structs import replace

from webhook.commands.files.documents import Problem
from webhook.commands.files.kinds import LimitRange, RuntimeClass
from webhook.commands.files.reader import Entry
from webhook.commands.trial import stock
from webhook.commands.trial.results import Result
from webhook.decisions import changes
from webhook.decisions.view import KINDS, RULES, View
from webhook.model.objects import (
    Metadata,
    Namespace,
    PriorityClass,
    Resource,
    ResourceQuota,
    ResourceQuotaStatus,
)
from webhook.model.pods import Pod
from webhook.model.requests import Verdict
from webhook.model.shapes import KnownPod, Shape

ORDER: tuple[type[Resource], ...] = (RuntimeClass, LimitRange, *KINDS)


class Setting:
    def __init__(self, view: View) -> None:
        self.view = view
        self.plugins = stock.Plugins(view)
        # What makes an object invalid, each with its file and line.
        self.problems: list[str] = []
        view.pod_listeners.append(self._pod_changed)
        self.load(stock.BUILT_IN_CLASSES)
        self.load(Namespace(Metadata(name)) for name in stock.BUILT_IN_NAMESPACES)

    def load(self, objects: Iterable[Resource]) -> None:
        for each in sorted(objects, key=lambda each: ORDER.index(type(each))):
            self.put(each)

    def put(self, stored: Resource) -> None:
        self.plugins.put(stored)
        if isinstance(stored, ResourceQuota):
            # The pods are counted here, so the status would count them twice.
            stored = replace(stored, status=ResourceQuotaStatus())
        if type(stored) in KINDS:
            self.view.put(stored)

    def count(self, namespace: str, shape: Shape, pods: int) -> None:
        if pods:
            self.view.namespace(namespace).count(shape, pods)
            self.plugins.quotas(namespace).count(shape, pods)

    def apply(self, entry: Entry, result: Result) -> None:
        """Applies an object that is neither a pod nor a workload, unless it is refused."""
        new = entry.object
        verdicts: list[Verdict] = []
        problems: list[Problem] = []
        if isinstance(new, PriorityClass):
            new, translated = changes.translate_class(new)
            verdicts = [translated, changes.check_class(new, self.view.classes.get(entry.name))]
            problems += stock.class_problems(new)
            result.add(stock.class_conflicts(self.view, new))
        elif type(new) in RULES:
            verdicts = [changes.check_rule(self.view, new)]
        for verdict in verdicts:
            problems += [Problem.parse(each.message) for each in verdict.findings]
            result.warnings += verdict.warnings
        self.problems += map(entry.describe, problems)
        if not problems and result.decision == "allow":
            self.put(new)

    def infer_from(self, stored: Pod) -> list[str]:
        """A stored pod shows that its classes exist, and what they say. Names those added."""
        spec, added = stored.spec, []
        name = spec.priority_class_name
        if name and name not in self.view.classes and spec.priority is not None:
            policy = spec.preemption_policy or PriorityClass().preemption_policy
            self.put(PriorityClass(Metadata(name), spec.priority, preemption_policy=policy))
            added.append(f"PriorityClass/{name}")
        name = spec.runtime_class_name
        if name and name not in self.plugins.runtime_classes:
            overhead = replace(RuntimeClass().overhead, pod_fixed=spec.overhead or {})
            self.put(RuntimeClass(Metadata(name), overhead))
            added.append(f"RuntimeClass/{name}")
        return added

    def _pod_changed(self, old: KnownPod | None, new: KnownPod | None) -> None:
        for pod, pods in ((new, 1), (old, -1)):
            if pod is not None:
                self.plugins.quotas(pod.namespace).count(pod.shape, pods)
