"""Lists a collection in large pages, and holds only the piece of a page that has just arrived."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import aclosing
from typing import Final, TypeVar

import msgspec
from msgspec import Struct

from webhook.cluster.client import ApiError, Client
from webhook.cluster.decoding import decode
from webhook.cluster.paths import path_of
from webhook.model.objects import Fields, Resource

Kind = TypeVar("Kind", bound=Resource)

# For each page etcd counts all the keys that remain, so small pages make a long list quadratic.
PAGE_SIZE: Final = 2500
PAGE_TIMEOUT: Final = 60.0
# How the API server starts each item but the first, in a list of one of its own kinds.
_NEXT_ITEM: Final = b',{"metadata":{'


class _ListMetadata(Fields, frozen=True):
    resource_version: str = "0"
    next_page: str = msgspec.field(default="", name="continue")


class Part(Struct):
    """Some of a page's items. One part of each page has the metadata."""

    metadata: _ListMetadata | None = None
    items: list[msgspec.Raw] | None = None


_part: Final = msgspec.json.Decoder(Part)


async def parts_of(page: AsyncIterable[bytes]) -> AsyncIterator[Part]:
    """Cuts a page between items as its chunks arrive."""
    held: list[bytes] = []
    async for chunk in page:
        before, start, after = chunk.rpartition(_NEXT_ITEM)
        if start:
            try:
                part = await decode(_part, b"".join([*held, before, b"]}"]))
            except msgspec.DecodeError:
                # The brackets close the document only if the cut is between two of its items.
                pass
            else:
                yield part
                held = [b'{"items":[', start[1:], after]
                continue
        held.append(chunk)
    try:
        part = await decode(_part, b"".join(held))
    except msgspec.DecodeError as error:
        raise ApiError(0, f"cannot read the API server's answer: {error}") from None
    yield part


async def parts(
    client: Client, path: str, query: Mapping[str, str] | None = None
) -> AsyncGenerator[Part]:
    """One consistent list. The time that the caller takes counts against a page's timeout."""
    position = {"limit": str(PAGE_SIZE), **(query or {})}
    while True:
        next_page = ""
        async with aclosing(client.stream(path, position, PAGE_TIMEOUT)) as page:
            async for part in parts_of(page):
                next_page = part.metadata.next_page if part.metadata else next_page
                yield part
        if not next_page:
            return
        position["continue"] = next_page


async def list_all(
    client: Client, kind: type[Kind], namespace: str = "", query: Mapping[str, str] | None = None
) -> AsyncIterator[Kind]:
    decoder = msgspec.json.Decoder(kind)
    async for part in parts(client, path_of(kind.__name__, namespace), query):
        for item in part.items or ():
            yield await decode(decoder, item)
