"""Decoding of what the API server has stored, which we must read however it is nested."""

import asyncio
import re
from typing import Final, TypeVar

import msgspec

Decoded = TypeVar("Decoded")

# No field that we read is a quarter as deep as this.
KEPT_DEPTH: Final = 64
_TOKEN: Final = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]')


def flatten(document: bytes) -> bytes:
    """The JSON with all that is nested deeper than KEPT_DEPTH emptied out."""
    kept = []
    depth = start = 0
    for token in _TOKEN.finditer(document):
        character = document[token.start()]
        if character in b"[{":
            depth += 1
            if depth == KEPT_DEPTH:
                kept.append(document[start : token.end()])
        elif character in b"]}":
            if depth == KEPT_DEPTH:
                start = token.start()
            depth -= 1
    return b"".join([*kept, document[start:]])


async def decode(decoder: msgspec.json.Decoder[Decoded], document: bytes) -> Decoded:
    """A client can nest `managedFields` deeper than the decoder's stack allows."""
    try:
        return decoder.decode(document)
    except RecursionError:
        return decoder.decode(await asyncio.to_thread(flatten, document))
