"""Several replicas behind one address, as a Service puts them."""

import socket
import threading
from contextlib import suppress

from webhook.commands.sandbox.processes import LOOPBACK


class Balancer:
    """Hands TCP connections to its backends in turn. A backend is anything with a `port`."""

    def __init__(self, *backends):
        self._listener = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"https://{LOOPBACK}:{self.port}"
        self._lock = threading.Lock()
        self._backends = list(backends)
        self._only = None
        self._turn = 0
        self._connections = set()
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def add(self, backend):
        with self._lock:
            self._backends.append(backend)

    def remove(self, backend):
        """Open connections stay, as they do when an endpoint leaves a Service."""
        with self._lock:
            self._backends.remove(backend)

    def direct(self, backend):
        """Sends all new connections to `backend` (None: to all again) and drops the open ones."""
        with self._lock:
            self._only = backend
        self.drop()

    def drop(self):
        """Ends every open connection. Returns once the callers have closed their ends too."""
        with self._lock:
            connections = list(self._connections)
        for caller, _ in connections:
            with suppress(OSError):
                caller.shutdown(socket.SHUT_WR)
        # The API server never resends a review, so it must see the end before its next one.
        for caller, hung_up in connections:
            if not hung_up.wait(1):
                with suppress(OSError):
                    caller.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._closed = True
        socket.create_connection((LOOPBACK, self.port)).close()
        self._acceptor.join()
        self._listener.close()
        self.drop()

    def _accept(self):
        while True:
            caller, _ = self._listener.accept()
            if self._closed:
                return caller.close()
            connection = (caller, threading.Event())
            with self._lock:
                backends = [self._only] if self._only else self._backends
                first = self._turn % max(len(backends), 1)
                self._turn += 1
                order = backends[first:] + backends[:first]
                self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection, order), daemon=True).start()

    def _serve(self, connection, backends):
        caller, hung_up = connection
        with caller:
            if upstream := connect(backends):
                with upstream:
                    replies = threading.Thread(target=relay, args=(upstream, caller), daemon=True)
                    replies.start()
                    relay(caller, upstream)
                    hung_up.set()
                    replies.join()
        hung_up.set()
        with self._lock:
            self._connections.remove(connection)


def connect(backends):
    for backend in backends:
        with suppress(OSError):
            return socket.create_connection((LOOPBACK, backend.port))
    return None


def relay(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
