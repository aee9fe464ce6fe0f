"""The plain-HTTP ops port: health, and usage."""

import asyncio
from collections.abc import Callable
from typing import Final, TypeVar

import msgspec
from flask import Flask, Response

from webhook.cluster.replica import Replica
from webhook.decisions import report

Result = TypeVar("Result")

LOOP_TIMEOUT: Final = 4.0


def make_app(replica: Replica, loop: asyncio.AbstractEventLoop) -> Flask:
    """Flask runs in threads, so whatever it reads of the replica, it reads on the event loop."""
    app = Flask(__name__, static_folder=None)

    def on_loop(read: Callable[[], Result]) -> Result:
        async def call() -> Result:
            return read()

        return asyncio.run_coroutine_threadsafe(call(), loop).result(LOOP_TIMEOUT)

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

    @app.get("/usage")
    def usage() -> Response:
        view = replica.view
        found = on_loop(
            lambda: {
                "priorityQuotas": [report.quota_usage(each) for each in view.quotas],
                "resourceQuotas": report.scoped_usage(view),
            }
        )
        return Response(msgspec.json.encode(found), mimetype="application/json")

    return app
