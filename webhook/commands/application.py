"""Wires one replica together, in gunicorn's worker."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from webhook.cluster.client import ApiError, Client
from webhook.cluster.replica import Replica
from webhook.commands.options import Options
from webhook.controllers.queues.leader import run_queues
from webhook.controllers.status import keep_statuses
from webhook.edge import connections, ops
from webhook.edge.callers import Callers
from webhook.edge.hooks import Hooks
from webhook.edge.reviews import Reviews
from webhook.telemetry.audit import AuditLog
from webhook.telemetry.history import History

COLLECT_EVERY: Final = 600
# Young objects are collected in batches of about a millisecond, and old ones only by the timer.
GC_THRESHOLDS: Final = (2000, 5, 2**31 - 1)
# How long the ops port's threads may keep the event loop from the interpreter.
SWITCH_INTERVAL: Final = 0.0005

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

log = logging.getLogger(__name__)


class Application:
    """The ASGI lifespan. A replica lives on the worker's one event loop, so nothing is locked."""

    def __init__(self, options: Options) -> None:
        self._options = options

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self._live(receive, send)
        except (ApiError, OSError) as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})

    async def _live(self, receive: Receive, send: Send) -> None:
        options = self._options
        gc.set_threshold(*GC_THRESHOLDS)
        sys.setswitchinterval(SWITCH_INTERVAL)
        async with await Client.connect(options.kubeconfig, options.context) as client:
            replica = Replica(client, options.settings, AuditLog(options.audit_log))
            replica.leadership.controllers.append(partial(keep_statuses, replica))
            replica.leadership.controllers.append(partial(run_queues, replica))
            replica.services.append(History(replica.view, replica.audit).run)
            replica.services.append(_collect_garbage)
            _open_ports(replica, options)
            stop = asyncio.Event()
            running = asyncio.create_task(replica.run(stop))
            running.add_done_callback(_exit_on_failure)
            log.info("replica %s is starting against %s", replica.identity, client.host)
            await send({"type": "lifespan.startup.complete"})
            await receive()
            stop.set()
            await running
            replica.audit.close()


def _open_ports(replica: Replica, options: Options) -> None:
    callers = Callers(replica.view, options.trusted_callers)
    api_servers = callers.watch_api_servers(replica.client)
    replica.other_watches.append(api_servers)
    replica.services += [api_servers.run, options.certificate.follow]
    connections.supervise(Reviews(replica, Hooks(replica)), callers, replica.metrics)
    ops.serve(replica, options.certificate, options.host, options.ops_port)


async def _collect_garbage() -> None:
    """A full collection stalls every review, so it is rare, and skips what was first loaded."""
    gc.freeze()
    while True:
        await asyncio.sleep(COLLECT_EVERY)
        gc.collect()


def _exit_on_failure(task: asyncio.Task[None]) -> None:
    # A replica that has lost a watch or its ledger must not decide. gunicorn starts another.
    if not task.cancelled() and task.exception():
        log.critical("the replica has failed", exc_info=task.exception())
        os._exit(1)
