"""PriorityPolicy: who may use which priority."""

from collections.abc import Mapping

from msgspec import Struct

from webhook.decisions.rules import Rule
from webhook.model.names import STORED_POLICY, SYSTEM_CRITICAL
from webhook.model.objects import EvictionThreshold, PriorityClass, PriorityPolicy
from webhook.model.quantities import parse_duration, quote
from webhook.model.requests import Finding


class Threshold(Struct, frozen=True):
    """These callers may evict only pods below `value`."""

    callers: EvictionThreshold
    value: int


class Policy(Rule):
    kind = "PriorityPolicy"

    def __init__(
        self,
        stored: PriorityPolicy,
        mode: str,
        classes: Mapping[str, PriorityClass],
        remembered: Mapping[str, int],
    ) -> None:
        spec = stored.spec
        super().__init__(stored.metadata, mode, spec.namespace_selector, classes, remembered)
        self.stored = stored
        self.allowed_classes = spec.allowed_class_names
        self.allowed_policies = spec.allowed_preemption_policies
        self.ceiling = None
        if spec.max_priority is not None:
            self.ceiling = self.read_level("spec.maxPriority", spec.max_priority, 0)
        self.min_runtime = (
            self.read("spec.minRuntime", parse_duration, spec.min_runtime or "0") or 0
        )
        yield_to = self.read_level("spec.yieldTo", spec.yield_to, SYSTEM_CRITICAL)
        # Whatever the policy says, nothing is protected from a system-critical pod.
        self.yield_to = SYSTEM_CRITICAL if yield_to is None else min(yield_to, SYSTEM_CRITICAL)
        self.thresholds: list[Threshold] = []
        for index, each in enumerate(spec.eviction_thresholds):
            self._read_threshold(f"spec.evictionThresholds[{index}]", each)
        for each_policy in self.allowed_policies or ():
            if each_policy not in STORED_POLICY:
                self.problems.append(f"spec.allowedPreemptionPolicies: {illegal(each_policy)}")
        self.default_class = spec.default_class_name
        if self.default_class is not None:
            self._read_default(self.default_class, classes.get(self.default_class))

    def _read_threshold(self, path: str, spec: EvictionThreshold) -> None:
        value = self.read_level(f"{path}.threshold", spec.threshold, SYSTEM_CRITICAL)
        if not spec.users and not spec.groups:
            self.problems.append(f"{path}: name at least one of users and groups")
        elif value is not None and value > SYSTEM_CRITICAL:
            self.problems.append(f"{path}.threshold: {value} is above {SYSTEM_CRITICAL}")
        elif value is not None:
            self.thresholds.append(Threshold(spec, value))

    def _read_default(self, name: str, found: PriorityClass | None) -> None:
        if found is None:
            self.missing.setdefault(name, "spec.defaultClassName")
            self.default_class = None
            return
        self.levels[name] = found.value
        for finding in self.check(name, found.value, found.policy):
            self.advice.append(
                f"spec.defaultClassName: the default breaks spec.{finding.rule}, "
                "so every pod that names no class does"
            )

    def check(self, class_name: str, priority: int, policy: str) -> list[Finding]:
        findings = []
        if self.allowed_classes is not None and class_name not in self.allowed_classes:
            what = f"class {quote(class_name)}" if class_name else "a pod with no class"
            way_out = f"set priorityClassName to {_any_of(self.allowed_classes)}"
            findings.append(self._refuse("allowedClassNames", what, way_out))
        if self.ceiling is not None and priority > self.ceiling:
            what = f"priority {priority} ({_origin(class_name)})"
            way_out = f"use a class of priority {self.ceiling} or lower"
            findings.append(self._refuse("maxPriority", what, way_out))
        if self.allowed_policies is not None and policy not in self.allowed_policies:
            what = f"preemption policy {quote(policy)} ({_origin(class_name)})"
            way_out = f"use a class whose policy is {_any_of(self.allowed_policies)}"
            findings.append(self._refuse("allowedPreemptionPolicies", what, way_out))
        return findings

    def _refuse(self, rule: str, what: str, way_out: str) -> Finding:
        message = f'PriorityPolicy "{self.name}", {rule}: {what} is not allowed here; {way_out}'
        return self.finding(rule, message)


def illegal(policy: str) -> str:
    return f"{quote(policy)} is not a preemption policy; use {_any_of(tuple(STORED_POLICY))}"


def _origin(class_name: str) -> str:
    return f"class {quote(class_name)}" if class_name else "no class"


def _any_of(names: tuple[str, ...]) -> str:
    quoted = [quote(name) for name in names]
    if len(quoted) < 2:
        return quoted[0] if quoted else "one that the policy lists (it lists none)"
    return f"{', '.join(quoted[:-1])} or {quoted[-1]}"
