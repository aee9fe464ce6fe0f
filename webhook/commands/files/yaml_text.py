"""YAML, with the types that kubectl gives to plain scalars.

Values are built from the parser's events, because PyYAML's own loaders type scalars differently,
hide duplicate keys, and bound neither nesting nor aliases.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

import yaml

from webhook.commands.files.documents import MAX_DEPTH, TOO_DEEP, Mapping, Unreadable
from webhook.model.quantities import quote

# What a file's aliases may add to it, counting each value as its characters and one more.
MAX_ALIASED: Final = 5_000_000

_WORDS: Final[dict[str, bool | None]] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null "))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER: Final = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]*)")
_OCTAL: Final = re.compile(r"[-+]?0[0-7]*")
_FLOAT: Final = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NO_BREAK: Final = "\xa0"
_PASTED: Final = "there is a no-break space here, as in text from a web page; use plain spaces"
_TYPED: Final = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))


def documents(data: bytes, first_line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each document that is not empty, with its line. Raises Unreadable."""
    builder = _Builder(data, first_line)
    try:
        while (event := builder.next_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                event = builder.next_event()
                value = builder.build(event, 0)
                # The document's end, or the error that shows that the value was cut short.
                builder.next_event()
                if value is not None:
                    yield event.start_mark.line + first_line, value
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(data, first_line, error) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + first_line
        raise Unreadable(line, f"{error.reason}; is this a text file in UTF-8?") from None


def _syntax_error(data: bytes, first_line: int, error: Any) -> Unreadable:
    index = error.problem_mark.line
    lines = data.split(b"\n", index + 1)[: index + 1]
    text = lines[-1]
    cause = f"not valid YAML: {error.problem}"
    if b"\t" in text[: error.problem_mark.column + 1]:
        cause = "a tab is used to indent; YAML allows only spaces there"
    elif _NO_BREAK.encode() in b"".join(lines[max(0, index - 1) :]):
        cause = _PASTED
    elif text.startswith(b"```"):
        cause = "a Markdown fence is not YAML; remove it"
    elif any(each.lstrip().startswith(b"//") for each in lines):
        cause += "; a comment starts with #, not //"
    elif b"{{" in text:
        cause += "; if this is a template, check what it renders"
    elif error.context_mark and error.context_mark.line != index:
        cause += f" ({error.context} that starts on line {error.context_mark.line + first_line})"
    return Unreadable(index + first_line, cause)


@lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 400:
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() else number
    return text


class _Builder:
    def __init__(self, data: bytes, first_line: int) -> None:
        parser: Any = yaml.CBaseLoader(data)
        self.next_event = parser.get_event
        self._first_line = first_line
        # Each anchor's value, with its size and its height.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = self._aliased = self._deepest = 0

    def build(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._value(event, depth)
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._value(event, depth)
        self._anchors[event.anchor] = value, self._size - size, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self._size += len(text) + 1
            return _plain(text) if event.implicit[0] or event.tag in _TYPED else text
        self._size += 1
        self._reach(event, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(event, depth + 1)
        items = []
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            items.append(self.build(event, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> Mapping:
        mapping = Mapping()
        mapping.line, mapping.lines = self._line(start), {}
        lines = mapping.lines
        merged: set[str] = set()
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key, line = self.build(event, depth), self._line(event)
            if type(key) is not str:
                key = _key_text(key, line)
            elif key.startswith(_NO_BREAK):
                raise Unreadable(line, _PASTED)
            value = self.build(self.next_event(), depth)
            if key == "<<":
                # As in kubectl, a merge replaces the keys above it and yields to those below.
                for each in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(each, Mapping):
                        raise Unreadable(line, "<< takes a mapping, or a list of mappings")
                    mapping.update(each)
                    lines.update(each.lines)
                    merged.update(each)
                continue
            if key in lines:
                if key not in merged:
                    raise Unreadable(line, f"duplicate key {quote(key)}, also on line {lines[key]}")
                merged.remove(key)
            mapping[key], lines[key] = value, line
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            cause = f"the alias *{event.anchor} has no complete anchor before it"
            raise Unreadable(self._line(event), cause)
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            cause = f"aliases expand to more than {MAX_ALIASED:,} characters"
            raise Unreadable(self._line(event), cause)
        self._reach(event, depth + height)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise Unreadable(self._line(event), TOO_DEEP)

    def _line(self, event: Any) -> int:
        line: int = event.start_mark.line + self._first_line
        return line


def _key_text(key: object, line: int) -> str:
    if isinstance(key, Mapping):
        raise Unreadable(line, "a key is a mapping; if this is a template, check what it renders")
    if not isinstance(key, int | float):
        raise Unreadable(line, "a key must be text")
    return str(key).lower()
