"""Label selectors, and whether two demands on a node's labels can both hold."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct


class Requirement(Struct, frozen=True, gc=False):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """`None` stands for an absent label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "DoesNotExist":
                return value is None
        # Exists. A node affinity's Gt and Lt are read as no more than that.
        return value is not None


# All of its requirements must hold. The empty one selects everything.
Selector = tuple[Requirement, ...]
# Where a pod may run: any one of these selectors must hold. The empty one means anywhere.
Placement = tuple[Selector, ...]


class LabelSelector(Struct, frozen=True, rename="camel"):
    match_labels: dict[str, str] = {}
    match_expressions: Selector = ()

    def requirements(self) -> Selector:
        return having(self.match_labels) + self.match_expressions


def having(labels: Mapping[str, str]) -> Selector:
    return tuple([Requirement(key, "In", (value,)) for key, value in labels.items()])


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in selector)


@lru_cache(maxsize=4096)
def contradicts(placement: Placement, selector: Selector) -> bool:
    """True if no node that `selector` selects could take a pod with this placement."""
    keys = {each.key for each in selector}
    return bool(placement) and not any(
        all(_satisfiable(each for each in (*term, *selector) if each.key == key) for key in keys)
        for term in placement
    )


def _satisfiable(requirements: Iterable[Requirement]) -> bool:
    all_of = list(requirements)
    listed = next((each.values for each in all_of if each.operator == "In"), None)
    # With no list to pick from, try no label, and a value that no label can have.
    candidates = (None, " ") if listed is None else listed
    return any(all(each.accepts(value) for each in all_of) for value in candidates)
