"""PriorityQuota: tiers, their limits, and the pool of nodes that percentages refer to."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Final

from msgspec import Struct

from webhook.decisions.rules import Rule
from webhook.model.accounts import Account, Limit
from webhook.model.names import HIGHEST_USER_PRIORITY
from webhook.model.objects import ENFORCE, PriorityClass, PriorityQuota, TierSpec
from webhook.model.quantities import ONE, parse_amount, parse_percentage
from webhook.model.usage import node_resource

LOWEST_PRIORITY: Final = -(2**31)
REQUIRED_LIMITS: Final = ("limits.cpu", "limits.memory")


class Meter(Struct, frozen=True):
    """A tier, as it applies to one priority in one namespace."""

    tier: "Tier"
    accounts: tuple[tuple[str, Account], ...]
    refuses: bool


class Tier(Struct, eq=False):
    quota: "Quota"
    name: str
    lowest: int
    highest: int
    refuse_up_to: int
    limits: list[Limit]
    # The keys that every container must set.
    required_limits: tuple[str, ...]
    # Under a limit on the whole cluster, all namespaces have the same two meters.
    shared: dict[bool, Meter] = {}

    def meter(self, namespace: str, priority: int) -> Meter:
        refuses = priority <= self.refuse_up_to
        if meter := self.shared.get(refuses):
            return meter
        holder = namespace if self.quota.per_namespace else ""
        meter = Meter(self, tuple((x.key, x.account(holder)) for x in self.limits), refuses)
        return meter if holder else self.shared.setdefault(refuses, meter)

    @property
    def range(self) -> str:
        if self.lowest == self.highest:
            return f"priority {self.lowest}"
        if self.lowest == LOWEST_PRIORITY:
            return f"priority <= {self.highest}"
        return f"priority {self.lowest} to {self.highest}"


class Quota(Rule):
    kind = "PriorityQuota"

    def __init__(
        self,
        stored: PriorityQuota,
        mode: str,
        classes: Mapping[str, PriorityClass],
        remembered: Mapping[str, int],
    ) -> None:
        spec = stored.spec
        super().__init__(stored.metadata, mode, spec.namespace_selector, classes, remembered)
        self.stored = stored
        self.per_namespace = spec.per == "Namespace"
        self.refuses_daemon_sets = spec.daemon_sets == "Enforce"
        self.pool = self.read_selector("spec.capacity.nodeSelector", spec.capacity.node_selector)
        self._minimum: dict[str, int] = {}
        path, minimum = "spec.capacity.minimum", spec.capacity.minimum
        for key, label in self.read_keys(path, minimum).items():
            amount = self.read(f"{path}[{label}]", parse_amount, minimum[label])
            if amount is not None:
                self._minimum[node_resource(key)] = amount
        self.shares: dict[Limit, Fraction] = {}
        # What 100% is, for each key that has a percentage.
        self.capacity: dict[str, int] = {}
        self.tiers: list[Tier] = []
        for index, each in enumerate(spec.tiers):
            self._read_tier(f"spec.tiers[{index}]", each)
        if unfloored := {node_resource(each.key) for each in self.shares} - self._minimum.keys():
            self.advice.append(
                f"spec.capacity.minimum: none for {', '.join(sorted(unfloored))}. A refused pod "
                "never makes an autoscaler add nodes; on an autoscaled pool, give its maximum here"
            )

    def _read_tier(self, path: str, spec: TierSpec) -> None:
        lowest = self.read_level(f"{path}.from", spec.from_, LOWEST_PRIORITY)
        highest = self.read_level(f"{path}.upTo", spec.up_to, HIGHEST_USER_PRIORITY)
        refuse_up_to = self.read_level(f"{path}.refuseUpTo", spec.refuse_up_to, highest or 0)
        limits = [
            limit
            for key, label in self.read_keys(f"{path}.hard", spec.hard).items()
            if (limit := self._read_limit(f"{path}.hard[{label}]", spec, key, label))
        ]
        if lowest is None or highest is None or refuse_up_to is None:
            return
        if any(tier.name == spec.name for tier in self.tiers):
            self.problems.append(f"{path}.name: another tier has this name")
        elif lowest > highest:
            self.problems.append(f"{path}: from ({lowest}) is above upTo ({highest})")
        elif refuse_up_to < lowest:
            self.problems.append(f"{path}: refuseUpTo ({refuse_up_to}) is below from ({lowest})")
        else:
            refuse_up_to = min(refuse_up_to, highest)
            required = tuple(each.key for each in limits if each.key in REQUIRED_LIMITS)
            tier = Tier(self, spec.name, lowest, highest, refuse_up_to, limits, required)
            self.tiers.append(tier)

    def _read_limit(self, path: str, spec: TierSpec, key: str, label: str) -> Limit | None:
        limit = Limit(f"{self.uid}/{spec.name}/{key}", label, key, 0, self.mode == ENFORCE)
        value = spec.hard[label]
        if str(value).endswith("%"):
            if (share := self.read(path, parse_percentage, value)) is None:
                return None
            self.shares[limit] = share
        elif (amount := self.read(path, parse_amount, value)) is None:
            return None
        else:
            limit.hard = amount
        return limit

    def resize(self, allocatable: Mapping[str, int]) -> None:
        """Sets each percentage from the pool's total, rounded down."""
        for limit, share in self.shares.items():
            resource = node_resource(limit.key)
            capacity = max(allocatable.get(resource, 0), self._minimum.get(resource, 0))
            self.capacity[limit.label] = capacity
            hard = int(capacity * share)
            limit.hard = hard if resource == "cpu" else hard - hard % ONE
