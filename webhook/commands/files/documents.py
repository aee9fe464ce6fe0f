"""An object as it stands in a file, and how to say where in the file something is wrong."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, Final

from msgspec import Struct

# Real objects nest about 15 deep, and a CRD's schema about 40.
MAX_DEPTH: Final = 100
TOO_DEEP: Final = f"nested more than {MAX_DEPTH} levels deep"

# Keys and indexes, from the top of an object.
Path = tuple[str | int, ...]

_STEP: Final = re.compile(r"\[([0-9]+)\]|\[([^]]*)\]|(\w+)")


class Mapping(dict[str, Any]):
    """Knows the line that it starts on, and that of each key."""

    __slots__ = ("line", "lines")
    line: int
    lines: dict[str, int]


class Unreadable(Exception):
    """The text is wrong at this line."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


class Problem(Struct, frozen=True):
    """What is wrong with one field."""

    path: Path
    cause: str

    @classmethod
    def parse(cls, message: str) -> "Problem":
        """From a decision's `spec.tiers[0].hard[cpu]: cause`."""
        where, _, cause = message.partition(": ")
        steps = _STEP.findall(where)
        return cls(tuple(int(index) if index else key or name for index, key, name in steps), cause)

    def __str__(self) -> str:
        steps = (
            f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step}]"
            for step in self.path
        )
        return f"{''.join(steps).removeprefix('.')}: {self.cause}" if self.path else self.cause


def line_of(value: Any, path: Path, line: int) -> int:
    """The line of the deepest part of the path that exists."""
    for step in path:
        if isinstance(value, Mapping) and isinstance(step, str) and step in value:
            line, value = value.lines[step], value[step]
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
            line = value.line if isinstance(value, Mapping) else line
        else:
            break
    return line


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {each.lower(): each for each in known}
    matches = get_close_matches(word[:100].lower(), folded, 1, cutoff)
    return folded[matches[0]] if matches else None
