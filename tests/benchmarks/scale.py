"""One replica in Kubernetes' largest cluster, and each hook and page at three sizes."""

import json
import random
import re
import statistics
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests import builders
from tests.benchmarks import creates, generated, inputs
from tests.benchmarks.load import (
    Caller,
    cpu_seconds,
    flood,
    middle,
    on_core,
    peak_mebibytes,
    percentile,
    worker_of,
)
from tests.benchmarks.reviews import QUIET
from tests.cluster.harness import Cluster, concurrently, wait_for
from webhook.cluster.lists import PAGE_SIZE
from webhook.commands.sandbox.client import Client
from webhook.commands.sandbox.processes import LOOPBACK, Process, free_port

LARGEST = 150_000
# Pods, and how many each of policies and quotas.
SIZES = {"ten of each": (150, 10), "a tenth": (LARGEST // 10, 100), "largest": (LARGEST, 1000)}


def rules(count):
    """A policy and a quota for the whole cluster, and one of each for every team."""
    yield inputs.policy("everyone", None)
    yield inputs.three_tiers("everyone", None)
    for index in range(count - 1):
        select = {"team": f"team-{index}"}
        yield inputs.policy(f"team-{index}", select)
        yield inputs.three_tiers(f"team-{index}", select)


@contextmanager
def cluster_of(pods, rule_count, seed):
    with Cluster(**QUIET) as cluster:
        plane, port = cluster.plane, free_port()
        namespaces = [
            generated.namespace_name(i) for i in range(pods // generated.PODS_A_NAMESPACE)
        ]
        cluster.given(*builders.classes())
        concurrently(lambda each: cluster.api.create(each).check(), rules(rule_count), 4)
        root = Path(__file__).parents[2]
        command = ["env", f"PYTHONPATH={root}", sys.executable, "-m", generated.__name__]
        command += [plane.url, plane.ca_file, *plane.write_serving_pair("generated")]
        with on_core(-1):
            front = Process([*command, *map(str, (port, pods, seed))], cluster.folder / "front.log")
        try:
            control = Client(f"https://{LOOPBACK}:{port}", plane.ca_file)
            front.wait_until(lambda: control.answers("/up"), "the generated cluster")
            kubeconfig = cluster.folder / "generated.kubeconfig"
            kubeconfig.write_text(cluster.kubeconfig.read_text().replace(plane.url, control.url))
            started = time.perf_counter()
            with on_core(0):
                replica = cluster.start_replica(f"--kubeconfig={kubeconfig}")
            ready = time.perf_counter() - started
            wait_for(lambda: all_ready(cluster), timeout=120)
            yield SimpleNamespace(
                cluster=cluster,
                replica=replica,
                control=control,
                namespaces=namespaces,
                ready=ready,
            )
        finally:
            front.kill()


def all_ready(cluster):
    time.sleep(1)
    kinds = ("PriorityPolicy", "PriorityQuota")
    return all("status" in each for kind in kinds for each in cluster.api.list(kind))


def run(report, seed):
    with cluster_of(*SIZES["a tenth"], seed) as at, on_core(-1):
        _features(report, "a tenth", at, seed)
    with cluster_of(*SIZES["largest"], seed) as large:
        with on_core(-1):
            _disturbed(report, large, inputs.reviews(seed, large.namespaces[:100]))
            _features(report, "largest", large, seed)
        with cluster_of(*SIZES["ten of each"], seed) as small, on_core(-1):
            _features(report, "ten of each", small, seed)
            loads = [
                (f"{at.replica.url}/validate", inputs.reviews(seed, at.namespaces, 5000))
                for at in (large, small)
            ]
            # In turns, so that a drift in the machine's speed touches both alike.
            rounds = [[flood(*each) for each in loads] for _ in range(9)]
    largest, smallest = (1e6 / middle(runs).per_second for runs in zip(*rounds[4:], strict=True))
    report.beside(
        "A review at the largest size", largest, "ten of each", smallest, "µs", at_most=1.5
    )


def _disturbed(report, at, bodies):
    caller = Caller(at.replica.url, at.cluster.plane.ca_file)
    report.figure("Ready with 150,000 generated pods after", at.ready, "s", 30)
    report.figure("Its memory", peak_mebibytes(at.replica), "MiB", 250)

    for body in bodies:
        caller.timed("/validate", body)

    def during(work):
        thread = threading.Thread(target=work)
        thread.start()
        samples = caller.paced("/validate", bodies, lambda: not thread.is_alive())
        return percentile(samples, 0.99)

    def lists():
        time.sleep(0.5)
        return at.replica.log.read_text().count("listed /api/v1/pods")

    def relist():
        at.control.request("GET", "/expire")
        wait_for(lists, 2, timeout=120)

    report.figure("p99 of reviews during a relist", during(relist), "ms", 20)
    report.figure("Its peak memory, the relist included", peak_mebibytes(at.replica), "MiB", 250)
    churn = during(lambda: at.control.request("GET", "/churn?rate=1000&seconds=15"))
    report.figure("p99 of reviews under 1,000 pod events a second", churn, "ms", 20)


def _features(report, size, at, seed):
    dice, pods = random.Random(seed + 1), SIZES[size][0]
    fresh = [inputs.pod(dice, dice.choice(at.namespaces)) for _ in range(200)]
    unnamed = json.loads(json.dumps(fresh))
    for each in unnamed:
        each["spec"] |= {"priorityClassName": "", "priority": 0}
    huge = json.loads(json.dumps(fresh))
    for each in huge:
        each["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "2G"}}
    evictions = []
    for index in dice.choices(range(pods), k=200):
        namespace = generated.namespace_name(index // generated.PODS_A_NAMESPACE)
        asked = builders.manifest("policy/v1", "Eviction", generated.pod_name(index))
        asked["metadata"]["namespace"] = namespace
        evictions.append(inputs.review(asked, user="descheduler", subresource="eviction"))
    hooks = Caller(at.replica.url, at.cluster.plane.ca_file)
    for name, path, bodies, expected in [
        ("admission", "/validate", map(inputs.review, fresh), b'"allowed":true'),
        ("mutation", "/mutate", map(inputs.review, unnamed), b'"patch"'),
        ("refusal", "/validate", map(inputs.review, huge), b"exceeded quota"),
        ("eviction", "/validate", evictions, b'"allowed"'),
    ]:
        bodies = list(bodies)
        results = [hooks.timed(path, body) for body in bodies * 2][len(bodies) :]
        assert all(expected in text for _, _, text in results), results[0]
        report.figure(f"One {name}, {size}", statistics.median(x[0] for x in results), "ms")
    for path in ("/", "/metrics"):
        results = [Caller(at.replica.ops.url).timed(path) for _ in range(5)]
        assert {status for _, status, _ in results} == {200}
        report.figure(f"GET {path}, {size}", statistics.median(x[0] for x in results), "ms")


def real(report, seed):
    """The same start against pods that the real API server stores. They are all Pending."""
    with Cluster(**QUIET) as cluster:
        cluster.given(*builders.classes())
        namespace = cluster.new_namespace()
        concurrently(lambda i: cluster.api.create(inputs.node(i)).check(), range(5000), 4)
        url, token = cluster.plane.url + creates.path(namespace), creates.token_of(cluster)
        stored = 0
        while stored < LARGEST:
            run = flood(url, creates.pods(seed, 3000), seconds=10, expect="Pod", token=token)
            stored += round(10 * run.per_second)
        cluster.api.create(inputs.three_tiers("tiers", None)).check()
        plane = {name: [each.pid] for name, each in cluster.plane.processes.items()}
        before = {name: cpu_seconds(pids) for name, pids in plane.items()}
        started = time.perf_counter()
        replica = cluster.start_replica(wait=False)
        wait_for(lambda: replica.ops.answers("/readyz"), timeout=600)
        took = time.perf_counter() - started
        report.figure(f"Ready with {stored:,} pods in the real API server after", took, "s", 30)
        for name, pids in (plane | {"Tierguard": [worker_of(replica)]}).items():
            report.figure(f"  CPU in {name}", cpu_seconds(pids) - before.get(name, 0), "s")
        report.figure("Its memory there", peak_mebibytes(replica), "MiB", 250)
        replica.kill()
        report.figure("  Only downloading those pages", _download(cluster), "s")


def _download(cluster):
    """The seconds that the control plane takes to send all pods, to a client that reads none."""
    caller = Caller(cluster.plane.url, cluster.plane.ca_file, creates.token_of(cluster))
    total, position = 0, ""
    while True:
        took, status, text = caller.timed(f"/api/v1/pods?limit={PAGE_SIZE}&continue={position}")
        assert status == 200, text
        total += took / 1000
        if not (found := re.search(rb'"continue":"([^"]+)"', text[:2000])):
            return total
        position = found[1].decode()
