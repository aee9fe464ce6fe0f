"""ResourceQuota, by the in-tree plugin's rules and in its words."""

from collections.abc import Iterable, Mapping

from webhook.model.accounts import Limit
from webhook.model.objects import ENFORCE, ResourceQuota, Scope
from webhook.model.pods import PodSpec
from webhook.model.quantities import format_amounts, parse_quantity
from webhook.model.requests import Finding
from webhook.model.selectors import Requirement
from webhook.model.shapes import Shape
from webhook.model.usage import COMPUTE_KEYS, canonical_key


class ScopedQuota:
    """We charge it only if it has a PriorityClass scope. Of the others we read the status."""

    def __init__(self, stored: ResourceQuota, mode: str) -> None:
        metadata, spec = stored.metadata, stored.spec
        self.stored = stored
        self.name = metadata.name
        self.mode = mode
        self.scopes = (*map(Scope, spec.scopes), *spec.scope_selector.match_expressions)
        self.charged = any(scope.scope_name == "PriorityClass" for scope in self.scopes)
        identity = metadata.uid or f"ResourceQuota/{self.name}"
        self.limits = [
            Limit(f"{identity}/{label}", label, key, parse_quantity(text), mode == ENFORCE)
            for label, text in sorted(spec.hard.items())
            if (key := canonical_key(label))
        ]

    def covers(self, shape: Shape) -> bool:
        return all(_in_scope(scope, shape) for scope in self.scopes)

    def unspecified(self, spec: PodSpec) -> Finding | None:
        pod_level = spec.resources
        if pod_level is not None and (pod_level.requests or pod_level.limits):
            return None
        parts = [
            f"{limit.label} for: {','.join(names)}"
            for limit in self.limits
            if limit.key in COMPUTE_KEYS and (names := containers_without(spec, limit.key))
        ]
        if not parts:
            return None
        message = f"failed quota: {self.name}: must specify {'; '.join(parts)}"
        return Finding(f"ResourceQuota/{self.name}", 0, "mustSpecify", self.mode, message)

    def exceeded(self, excesses: Iterable[tuple[Limit, int, int]], note: str = "") -> Finding:
        """Each excess is a limit, the amount asked for, and the amount in use."""
        rows = list(excesses)
        requested = format_amounts({limit.label: amount for limit, amount, _ in rows})
        used = format_amounts({limit.label: amount for limit, _, amount in rows})
        hard = {label: self.stored.spec.hard[label] for label in used}
        message = (
            f"exceeded quota: {self.name}, requested: {_listed(requested)}, "
            f"used: {_listed(used)}, limited: {_listed(hard)}{note and '; '}{note}"
        )
        source = f"ResourceQuota/{self.name}"
        return Finding(source, 0, "hard", self.mode, message, requested, used, hard)

    def ruled_out(self, spec: PodSpec, shape: Shape) -> Finding | None:
        """What the in-tree plugin is about to say of a new pod, going by the quota's status."""
        status = self.stored.status
        if status.hard != self.stored.spec.hard or not self.covers(shape):
            return None
        excesses = [
            (limit, amount, used)
            for limit in self.limits
            if (amount := shape.usage.get(limit.key))
            and (used := parse_quantity(status.used.get(limit.label, "0"))) + amount > limit.hard
        ]
        return self.unspecified(spec) or (self.exceeded(excesses) if excesses else None)


def containers_without(spec: PodSpec, key: str) -> list[str]:
    """The containers that do not set, say, `limits.cpu`."""
    side, _, resource = key.partition(".")
    containers = (*(spec.containers or ()), *spec.init_containers)
    return sorted(each.name for each in containers if resource not in getattr(each.resources, side))


def _in_scope(scope: Scope, shape: Shape) -> bool:
    match scope.scope_name:
        case "PriorityClass":
            return Requirement("", scope.operator, scope.values).accepts(shape.class_name or None)
        case "Terminating":
            return shape.has_deadline
        case "NotTerminating":
            return not shape.has_deadline
        case "BestEffort":
            return shape.best_effort
        case "NotBestEffort":
            return not shape.best_effort
        case "CrossNamespacePodAffinity":
            return shape.cross_namespace
    return False


def _listed(amounts: Mapping[str, str]) -> str:
    return ",".join(f"{label}={text}" for label, text in amounts.items())
