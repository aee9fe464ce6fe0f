"""Reads log files as they come: gzipped, from `kubectl logs`, torn, and in any order."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, Final

from webhook.commands.logs.records import TIMES, Record, decode
from webhook.commands.terminal.text import Failure, counted, progress, warn
from webhook.telemetry.audit import FORMAT

MAX_LINE: Final = 16 * 2**20
MAX_REPORTED: Final = 10
# What `kubectl logs --prefix --timestamps` and a node's own log files put before a line.
_PREFIX: Final = re.compile(r"\s*(\[[^]]*\] )?([0-9]{4}-[-+0-9T:.Z]+ (std(out|err) F )?)?(?=\{)")


class Logs:
    """Iterates over each record, with its time and its text. What is damaged is reported."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = list(dict.fromkeys(paths))
        self.records = 0
        self.damaged = 0
        # Lines that are no records, such as the server's own messages.
        self.foreign = 0
        # Records that a replica could not write.
        self.dropped = 0

    def __iter__(self) -> Iterator[tuple[float, Record, str]]:
        for path in self._paths:
            file = "<stdin>" if path == "-" else path
            try:
                with ExitStack() as stack:
                    yield from self._read(file, _open(path, stack))
            except (EOFError, zlib.error, gzip.BadGzipFile):
                self._damage(file, "the compressed data is cut short or damaged")
            except UnicodeError as error:
                raise Failure(f"{file}: not text: {error}") from None
            except OSError as error:
                raise Failure(f"{file}: {error.strerror}") from None
        progress()
        if self.damaged > MAX_REPORTED:
            warn(f"{counted(self.damaged - MAX_REPORTED, 'more damaged line')} skipped")
        if not self.records and (self.foreign or self.damaged):
            raise Failure("found no audit record; is this what `serve --audit-log` wrote?")
        if self.dropped:
            warn(f"a replica dropped {counted(self.dropped, 'record')} that it could not write")

    def _read(self, file: str, text: IO[str]) -> Iterator[tuple[float, Record, str]]:
        earliest, latest = TIMES
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                raise Failure(f"{file}:{number}: a line is longer than {MAX_LINE // 2**20} MiB")
            if line[0] != "{":
                if not (prefix := _PREFIX.match(line)):
                    self.foreign += not line.isspace()
                    continue
                line = line[prefix.end() :]
            try:
                record = decode(line)
            except (ValueError, RecursionError) as error:
                self._unreadable(f"{file}:{number}", line, error)
                continue
            if record.v != FORMAT:
                raise Failure(f"{file}:{number}: format {record.v} needs another tierguard")
            if not earliest <= (time := record.time.timestamp()) < latest:
                self._damage(f"{file}:{number}", "skipped a record whose time is out of range")
                continue
            self.records += 1
            self.dropped += record.dropped
            if not self.records % 50_000:
                progress(f"read {self.records:,} records")
            yield time, record, line

    def _unreadable(self, where: str, line: str, error: Exception) -> None:
        if str(error) == "Object missing required field `v`":
            self.foreign += 1
        elif not line.endswith("\n"):
            self._damage(where, "skipped the last line, which is torn")
        else:
            self._damage(where, f"skipped a damaged line: {error}")

    def _damage(self, where: str, message: str) -> None:
        self.damaged += 1
        if self.damaged <= MAX_REPORTED:
            progress()
            warn(f"{where}: {message}")


def _open(path: str, stack: ExitStack) -> IO[str]:
    raw: Any = sys.stdin.buffer if path == "-" else stack.enter_context(io.FileIO(path))
    stream: Any = io.BufferedReader(raw)
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace")
