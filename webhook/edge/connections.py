"""A connection to the hooks: who calls, for how long, and its requests in turn.

It takes the place of gunicorn's own protocol, which costs as much for each request as the whole
decision does, times a connection only between requests, and has no hook for a new one.
"""

import asyncio
import logging
import resource
from collections import deque
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, Final

import httptools
from gunicorn.workers import gasgi

from webhook.edge.callers import Callers
from webhook.edge.reviews import MAX_BODY, Reviews
from webhook.telemetry.metrics import Metrics

# The API server keeps idle connections for 90 s, even ones that it has never used, and never
# resends a review. So it must be the one that closes them.
KEEP_ALIVE: Final = 120
# From a request's first byte to its reply. The API server has given up after 10 s.
REQUEST_TIME: Final = 12
# Once we are stopping, a busy API server finds each connection closed by its next reply. One that
# stays idle this long goes too: gunicorn would wait for it, and never let us hand back our grants.
IDLE_WHEN_STOPPING: Final = 4
CHECK_EVERY: Final = 2
MAX_URL: Final = 4096
# The API server sends one request at a time.
MAX_PIPELINED: Final = 4
REFUSAL: Final = (
    b"Tierguard takes no reviews from a tenant pod's address. If this caller is the API server, "
    b"add its range to --trusted-callers\n"
)
_HEADS: Final = {
    each.value: (
        f"HTTP/1.1 {each.value} {each.phrase}\r\n"
        f"Content-Type: {'application/json' if each.value == 200 else 'text/plain; charset=utf-8'}"
    ).encode()
    for each in HTTPStatus
}
_CLOSE: Final = b"Connection: close\r\n"

log = logging.getLogger(__name__)


def supervise(reviews: Reviews, callers: Callers, metrics: Metrics) -> None:
    """Call it in the worker, before that starts to listen."""
    gasgi.ASGIProtocol = partial(Connection, reviews, callers, metrics)
    # Under the usual soft limit, a thousand idle connections would leave none for the API server.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Connection(asyncio.Protocol):
    """The `on_` methods are called by the HTTP parser."""

    _transport: asyncio.Transport

    def __init__(self, reviews: Reviews, callers: Callers, metrics: Metrics, worker: Any) -> None:
        self._reviews, self._callers, self._metrics = reviews, callers, metrics
        self._worker, self._loop = worker, worker.loop
        self._parser: Any = httptools.HttpRequestParser(self)
        self._url, self._size = b"", 0
        self._chunks: list[bytes] = []
        # Each is a method, a URL, a body, and whether the connection is to stay open.
        self._requests: deque[tuple[bytes, bytes, bytes, bool]] = deque()
        self._arrival: asyncio.Future[None] = self._loop.create_future()
        self._begun = self._answered = 0
        self._refused = False
        self._stage, self._stage_seconds = (0, False, False), 0
        self._next_check: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._worker.nr_conns += 1
        self._serving = self._loop.create_task(self._serve())
        self._check()

    def connection_lost(self, error: Exception | None) -> None:
        self._worker.nr_conns -= 1
        if self._next_check:
            self._next_check.cancel()
        # Nobody is left to hear the answer, so a review that still waits must reserve nothing.
        self._serving.cancel()
        # The parser refers back to us, and full collections are rare.
        self._parser = None
        self._requests.clear()
        self._chunks.clear()

    def pause_writing(self) -> None:
        # Replies are small, so this caller has not read many of them.
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._reply(400, b"not a request in HTTP/1.1\n", keep_alive=False)

    def on_message_begin(self) -> None:
        self._begun += 1

    def on_url(self, part: bytes) -> None:
        self._url = (self._url + part)[:MAX_URL]

    def on_body(self, chunk: bytes) -> None:
        # Past the limit the rest is read and thrown away, so that the sender gets to see the reply.
        if self._size <= MAX_BODY:
            self._chunks.append(chunk)
        self._size += len(chunk)

    def on_message_complete(self) -> None:
        parser, body = self._parser, b"".join(self._chunks)
        self._requests.append((parser.get_method(), self._url, body, parser.should_keep_alive()))
        self._url, self._size, self._chunks = b"", 0, []
        if len(self._requests) > MAX_PIPELINED:
            self._transport.abort()
        elif not self._arrival.done():
            self._arrival.set_result(None)

    async def _serve(self) -> None:
        requests = self._requests
        while True:
            await self._arrival
            while requests and not self._transport.is_closing():
                method, url, body, keep_alive = requests.popleft()
                if self._refused:
                    self._reply(403, REFUSAL, keep_alive=False)
                else:
                    status, answer = await self._reviews.answer(method, url, body)
                    self._reply(status, answer, keep_alive and method != b"HEAD")
                # An idle connection must not hold on to its last review.
                del body
            self._arrival = self._loop.create_future()

    def _reply(self, status: int, body: bytes, keep_alive: bool) -> None:
        self._answered += 1
        if self._transport.is_closing():
            return
        closing = b"" if keep_alive and self._worker.alive else _CLOSE
        self._transport.write(
            b"%b\r\nContent-Length: %d\r\n%b\r\n%b" % (_HEADS[status], len(body), closing, body)
        )
        if closing:
            self._transport.close()

    def _check(self) -> None:
        busy = self._begun > self._answered
        stopping = not busy and not self._worker.alive
        if self._stage != (self._answered, busy, stopping):
            self._stage, self._stage_seconds = (self._answered, busy, stopping), 0
        allowed = REQUEST_TIME if busy else IDLE_WHEN_STOPPING if stopping else KEEP_ALIVE
        peer = self._transport.get_extra_info("peername")
        if not peer or self._stage_seconds >= allowed:
            self._transport.abort()
            return
        # Asked again each time: a pod can connect before the watch shows it Running.
        if not self._refused and (pod := self._callers.tenant_at(peer[0])):
            self._refused = True
            self._metrics.refused_connections += 1
            log.warning("refused %s, the address of pod %s/%s", peer[0], pod.namespace, pod.name)
        self._stage_seconds += CHECK_EVERY
        self._next_check = self._loop.call_later(CHECK_EVERY, self._check)
