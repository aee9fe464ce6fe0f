"""Runs one replica in gunicorn."""

import gc
from typing import Any, Final

from gunicorn.app.base import BaseApplication

from webhook.commands.options import Options

DRAIN: Final = 20


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, options: Options) -> None:
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        options = self._options
        host = f"[{options.host}]" if ":" in options.host else options.host
        settings: dict[str, Any] = {
            "bind": f"{host}:{options.port}",
            "workers": 1,
            "worker_class": "asgi",
            "asgi_loop": "uvloop",
            "asgi_lifespan": "on",
            "certfile": options.certificate.certificate_file,
            "ssl_context": lambda config, default: options.certificate.context,
            "graceful_timeout": DRAIN,
            "timeout": 0,
            "control_socket_disable": True,
            "loglevel": "warning",
        }
        for name, value in settings.items():
            self.cfg.set(name, value)
        # The worker's collector would otherwise touch, and so copy, all that it inherits.
        gc.freeze()

    def load(self) -> object:
        # Imported in the worker, or the master would hold a second copy of it all.
        from webhook.commands.application import Application

        return Application(self._options)
