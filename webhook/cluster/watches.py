"""Lists a collection in pages, then follows it, through disconnections and expired versions."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from typing import Any, Final, Generic, TypeVar

import msgspec
from msgspec import Struct

from webhook.cluster.client import ApiError, Client
from webhook.cluster.decoding import decode
from webhook.cluster.lists import parts
from webhook.cluster.paths import path_of
from webhook.model.objects import Resource

Kind = TypeVar("Kind", bound=Resource)

# The server ends each watch after about this long, so a connection that died silently is noticed.
WATCH_SECONDS: Final = 45
# The longest that a list or a burst of events keeps reviews waiting.
SLICE: Final = 0.001
GONE: Final = 410

log = logging.getLogger(__name__)


class _Event(Struct, Generic[Kind], gc=False):
    type: str
    object: Kind


class _Failure(Struct):
    class Status(Struct):
        code: int = 0
        message: str = ""

    type: str
    object: Status


def backoff(longest: float = 2.0) -> Iterator[float]:
    delay = 0.05
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(2 * delay, longest)


async def _lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """The lines that each chunk completes."""
    unfinished: list[bytes] = []
    async for chunk in chunks:
        *complete, rest = chunk.split(b"\n")
        if complete:
            complete[0] = b"".join([*unfinished, complete[0]])
            unfinished.clear()
        unfinished.append(rest)
        yield complete


class _Unlisted:
    """The names that were held before a list, and that it has not shown yet."""

    def __init__(self, held: Mapping[str, Iterable[str]]) -> None:
        # A set takes five times the memory, so each is made only when the list gets to it.
        self._ahead = {namespace: tuple(names) for namespace, names in held.items()}
        self._reached: dict[str, set[str]] = {}

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for namespace, names in (*self._ahead.items(), *self._reached.items()):
            yield from ((namespace, name) for name in names)

    def tick_off(self, namespace: str, name: str) -> None:
        names = self._reached.pop(namespace, None) or set(self._ahead.pop(namespace, ()))
        names.discard(name)
        if names:
            self._reached[namespace] = names


class Watch(Generic[Kind]):
    """Calls `put` with each object that is new or changed, and `remove` with each that has gone.

    `remove` gets the namespace, the name, and the object's last state if an event told of it.
    With `held`, which gives by namespace the names that the receiver has, it keeps none itself.
    """

    def __init__(
        self,
        client: Client,
        kind: type[Kind],
        put: Callable[[Kind], None],
        remove: Callable[[str, str, Kind | None], None],
        namespace: str = "",
        query: Mapping[str, str] | None = None,
        held: Callable[[], Mapping[str, Iterable[str]]] | None = None,
    ) -> None:
        self.kind = kind
        self.synced = asyncio.Event()
        # Every change up to this resourceVersion has been passed on.
        self.position = 0
        self.lists = 0
        # From the start of a list until one has been passed on in full.
        self.listing = False
        # On the monotonic clock: when the API server last answered, and when the last full list
        # was asked for.
        self.heard = self.listed_from = float("-inf")
        self.on_list: Callable[[int], None] = lambda version: None
        self.on_progress: Callable[[int], None] = lambda version: None
        self._client, self._put, self._remove = client, put, remove
        self._path = path_of(kind.__name__, namespace)
        self._query = dict(query or {})
        self._item = msgspec.json.Decoder(kind)
        self._event: Any = msgspec.json.Decoder(_Event[kind])  # type: ignore[valid-type]
        self._names: dict[str, set[str]] = {}
        self._held = held
        self._must_list = True
        self._interrupt: asyncio.Timeout | None = None
        self._slice_ends = 0.0

    async def run(self) -> None:
        delays = backoff()
        while True:
            try:
                if self._must_list:
                    await self._list()
                await self._follow()
                delays = backoff()
            except ApiError as error:
                self._must_list |= error.status == GONE or "Too large resource" in str(error)
                if error.status != GONE:
                    log.warning("watching %s: %s", self._path, error)
            await asyncio.sleep(next(delays))

    async def relist(self) -> None:
        """Returns once a list that was asked for after this call has been passed on."""
        asked = time.monotonic()
        self._must_list = True
        if self._interrupt and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        while self.listed_from < asked:
            await asyncio.sleep(0.01)

    async def reach(self, version: int, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        delays = backoff(0.5)
        while self.position < version and time.monotonic() < deadline:
            await asyncio.sleep(next(delays) / 25)
        return self.position >= version

    async def _list(self) -> None:
        asked = time.monotonic()
        self._must_list, self.listing = False, True
        unlisted = _Unlisted(self._held() if self._held else self._names)
        version = 0
        try:
            async for part in parts(self._client, self._path, self._query):
                self.heard = time.monotonic()
                version = int(part.metadata.resource_version) if part.metadata else version
                for raw in part.items or ():
                    item = await decode(self._item, raw)
                    unlisted.tick_off(item.metadata.namespace, item.metadata.name)
                    self._add(item)
                    await self._share()
        except ApiError:
            self._must_list = True
            raise
        for namespace, name in unlisted:
            self._drop(namespace, name, None)
            await self._share()
        self.position, self.listed_from, self.listing = version, asked, False
        self.lists += 1
        log.info("listed %s in %.1f s", self._path, time.monotonic() - asked)
        self.on_list(version)
        self.synced.set()

    async def _follow(self) -> None:
        seconds = WATCH_SECONDS + random.randrange(10)
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self.position),
            "timeoutSeconds": str(seconds),
        }
        try:
            async with (
                asyncio.timeout(0 if self._must_list else None) as self._interrupt,
                aclosing(self._client.stream(self._path, query, seconds + 5)) as chunks,
            ):
                async for lines in _lines(chunks):
                    self.heard = time.monotonic()
                    for line in lines:
                        await self._handle(line)
                        await self._share()
        except TimeoutError:
            pass
        finally:
            self._interrupt = None

    async def _handle(self, line: bytes) -> None:
        if line.startswith(b'{"type":"ERROR"'):
            status = msgspec.json.decode(line, type=_Failure).object
            raise ApiError(status.code, status.message)
        event = await decode(self._event, line)
        item = event.object
        if event.type == "DELETED":
            self._drop(item.metadata.namespace, item.metadata.name, item)
        elif event.type != "BOOKMARK":
            self._add(item)
        self.position = item.metadata.version
        self.on_progress(self.position)

    def _add(self, item: Kind) -> None:
        if not self._held:
            self._names.setdefault(item.metadata.namespace, set()).add(item.metadata.name)
        self._put(item)

    def _drop(self, namespace: str, name: str, last: Kind | None) -> None:
        names = self._names.get(namespace, set())
        names.discard(name)
        if not names:
            self._names.pop(namespace, None)
        self._remove(namespace, name, last)

    async def _share(self) -> None:
        if time.monotonic() > self._slice_ends:
            await asyncio.sleep(0)
            self._slice_ends = time.monotonic() + SLICE
