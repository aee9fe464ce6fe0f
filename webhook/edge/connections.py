"""What is settled for a whole connection, so that no review pays for it: who calls, and how long.

gunicorn times a connection only between requests, and offers no hook for a new one.
"""

import asyncio
import logging
import resource
from contextlib import suppress
from functools import partial
from typing import Any, Final

from gunicorn.asgi.protocol import ASGIProtocol
from gunicorn.workers import gasgi

from webhook.edge.callers import Callers
from webhook.edge.reviews import Message, Receive, Send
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
REFUSAL: Final = (
    b"Tierguard takes no reviews from a tenant pod's address. If this caller is the API server, "
    b"add its range to --trusted-callers\n"
)

log = logging.getLogger(__name__)


def supervise(callers: Callers, metrics: Metrics) -> None:
    """Call it in the worker, before that starts to listen."""
    gasgi.ASGIProtocol = partial(Connection, callers, metrics)
    # Under the usual soft limit, a thousand idle connections would leave none for the API server.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Connection(ASGIProtocol):  # type: ignore[misc]
    """gunicorn's `req_count` is the number of the request that it awaits or serves."""

    app: Any

    def __init__(self, callers: Callers, metrics: Metrics, worker: Any) -> None:
        super().__init__(worker)
        self._callers, self._metrics = callers, metrics
        # The number of the last request of which any part has come.
        self._begun = 0
        self._stage = (1, False, False)
        self._stage_seconds = 0
        self._next_check: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._check()

    def data_received(self, data: bytes) -> None:
        self._begun = self.req_count or 1
        ASGIProtocol.data_received(self, data)

    def connection_lost(self, error: Exception | None) -> None:
        if self._next_check:
            self._next_check.cancel()
        super().connection_lost(error)

    def _check(self) -> None:
        number = self.req_count or 1
        busy = self._begun == number
        stopping = not busy and not self.worker.alive
        if self._stage != (number, busy, stopping):
            self._stage, self._stage_seconds = (number, busy, stopping), 0
        allowed = REQUEST_TIME if busy else IDLE_WHEN_STOPPING if stopping else KEEP_ALIVE
        peer = self.transport.get_extra_info("peername")
        if not peer or self._stage_seconds >= allowed:
            self.transport.abort()
            return
        # Asked again each time: a pod can connect before the watch shows it Running.
        if self.app is not _refuse and (pod := self._callers.tenant_at(peer[0])):
            self.app = _refuse
            self._metrics.refused_connections += 1
            log.warning("refused %s, the address of pod %s/%s", peer[0], pod.namespace, pod.name)
        self._stage_seconds += CHECK_EVERY
        self._next_check = self.worker.loop.call_later(CHECK_EVERY, self._check)


async def _refuse(scope: Message, receive: Receive, send: Send) -> None:
    headers = [(b"content-length", b"%d" % len(REFUSAL)), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": 403, "headers": headers})
    await send({"type": "http.response.body", "body": REFUSAL})
