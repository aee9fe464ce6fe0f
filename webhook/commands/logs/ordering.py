"""Puts any number of records in order of time, in bounded memory."""

import heapq
import marshal
import tempfile
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import IO, Final

from webhook.commands.terminal.text import Failure

# A record's time and its text.
Line = tuple[float, str]

RUN_CHARACTERS: Final = 32 * 2**20
BLOCK_LINES: Final = 256
_time: Final = itemgetter(0)


def in_order(lines: Iterable[Line]) -> Iterator[Line]:
    """Reads all before it gives the first. Equal times keep their order, and no decision repeats.

    `kubectl logs` prints one replica after another, so not even a single file is in order.
    """
    try:
        with tempfile.TemporaryFile() as spool:
            runs = []
            run: list[Line] = []
            size = 0
            for line in lines:
                run.append(line)
                if (size := size + len(line[1])) > RUN_CHARACTERS:
                    runs.append(_read_back(spool, _write(spool, run)))
                    run, size = [], 0
            run.sort(key=_time)
            yield from _distinct(heapq.merge(*runs, run, key=_time))
    except OSError as error:
        raise Failure(f"cannot sort the records in the folder that TMPDIR names: {error}") from None


def _write(spool: IO[bytes], run: list[Line]) -> list[tuple[int, int]]:
    run.sort(key=_time)
    return [
        (spool.tell(), spool.write(marshal.dumps(run[start : start + BLOCK_LINES])))
        for start in range(0, len(run), BLOCK_LINES)
    ]


def _read_back(spool: IO[bytes], blocks: list[tuple[int, int]]) -> Iterator[Line]:
    for offset, size in blocks:
        spool.seek(offset)
        yield from marshal.loads(spool.read(size))


def _distinct(lines: Iterable[Line]) -> Iterator[Line]:
    """Two copies of a log that were taken at different times overlap.

    Events stay: applying a run of them twice does no harm, and one may rightly come twice.
    """
    now = None
    seen: set[str] = set()
    for line in lines:
        time, text = line[0], line[1].rstrip()
        if time != now:
            now, seen = time, {text}
        elif text in seen and not text.startswith('{"event"'):
            continue
        else:
            seen.add(text)
        yield line
