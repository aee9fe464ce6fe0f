"""What our kinds have in common, once they are read against the cluster's classes."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Final, TypeVar

from webhook.model.names import SYSTEM_CRITICAL
from webhook.model.objects import Level, Metadata, PriorityClass
from webhook.model.quantities import quote
from webhook.model.requests import Finding
from webhook.model.selectors import LabelSelector, Requirement, Selector
from webhook.model.usage import KEYS_HELP, canonical_key

Parsed = TypeVar("Parsed")

_NAME: Final = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY: Final = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_LABEL_VALUE: Final = re.compile(f"({_NAME})?")
NOTHING: Final = (Requirement("", "In", ()),)


class Rule:
    """One of our objects, ready to apply.

    Reading never fails. A part that is wrong goes into `problems`, a class that does not exist
    into `missing`, and that part is skipped while the rest applies.
    """

    kind = ""

    def __init__(
        self,
        metadata: Metadata,
        mode: str,
        namespaces: LabelSelector,
        classes: Mapping[str, PriorityClass],
        remembered: Mapping[str, int],
    ) -> None:
        self.name = metadata.name
        self.uid = metadata.uid or f"{self.kind}/{self.name}"
        self.generation = metadata.generation
        self.source = f"{self.kind}/{self.name}"
        self.mode = mode
        self.problems: list[str] = []
        self.advice: list[str] = []
        # Class names, each with the field that uses it.
        self.missing: dict[str, str] = {}
        self.levels: dict[str, int] = {}
        self._classes = classes
        self._remembered = remembered
        self.selector = self.read_selector("spec.namespaceSelector", namespaces)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """Equal on two replicas only if they apply this object alike."""
        return self.uid, self.generation, sorted(self.levels.items()), sorted(self.missing)

    def finding(self, rule: str, message: str) -> Finding:
        return Finding(self.source, self.generation, rule, self.mode, message)

    def read(self, path: str, parse: Callable[[Any], Parsed], value: object) -> Parsed | None:
        try:
            return parse(value)
        except ValueError as error:
            self.problems.append(f"{path}: {error}")
            return None

    def read_level(self, path: str, level: Level | None, absent: int) -> int | None:
        if level is None:
            return absent
        if level.name is not None and level.value is None:
            return self._read_class_value(path, level.name)
        if level.name is not None or level.value is None:
            self.problems.append(f"{path}: give exactly one of name and value")
        elif level.value > SYSTEM_CRITICAL:
            self.problems.append(f"{path}.value: {level.value} is above {SYSTEM_CRITICAL}")
        else:
            return level.value
        return None

    def _read_class_value(self, path: str, name: str) -> int | None:
        found = self._classes.get(name)
        value = found.value if found else self._remembered.get(name)
        if value is None:
            self.missing.setdefault(name, path)
        else:
            self.levels[name] = value
        return value

    def read_keys(self, path: str, values: Mapping[str, object]) -> dict[str, str]:
        """The usable keys of a map of quantities: each as written, by its canonical form."""
        labels: dict[str, str] = {}
        for label in values:
            key = canonical_key(label)
            if key is None:
                self.problems.append(f"{path}: {quote(label)} is not a pod's resource; {KEYS_HELP}")
            elif key in labels:
                self.problems.append(f"{path}: {labels[key]} and {label} are the same resource")
            else:
                labels[key] = label
        return labels

    def read_selector(self, path: str, selector: LabelSelector) -> Selector:
        """A selector that is wrong selects nothing."""
        requirements = selector.requirements()
        problems = [problem for each in requirements if (problem := _problem(each))]
        self.problems += [f"{path}: {problem}" for problem in problems]
        return NOTHING if problems else requirements


def _problem(requirement: Requirement) -> str | None:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if not _LABEL_KEY.fullmatch(key):
        return f"{quote(key)} is not a label key"
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        return f"the operator {quote(operator)} is not In, NotIn, Exists or DoesNotExist"
    if bool(values) != (operator in ("In", "NotIn")):
        return f"{operator} on {quote(key)} {'takes no' if values else 'needs'} values"
    wrong = next((value for value in values if not _LABEL_VALUE.fullmatch(value)), None)
    return None if wrong is None else f"{quote(wrong)} is not a label value"
