"""The cluster as decisions see it. Watches feed it in the server, and files in the commands.

Invariant: each account's `seen` is the sum of the charges of the pods held here, under the rules
held here.
"""

import heapq
from collections.abc import Callable, Iterable
from sys import intern
from typing import Any, Final

from msgspec.structs import replace

from webhook.decisions.namespaces import NAME_LABEL, NamespaceView
from webhook.decisions.nodes import Nodes
from webhook.decisions.policies import Policy
from webhook.decisions.queueing.queues import Queue
from webhook.decisions.quotas import Quota
from webhook.decisions.rules import Rule
from webhook.decisions.scoped import ScopedQuota
from webhook.decisions.settings import Settings
from webhook.model.objects import (
    Namespace,
    Node,
    PriorityClass,
    PriorityPolicy,
    PriorityQuota,
    Resource,
    ResourceQuota,
)
from webhook.model.pods import Pod
from webhook.model.queues import PodQueue
from webhook.model.selectors import Selector, selects
from webhook.model.shapes import KnownPod, known_pod, shared

# Each of our kinds, and the rule that it is read into.
RULES: Final[dict[type[Resource], Callable[..., Rule]]] = {
    PriorityPolicy: Policy,
    PriorityQuota: Quota,
    PodQueue: Queue,
}
# Any order gives the same view. This one gives it with the least work.
KINDS: Final[tuple[type[Resource], ...]] = (
    PriorityClass,
    Namespace,
    Node,
    *RULES,
    ResourceQuota,
    Pod,
)


class View:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.classes: dict[str, PriorityClass] = {}
        self.classes_by_value: list[PriorityClass] = []
        self.global_default: PriorityClass | None = None
        self.namespaces: dict[str, NamespaceView] = {}
        self.nodes = Nodes()
        # By source: `PriorityQuota/headroom`.
        self.rules: dict[str, Rule] = {}
        # Goes up whenever one of them changes.
        self.revision = 0
        # Called after each change, with the pod as it was and as it is.
        self.pod_listeners: list[Callable[[KnownPod | None, KnownPod | None], None]] = []
        # Called after a rule, or the set of rules on a namespace, has changed.
        self.rule_listeners: list[Callable[[list[NamespaceView]], None]] = []
        # Called with the kind and name of anything else that is put, or with None removed.
        self.object_listeners: list[Callable[[type[Resource], str, Resource | None], None]] = []
        self._stored: dict[str, Any] = {}
        self._labelled: dict[tuple[str, str], list[NamespaceView]] = {}
        self._charge_ends: list[tuple[float, str, str]] = []
        self._today = 0.0

    @property
    def policies(self) -> list[Policy]:
        return [rule for _, rule in sorted(self.rules.items()) if isinstance(rule, Policy)]

    @property
    def quotas(self) -> list[Quota]:
        return [rule for _, rule in sorted(self.rules.items()) if isinstance(rule, Quota)]

    @property
    def queues(self) -> list[Queue]:
        return [rule for _, rule in sorted(self.rules.items()) if isinstance(rule, Queue)]

    def load(self, objects: Iterable[Resource]) -> None:
        for each in sorted(objects, key=lambda each: KINDS.index(type(each))):
            self.put(each)

    def put(self, stored: Resource) -> None:
        match stored:
            case Pod():
                self.put_pod(known_pod(stored))
                return
            case Node():
                self.nodes.put(stored)
            case Namespace():
                space = self.namespace(stored.metadata.name)
                space.known = True
                self._relabel(
                    space, {intern(k): intern(v) for k, v in stored.metadata.labels.items()}
                )
            case PriorityClass():
                self.classes[stored.metadata.name] = stored
                self._class_changed(stored.metadata.name)
            case ResourceQuota():
                self._put_resource_quota(stored)
            case _:
                self._put_rule(stored)
        for listener in self.object_listeners:
            listener(type(stored), stored.metadata.name, stored)

    def remove(self, kind: type[Resource], namespace: str, name: str) -> None:
        for listener in self.object_listeners if kind is not Pod else ():
            listener(kind, name, None)
        if kind is Node:
            self.nodes.remove(name)
        elif kind is PriorityClass:
            self.classes.pop(name, None)
            self._class_changed(name)
        elif kind in RULES:
            self._stored.pop(f"{kind.__name__}/{name}", None)
            self._swap_rule(self.rules.pop(f"{kind.__name__}/{name}", None), None)
        elif space := self.namespaces.get(name if kind is Namespace else namespace):
            if kind is Namespace:
                space.known = False
            elif kind is ResourceQuota:
                space.resource_quotas.pop(name, None)
                self._refresh(space, list(space.rules))
            elif old := space.pods.pop(name, None):
                space.count(old.shape, -1)
                self._pod_changed(old, None)
            if not (space.known or space.pods or space.resource_quotas):
                self._index(space, {})
                self._refresh(space, [])
                del self.namespaces[space.name]

    def namespace(self, name: str) -> NamespaceView:
        """One that has not been seen yet has no label but its name."""
        space = self.namespaces.get(name)
        if space is None:
            space = self.namespaces[intern(name)] = NamespaceView(
                intern(name), self.settings.exempts(name)
            )
            self._relabel(space, {})
        return space

    def pod(self, namespace: str, name: str) -> KnownPod | None:
        space = self.namespaces.get(namespace)
        return space.pods.get(name) if space else None

    def put_pod(self, pod: KnownPod) -> None:
        space = self.namespace(pod.namespace)
        old = space.pods.get(pod.name)
        if pod.charge_ends and not pod.shape.finished:
            if pod.charge_ends < self._today:
                pod = replace(pod, shape=shared(pod.shape.as_finished()))
            elif old is None or old.charge_ends != pod.charge_ends:
                heapq.heappush(self._charge_ends, (pod.charge_ends, pod.namespace, pod.name))
        if old is not None and old.shape is not pod.shape and old.shape == pod.shape:
            # Keep the copy that its siblings have.
            pod = replace(pod, shape=old.shape)
        space.pods[pod.name] = pod
        if old is None or old.shape != pod.shape:
            space.count(pod.shape, 1)
            if old is not None:
                space.count(old.shape, -1)
        self._pod_changed(old, pod)

    def advance(self, today: float) -> None:
        """Stops charging the pods whose grace period has run out by this wall-clock time."""
        self._today = today
        while self._charge_ends and self._charge_ends[0][0] < today:
            ends, namespace, name = heapq.heappop(self._charge_ends)
            if (pod := self.pod(namespace, name)) and pod.charge_ends == ends:
                self.put_pod(pod)

    def selected(self, selector: Selector) -> list[NamespaceView]:
        if not selector:
            return list(self.namespaces.values())
        candidates: Iterable[NamespaceView] = self.namespaces.values()
        lists = [
            [self._having(each.key, value) for value in dict.fromkeys(each.values)]
            for each in selector
            if each.operator == "In"
        ]
        if lists:
            shortest = min(lists, key=lambda groups: sum(map(len, groups)))
            candidates = (space for group in shortest for space in group)
        return [space for space in candidates if selects(selector, space.labels)]

    def stored(self, rule: Rule) -> Any:
        """The object that a rule was read from, with its latest status."""
        return self._stored.get(rule.source)

    def read_rule(self, stored: Any) -> Rule:
        """One of our objects as it would apply here. It does not change the view."""
        old = self.rules.get(f"{type(stored).__name__}/{stored.metadata.name}")
        remembered = stored.status.resolved_levels
        if old is not None and stored.metadata.uid in ("", old.uid):
            remembered = remembered | old.levels
        mode = self.settings.capped(stored.spec.mode)
        return RULES[type(stored)](stored, mode, self.classes, remembered)

    def _having(self, key: str, value: str) -> list[NamespaceView]:
        if key == NAME_LABEL:
            return [self.namespaces[value]] if value in self.namespaces else []
        return self._labelled.get((key, value), [])

    def _pod_changed(self, old: KnownPod | None, new: KnownPod | None) -> None:
        for listener in self.pod_listeners:
            listener(old, new)

    def _put_rule(self, stored: Any) -> None:
        rule = self.read_rule(stored)
        old, before = self.rules.get(rule.source), self._stored.get(rule.source)
        self._stored[rule.source] = stored
        if old and before and (old.fingerprint, before.spec) == (rule.fingerprint, stored.spec):
            return
        self.rules[rule.source] = rule
        self._swap_rule(old, rule)

    def _swap_rule(self, old: Rule | None, new: Rule | None) -> None:
        self.revision += 1
        if isinstance(new, Quota):
            self.nodes.follow(new)
        if isinstance(old, Quota):
            self.nodes.unfollow(old)
        gains = dict.fromkeys(self.selected(old.selector) if old else (), False)
        gains |= dict.fromkeys(self.selected(new.selector) if new else (), True)
        for space, gained in gains.items():
            kept = [rule for rule in space.rules if rule is not old]
            space.set_rules([*kept, new] if new and gained else kept)
        for listener in self.rule_listeners:
            listener(list(gains))

    def _refresh(self, space: NamespaceView, rules: list[Rule]) -> None:
        before = space.rules, space.scoped
        space.set_rules(rules)
        if before != (space.rules, space.scoped):
            for listener in self.rule_listeners:
                listener([space])

    def _class_changed(self, name: str) -> None:
        ordered = sorted(self.classes.values(), key=lambda each: (each.value, each.metadata.name))
        self.classes_by_value = ordered
        self.global_default = next((each for each in ordered if each.global_default), None)
        for source, rule in list(self.rules.items()):
            if name in rule.levels or name in rule.missing:
                self._put_rule(self._stored[source])

    def _relabel(self, space: NamespaceView, labels: dict[str, str]) -> None:
        labels = labels | {NAME_LABEL: space.name}
        if labels != space.labels:
            self._index(space, labels)
            rules = [rule for rule in self.rules.values() if selects(rule.selector, labels)]
            self._refresh(space, rules)

    def _index(self, space: NamespaceView, labels: dict[str, str]) -> None:
        name = {(NAME_LABEL, space.name)}
        for label in space.labels.items() - labels.items() - name:
            self._labelled[label].remove(space)
            if not self._labelled[label]:
                del self._labelled[label]
        for label in labels.items() - space.labels.items() - name:
            self._labelled.setdefault(label, []).append(space)
        space.labels = labels

    def _put_resource_quota(self, stored: ResourceQuota) -> None:
        space = self.namespace(stored.metadata.namespace)
        old = space.resource_quotas.get(stored.metadata.name)
        if old and (old.stored.metadata.uid, old.stored.spec) == (stored.metadata.uid, stored.spec):
            old.stored = stored
            return
        mode = self.settings.capped(self.settings.resource_quota_mode)
        space.resource_quotas[stored.metadata.name] = ScopedQuota(stored, mode)
        self._refresh(space, list(space.rules))
