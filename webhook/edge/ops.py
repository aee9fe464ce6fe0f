"""The plain-HTTP ops port: health, metrics, usage and the status page."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Final, TypeVar

import msgspec
from flask import Flask, Response, render_template
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from werkzeug.serving import WSGIRequestHandler, make_server

from webhook.cluster.replica import Replica
from webhook.decisions import report
from webhook.decisions.queueing.usage import QueueUsage
from webhook.edge import exposition
from webhook.edge.page import Page
from webhook.edge.queues import QueueReadings
from webhook.edge.tls import Certificate

Result = TypeVar("Result")

LOOP_TIMEOUT: Final = 4.0
# A connection carries one request, and holds a thread until it ends.
CONNECTION_TIME: Final = 10.0
NOTHING_OUTSIDE: Final = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"
}


def serve(replica: Replica, certificate: Certificate, host: str, port: int) -> None:
    """Call it on the event loop, before the replica runs. Raises OSError."""
    loop = asyncio.get_running_loop()

    class Handler(WSGIRequestHandler):
        def handle(self) -> None:
            loop.call_soon_threadsafe(loop.call_later, CONNECTION_TIME, _hang_up, self.connection)
            super().handle()

    app = make_app(replica, certificate, loop)
    server = make_server(host, port, app, threaded=True, request_handler=Handler)
    threading.Thread(target=server.serve_forever, name="ops", daemon=True).start()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def make_app(replica: Replica, certificate: Certificate, loop: asyncio.AbstractEventLoop) -> Flask:
    """Flask runs in threads, so whatever it reads of the replica, it reads on the event loop."""
    app = Flask(__name__, static_folder=None)
    page = Page(replica, certificate)
    replica.services.append(page.keep_history)
    readings = QueueReadings(replica)

    def on_loop(read: Callable[[], Result]) -> Result:
        async def call() -> Result:
            return read()

        return asyncio.run_coroutine_threadsafe(call(), loop).result(LOOP_TIMEOUT)

    def queues() -> list[QueueUsage]:
        return asyncio.run_coroutine_threadsafe(readings.read(), loop).result(CONNECTION_TIME)

    def quotas() -> list[report.QuotaUsage]:
        reading = replica.slicer.finish(report.quota_usage(on_loop(lambda: replica.view.quotas)))
        return asyncio.run_coroutine_threadsafe(reading, loop).result(CONNECTION_TIME)

    @app.errorhandler(TimeoutError)
    def stalled(_: TimeoutError) -> Response:
        return Response("the event loop does not answer\n", 503, mimetype="text/plain")

    @app.get("/healthz")
    def health() -> Response:
        return Response(on_loop(lambda: "ok\n"), mimetype="text/plain")

    @app.get("/readyz")
    def readiness() -> Response:
        if on_loop(lambda: replica.ready):
            return Response("ok\n", mimetype="text/plain")
        return Response("the watches are not synced yet\n", 503, mimetype="text/plain")

    @app.get("/metrics")
    def metrics() -> Response:
        ours = on_loop(lambda: exposition.families(replica, certificate))
        ours += [*exposition.tier_families(quotas()), *exposition.queue_families(queues())]
        collector = SimpleNamespace(collect=lambda: [*ours, *PROCESS_COLLECTOR.collect()])
        return Response(generate_latest(collector), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/")
    def status() -> Response:
        text = render_template("page.html", quotas=quotas(), queues=queues(), **on_loop(page.facts))
        return Response(text, headers=NOTHING_OUTSIDE)

    @app.get("/usage")
    def usage() -> Response:
        scoped = on_loop(lambda: report.scoped_usage(replica.view))
        found = {"priorityQuotas": quotas(), "resourceQuotas": scoped, "podQueues": queues()}
        body = msgspec.json.encode(found)
        return Response(body, mimetype="application/json")

    return app
