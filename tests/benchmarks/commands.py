"""`check`, `audit` and `replay`, each as a process of its own, on generated files."""

import gc
import heapq
import json
import random
import subprocess
import sys
import tempfile
import textwrap
import time
import timeit
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import yaml

from tests import builders
from tests.benchmarks import inputs
from tests.recorder import START, Recorder
from webhook.data import EXAMPLES
from webhook.decisions import admission
from webhook.model.pods import Pod
from webhook.model.requests import Caller
from webhook.model.shapes import KnownPod
from webhook.telemetry.audit import Decision
from webhook.telemetry.history import add_pod_facts

# Small, usual, and ten times usual. The targets are for the last.
PODS = (200, 2_000, 20_000)
RECORDS = (10_000, 100_000, 1_000_000)
NAMESPACES = [f"team-{index}" for index in range(200)]
WORKLOADS = 1000
REPLICAS = 2
SNAPSHOT_PODS = 150_000
# The peak that getrusage gives would be this process's, which a child inherits.
MEASURED = """
import sys, time
from webhook.commands.cli import main
try:
    main()
finally:
    peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
    print(time.process_time(), peak, file=sys.stderr)
"""


def rules(cpus):
    tiers = [
        builders.tier("low", {"requests.memory": "60%"}, up_to="batch", cpu=cpus),
        builders.tier("room", refuse_up_to="standard", cpu="85%"),
    ]
    return [
        *builders.classes(),
        inputs.policy("tenants", None),
        builders.quota("headroom", *tiers, capacity={"minimum": {"cpu": "90k", "memory": "1Pi"}}),
        builders.quota("share", builders.tier(pods=500), per="Namespace"),
    ]


def workloads(dice):
    return [inputs.pod(dice, dice.choice(NAMESPACES)) for _ in range(WORKLOADS)]


def write_dump(path, dice, count):
    """As `kubectl get pods -A -o json` prints it."""
    templates = []
    for each in map(inputs.running, workloads(dice)):
        del each["metadata"]["managedFields"]
        each["metadata"] |= {"name": f"pod-{inputs.SERIAL}", "resourceVersion": "7"}
        text = json.dumps({"apiVersion": "v1", "kind": "Pod"} | each, indent=4, sort_keys=True)
        templates.append(textwrap.indent(text, " " * 8))
    with path.open("w") as file:
        file.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for index in range(count):
            file.write(
                ",\n" * bool(index) + dice.choice(templates).replace(inputs.SERIAL, str(index))
            )
        file.write('\n    ],\n    "kind": "List"\n}\n')


def write_logs(paths, dice, count, stored):
    """Each replica decides some pods, and sees all come and go. About 20,000 run at a time.

    Unless the pods are `stored`, the logs are all decisions, which is the most work for a line.
    """
    log = Recorder(*builders.classes(), *map(builders.namespace, NAMESPACES))
    snapshot, templates = "".join(log.lines), []
    for each in workloads(dice):
        log.lines.clear()
        log.create(
            each | {"kind": "Pod", "metadata": each["metadata"] | {"name": "p", "uid": "@uid@"}}
        )
        created = log.now()
        log.delete("p")
        templates.append(
            [x.replace(created, "@time@").replace(log.now(), "@time@") for x in log.lines]
        )
    log.time = START
    files, ends, written = [path.open("w") for path in paths], [], 0
    for file in files:
        file.write(snapshot)

    def write(line, uid, replicas):
        line = line.replace("@uid@", uid).replace("@time@", log.now())
        for file in replicas:
            file.write(line)
        return len(replicas)

    while written < count:
        log.time += dice.expovariate(10 if stored else 500)
        uid, (decided, came, went) = inputs.uid(dice), dice.choice(templates)
        written += write(decided, uid, [dice.choice(files)])
        if stored:
            written += write(came, uid, files)
            heapq.heappush(ends, (log.time + dice.expovariate(1 / 2000), uid, went))
        while ends and ends[0][0] < log.time:
            _, uid, went = heapq.heappop(ends)
            written += write(went, uid, files)
    for file in files:
        file.close()


def measure(*arguments, runs=3):
    """Of the median run: seconds, seconds of processor time, and the most memory in MiB."""
    return sorted(_once(arguments) for _ in range(runs))[runs // 2]


def _once(arguments):
    started = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - started
    assert result.returncode in (0, 1) and "Traceback" not in result.stderr, result.stderr
    processor, kilobytes = result.stderr.split()[-2:]
    return seconds, float(processor), int(kilobytes) / 1024


def show(report, name, measured, seconds=None, memory=None):
    report.figure(f"{name}, time", measured[0], "s", seconds)
    report.figure(f"{name}, processor time", measured[1], "s")
    report.figure(f"{name}, memory", measured[2], "MiB", memory)


def run(report, seed):
    dice = random.Random(seed)
    recording(report, dice)
    small = [EXAMPLES / "priority-classes.yaml", EXAMPLES / "demo"]
    median = measure("check", *small, runs=9)
    report.figure("check of the demo's files, median", median[0] * 1000, "ms", 300)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (proposal := folder / "rules.yaml").write_text(yaml.safe_dump_all(rules(3000)))
        for count in PODS:
            write_dump(dump := folder / "pods.json", dice, count)
            title = f"check of {count:,} pods in {dump.stat().st_size / 2**20:.0f} MiB of JSON"
            show(report, title, measure("check", proposal, dump), 5 if count == PODS[-1] else None)
        logs = [folder / f"{index}.log" for index in range(REPLICAS)]
        for count, what in [*((each, "records") for each in RECORDS), (RECORDS[-1], "decisions")]:
            write_logs(logs, dice, count, what == "records")
            targets = (20, 300) if count == RECORDS[-1] else ()
            show(report, f"audit of {count:,} {what}", measure("audit", *logs), *targets)
            replayed = measure("replay", *logs, "--with", proposal)
            show(report, f"replay of {count:,} {what}", replayed, *targets)


def recording(report, dice):
    """What the server pays for a log that can be replayed."""
    log = Recorder(*builders.classes())
    pods = [msgspec.json.decode(json.dumps(each), type=Pod) for each in workloads(dice)]
    assessed = [(x, admission.assess(log.view, log.view.namespace(""), Caller(), x)) for x in pods]
    encode = msgspec.json.Encoder().encode

    def write(with_facts):
        for pod, assessment in assessed:
            line = Decision(1, "", "", "", "CREATE", "pods", "", "", False, "allow", [])
            if with_facts:
                add_pod_facts(line, pod, assessment)
            encode(line)

    bare, full = (min(timeit.repeat(partial(write, x), number=1, repeat=30)) for x in (False, True))
    report.figure("a pod's facts in its decision's line", (full - bare) / len(pods) * 1e6, "µs")

    shapes = [assessment.shape for _, assessment in assessed]
    for index in range(SNAPSHOT_PODS):
        # Half are in one namespace, and the rest in ten thousand.
        namespace = f"n{index % 2 * index % 20_000}"
        log.view.put_pod(KnownPod(namespace, str(index), f"{index:036}", 1, dice.choice(shapes)))
    gc.freeze()
    report.figure(
        f"longest step of a snapshot of {SNAPSHOT_PODS:,} pods", longest_step(log), "ms", 10
    )


def longest_step(log):
    steps, longest = log.history.snapshot(), 0
    with suppress(StopIteration):
        while True:
            started = time.thread_time()
            steps.send(None)
            longest = max(longest, time.thread_time() - started)
    return longest * 1000
