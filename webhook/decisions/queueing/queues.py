"""PodQueue, read and checked: its flavors and their quota."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from webhook.decisions.rules import Rule
from webhook.model.objects import PriorityClass
from webhook.model.quantities import LARGEST, parse_amount
from webhook.model.queues import FlavorSpec, PodQueue, Toleration
from webhook.model.selectors import LabelSelector, Requirement, Selector


class Allowance(Struct, frozen=True, gc=False):
    """A queue's quota for one resource of one flavor."""

    nominal: int
    # The part of the nominal quota that is never lent.
    kept: int
    # The nominal quota and all that may be borrowed.
    ceiling: int


class Flavor(Struct, eq=False):
    name: str
    spec: FlavorSpec
    nodes: Selector
    # By canonical key. All the flavors of a queue have the same keys.
    quota: dict[str, Allowance]


class Queue(Rule):
    kind = "PodQueue"

    def __init__(
        self,
        stored: PodQueue,
        mode: str,
        classes: Mapping[str, PriorityClass],
        remembered: Mapping[str, int],
    ) -> None:
        spec = self.spec = stored.spec
        super().__init__(stored.metadata, mode, spec.namespace_selector, classes, remembered)
        self.stored = stored
        # A queue in no cohort is planned as a cohort of its own.
        self.cohort = f"Cohort/{spec.cohort}" if spec.cohort else self.source
        self.flavors: dict[str, Flavor] = {}
        for index, each in enumerate(spec.flavors):
            self._read_flavor(f"spec.flavors[{index}]", each)
        self.keys = tuple(sorted({key for each in self.flavors.values() for key in each.quota}))
        for flavor in self.flavors.values():
            # Otherwise a pod would get for nothing in one flavor what is rationed in another.
            if absent := [key for key in self.keys if key not in flavor.quota]:
                flavor.quota |= dict.fromkeys(absent, Allowance(0, 0, LARGEST))
                self.advice.append(
                    f"flavor {flavor.name}: its nominalQuota of {', '.join(absent)} is 0, "
                    "since only other flavors of this queue give one"
                )
        lends = any(each.borrowing_limit or each.lending_limit for each in spec.flavors)
        if not spec.cohort and (lends or spec.preemption.reclaim_within_cohort != "Never"):
            self.advice.append(
                "spec.cohort: there is none, so borrowingLimit, lendingLimit and "
                "reclaimWithinCohort have no effect"
            )

    def _read_flavor(self, path: str, spec: FlavorSpec) -> None:
        problems = len(self.problems)
        nodes = self.read_selector(f"{path}.nodeLabels", LabelSelector(spec.node_labels))
        for index, each in enumerate(spec.tolerations):
            self._read_toleration(f"{path}.tolerations[{index}]", each)
        nominal = self._read_amounts(f"{path}.nominalQuota", spec.nominal_quota)
        borrowing = self._read_amounts(f"{path}.borrowingLimit", spec.borrowing_limit)
        lending = self._read_amounts(f"{path}.lendingLimit", spec.lending_limit)
        if len(self.problems) > problems:
            return
        for field, limits in (("borrowingLimit", borrowing), ("lendingLimit", lending)):
            for key in sorted(limits.keys() - nominal.keys()):
                self.problems.append(f"{path}.{field}: {key} is not in nominalQuota")
        for key, amount in lending.items():
            if amount > nominal.get(key, amount):
                self.problems.append(f"{path}.lendingLimit: {key} is above nominalQuota")
        if "count/pods" in nominal:
            self.problems.append(
                f"{path}.nominalQuota: count/pods would count waiting pods too; use pods"
            )
        if spec.name in self.flavors:
            self.problems.append(f"{path}.name: another flavor has this name")
        if len(self.problems) == problems:
            quota = {
                key: Allowance(
                    amount, amount - lending.get(key, amount), amount + borrowing.get(key, LARGEST)
                )
                for key, amount in nominal.items()
            }
            self.flavors[spec.name] = Flavor(spec.name, spec, nodes, quota)

    def _read_amounts(self, path: str, values: Mapping[str, Any]) -> dict[str, int]:
        return {
            key: amount
            for key, label in self.read_keys(path, values).items()
            if (amount := self.read(f"{path}[{label}]", parse_amount, values[label])) is not None
        }

    def _read_toleration(self, path: str, spec: Toleration) -> None:
        """What the API server would refuse in a pod would make every release fail."""
        if spec.key:
            as_label = Requirement(spec.key, "In", (spec.value,))
            self.read_selector(path, LabelSelector(match_expressions=(as_label,)))
        elif spec.operator != "Exists":
            self.problems.append(f"{path}: with no key, the operator must be Exists")
        if spec.operator == "Exists" and spec.value:
            self.problems.append(f"{path}: the operator Exists takes no value")
        if spec.toleration_seconds is not None and spec.effect != "NoExecute":
            self.problems.append(f"{path}: tolerationSeconds needs the effect NoExecute")
