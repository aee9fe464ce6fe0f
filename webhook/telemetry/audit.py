"""The audit log: one JSON line for each decision. docs/audit-log.md describes the format."""

import logging
import os
import threading
import time
from collections import deque
from typing import Any, Final

import msgspec
from msgspec import Struct

from webhook.model.requests import Finding
from webhook.model.shapes import Shape

FORMAT: Final = 1
FLUSH_EVERY: Final = 0.02
RETRY_EVERY: Final = 1.0
MAX_BUFFERED_BYTES: Final = 32 * 1024 * 1024

log = logging.getLogger(__name__)


class QueueAction(Struct, gc=False, omit_defaults=True):
    """What the queue of this name did with a pod."""

    name: str
    action: str
    flavor: str = ""
    message: str = ""
    preemptor: str = ""


class Decision(Struct, gc=False, rename="camel", omit_defaults=True):
    v: int
    time: str
    uid: str
    user: str
    operation: str
    # With its subresource, if any: `pods/resize`.
    resource: str
    namespace: str
    name: str
    dry_run: bool
    decision: str
    findings: list[Finding]
    priority_class_name: str | None = None
    priority: int | None = None
    old_spec: Any = None
    new_spec: Any = None
    queue: QueueAction | None = None
    # The rest is what a replay needs, for a pod that is created or whose shape changes.
    pod_uid: str = ""
    shape: Shape | None = None
    # Empty for a tenant.
    creator: str = ""
    class_named: bool = False
    # Of requests and limits for cpu and memory, those that some containers set and others do not.
    partly_set: tuple[str, ...] = ()
    # For a pod that is refused, since its controller will try again under another name.
    owner_uid: str = ""


class Gap(Struct):
    """Stands where records were dropped, so that a reader of the log alone can tell."""

    v: int
    time: str
    dropped: int


class Clock:
    """RFC 3339 times to the millisecond, formatting each second only once."""

    _second = 0
    _prefix = ""

    def now(self) -> str:
        second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
        if second != self._second:
            self._second = second
            self._prefix = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        return f"{self._prefix}.{millisecond:03}Z"


class AuditLog:
    """`write` never blocks. A thread writes. Past a bound, records are dropped and counted."""

    def __init__(self, destination: str, max_buffered: int = MAX_BUFFERED_BYTES) -> None:
        self.now = Clock().now
        self.written = 0
        self.dropped = 0
        self.write_errors = 0
        self._destination = destination
        self._max_buffered = max_buffered
        self._encode = msgspec.json.Encoder().encode
        self._lines: deque[bytes] = deque()
        # Each has one writer, so neither needs a lock: the event loop, and the thread.
        self._accepted = self._flushed = 0
        self._unreported = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="audit", daemon=True)
        self._thread.start()

    @property
    def buffered(self) -> int:
        """Bytes that have yet to reach the destination."""
        return self._accepted - self._flushed

    def write(self, record: Struct) -> None:
        line = self._encode(record)
        if self._accepted - self._flushed + len(line) > self._max_buffered:
            self.dropped += 1
            self._unreported += 1
            return
        if self._unreported:
            self._report_gap()
        self._accepted += len(line) + 1
        self._lines.append(line)

    def close(self, timeout: float = 2) -> None:
        if self._unreported:
            self._report_gap()
        self._closing.set()
        self._thread.join(timeout)
        if self.buffered:
            log.error("%d bytes of audit records could not be written", self.buffered)

    def _report_gap(self) -> None:
        line = self._encode(Gap(FORMAT, self.now(), self._unreported))
        self._unreported = 0
        self._accepted += len(line) + 1
        self._lines.append(line)

    def _run(self) -> None:
        while not self._closing.wait(FLUSH_EVERY):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        rest = memoryview(b"\n".join([*lines, b""]))
        failing = False
        while rest:
            try:
                count = self._append(rest)
            except OSError as error:
                self.write_errors += 1
                if not failing:
                    log.error("cannot write the audit log, and will keep trying: %s", error)
                failing = True
                time.sleep(RETRY_EVERY)
            else:
                self._flushed += count
                rest = rest[count:]
        self.written += len(lines)

    def _append(self, data: memoryview) -> int:
        if self._destination == "-":
            return os.write(1, data)
        # Opened for each batch, so that a rotated file is followed.
        with open(self._destination, "ab", buffering=0, opener=_private) as file:
            return file.write(data)


def check_destination(path: str) -> None:
    """Raises OSError. A pipe or a device is left alone, since opening one can block."""
    if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
        open(path, "ab", opener=_private).close()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o640)
