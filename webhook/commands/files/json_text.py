"""JSON, cut into objects without decoding them, so that a dump of a large cluster stays cheap."""

import json
import re
from collections.abc import Iterator
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from webhook.commands.files import yaml_text
from webhook.commands.files.documents import TOO_DEEP, Path, Unreadable, line_of
from webhook.commands.files.kinds import LISTS
from webhook.model.quantities import quote


class _List(Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    items: list[Raw] | None = None


class Piece(Struct):
    """One object's text."""

    line: int
    raw: Raw
    # Those of its list, for an item as the API server lists it: with none of its own.
    api_version: str = ""
    kind: str = ""

    def value(self) -> Any:
        try:
            return json.loads(bytes(self.raw), object_pairs_hook=self._unique, parse_float=_number)
        except RecursionError:
            raise Unreadable(self.line, TOO_DEEP) from None
        except ValueError as error:
            raise Unreadable(self.line, f"not valid JSON: {error}") from None

    def line_of(self, path: Path) -> int:
        try:
            return line_of(self._with_lines(), path, self.line)
        except Unreadable:
            return self.line

    def _with_lines(self) -> Any:
        """JSON is YAML, whose parser knows lines. It does not know JSON's surrogate escapes."""
        text = bytes(self.raw).replace(b"\\u", b"\\tu")
        return next(yaml_text.documents(text, self.line), (0, None))[1]

    def _unique(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            self._with_lines()
            # The two are spelt with different escapes.
            keys = [key for key, _ in pairs]
            key = next(
                key for key, first in zip(keys, [*mapping, None], strict=False) if key != first
            )
            raise Unreadable(self.line, f"duplicate key {quote(key)}")
        return mapping


_texts: Final = msgspec.json.Decoder(Raw)
_lists: Final = msgspec.json.Decoder(_List)


def pieces(data: bytes) -> list[Piece]:
    """The objects of one JSON text or of several in a row. Raises Unreadable."""
    try:
        texts = _texts.decode_lines(data)
    except RecursionError:
        raise Unreadable(1, TOO_DEEP) from None
    except msgspec.DecodeError as error:
        cause, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        line = data.count(b"\n", 0, int(offset.rstrip(")") or len(data))) + 1
        raise Unreadable(line, f"not valid JSON: {cause}") from None
    found = [piece for text in texts for piece in _items(text)]
    line, start, end = 1, 0, 0
    for piece in found:
        position = data.find(memoryview(piece.raw)[:64], end)
        piece.line = line = line + data.count(b"\n", start, position)
        start, end = position, position + len(piece.raw)
    return found


def looks_like_json(data: bytes) -> bool:
    return re.match(rb"\s*[{\[]", data) is not None


def _items(text: Raw) -> Iterator[Piece]:
    try:
        listed = _lists.decode(text)
    except (ValueError, RecursionError):
        # Reading it as an object will say what is wrong.
        listed = _List()
    if listed.kind in LISTS and listed.items is not None:
        kind = LISTS[listed.kind]
        yield from (Piece(0, item, listed.api_version, kind) for item in listed.items)
    else:
        yield Piece(0, text)


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
