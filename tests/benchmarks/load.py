"""Ways to put load on a server, and to look at its process."""

import http.client
import itertools
import os
import re
import ssl
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.benchmarks.inputs import SERIAL
from webhook.commands.sandbox import programs

ALLOWED = '"allowed":true'
_runs = itertools.count(1)


@dataclass
class Throughput:
    per_second: float
    median_ms: float
    p99_ms: float


@contextmanager
def on_core(index):
    """Processes started inside it stay on that one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {sorted(cores)[index]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def flood(url, bodies, *, seconds=3, connections=32, expect=ALLOWED, token=None):
    """Fails unless every reply holds `expect`."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(bodies))
        file.flush()
        command = [programs.find("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "-T10s"]
        command += ["-s", Path(__file__).with_name("load.lua")]
        for name, value in _headers(token).items():
            command += ["-H", f"{name}: {value}"]
        command += [url, "--", file.name, expect, str(next(_runs) * 10**8)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.search(r"RESULT (\d+) (\d+) (\d+) (\d+) (\d+) (.*)", output)
    count, microseconds, median, p99, wrong = map(int, found.groups()[:5])
    assert count and not wrong, f"{wrong} of {count} replies from {url} were wrong: {found[6]}"
    return Throughput(count / microseconds * 1e6, median / 1000, p99 / 1000)


def middle(runs):
    """The median of each figure."""
    return Throughput(*map(statistics.median, zip(*(vars(x).values() for x in runs), strict=True)))


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]


def _headers(token):
    return {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {token}"} if token else {}
    )


class Caller:
    """One connection that is kept open, with little enough overhead to time single requests."""

    def __init__(self, url, ca_file=None, token=None):
        address = urlsplit(url).netloc
        if ca_file:
            context = ssl.create_default_context(cafile=ca_file)
            self._connection = http.client.HTTPSConnection(address, context=context, timeout=60)
        else:
            self._connection = http.client.HTTPConnection(address, timeout=60)
        self._connection.connect()
        self._headers = _headers(token)
        self._serial = itertools.count(next(_runs) * 10**8)

    def timed(self, path, body=None):
        """The milliseconds that it took, the status, and the reply."""
        data = body and body.replace(SERIAL, f"{next(self._serial):012}").encode()
        started = time.perf_counter()
        self._connection.request("POST" if body else "GET", path, data, self._headers)
        response = self._connection.getresponse()
        text = response.read()
        return (time.perf_counter() - started) * 1000, response.status, text

    def paced(self, path, bodies, until, per_second=200):
        """Each is timed from when it was due, so a stall counts against every review it delays."""
        samples, due = [], time.perf_counter()
        for body in itertools.cycle(bodies):
            if until():
                return samples
            due += 1 / per_second
            time.sleep(max(0, due - time.perf_counter()))
            _, _, text = self.timed(path, body)
            assert ALLOWED.encode() in text, text
            samples.append((time.perf_counter() - due) * 1000)
        return samples


def worker_of(replica):
    return int(Path(f"/proc/{replica.pid}/task/{replica.pid}/children").read_text().split()[0])


def cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def _kibibytes(pid, file, field):
    return int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1])


def peak_mebibytes(replica):
    """The worker's highest resident size, plus what gunicorn's master does not share with it."""
    master = sum(
        _kibibytes(replica.pid, "smaps_rollup", f"Private_{x}") for x in ("Clean", "Dirty")
    )
    return (_kibibytes(worker_of(replica), "status", "VmHWM") + master) / 1024
