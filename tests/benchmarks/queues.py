"""PodQueue: the planner alone, and releases through the real API server."""

import random
import statistics
import time

from msgspec.structs import replace

from tests.builders import flavor, pod
from tests.cluster.harness import BARE, Cluster, concurrently
from tests.cluster.queueing import team as cluster_team
from tests.pure.queue_world import START, decoded, team
from webhook.decisions.queueing import snapshot
from webhook.decisions.queueing.planner import plan
from webhook.decisions.view import View
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE
from webhook.model.shapes import known_pod

QUEUES = 30


def crowded(pending, seed):
    """One cohort whose `standard` is full, half of its queues borrowing, with some `spot` free.

    A third as many pods run as wait. Sizes and priorities are random, so pods fit, reclaim,
    preempt and go on waiting.
    """
    chance, view, each = random.Random(seed), View(), pending // QUEUES
    running = each // 3

    def made(gated):
        fields = {"gates": [QUEUE_GATE]} if gated else {"labels": {FLAVOR_LABEL: "standard"}}
        size = {"cpu": chance.randint(1, 4) if gated else 2, "memory": f"{chance.randint(1, 64)}Mi"}
        return known_pod(decoded(pod(priority=chance.randint(0, 4), **size, **fields)))

    kinds = {gated: [made(gated) for _ in range(1000)] for gated in (True, False)}
    for index in range(QUEUES):
        name = f"team-{index}"
        flavors = [
            flavor(kind, nominalQuota={"cpu": cpu, "memory": "1Ti"})
            for kind, cpu in (("standard", 2 * running), ("spot", running))
        ]
        rules = {"cohort": "all", "within": "LowerPriority", "reclaim": "Any"}
        view.put(decoded(team(name, *flavors, **rules)))
        for number in range(each + running + (running // 2) * (-1) ** index):
            identity = {"namespace": name, "name": str(number), "uid": f"{name}/{number}"}
            view.put_pod(replace(chance.choice(kinds[number < each]), **identity, created=number))
    return view


def planning(pending, seed):
    """The seconds for the snapshot and the plan, and for the longest step of them."""
    view = crowded(pending, seed)

    def cycle():
        yield from plan((yield from snapshot.take(view, view.queues, START)))

    started = last = time.perf_counter()
    longest = 0
    for _ in cycle():
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    return last - started, longest


def releases(cluster):
    """The name of each pod as the watch shows it released, from now on."""
    since = cluster.api.request("GET", cluster.api.path("Pod") + "?limit=1").check()["metadata"]
    query = {"labelSelector": FLAVOR_LABEL, "resourceVersion": since["resourceVersion"]}
    events = cluster.api.watch("Pod", timeoutSeconds="300", **query)
    return (each["object"]["metadata"]["name"] for each in events if each["type"] == "ADDED")


def median_wait(cluster, pods):
    """From the start of a create to the release, in seconds."""
    cluster.given(cluster_team("bench", cluster.api, flavor(cpu=pods)))
    released, waits = releases(cluster), []
    for _ in range(pods):
        started = time.perf_counter()
        cluster.api.create(pod(cpu=1)).check()
        next(released)
        waits.append(time.perf_counter() - started)
    return statistics.median(waits)


def release_rate(cluster, pods):
    """Pods a second, from raising the quota of a full queue until the last one is released."""
    concurrently(lambda _: cluster.api.create(pod(cpu=1)).check(), range(pods), threads=8)
    released, started = releases(cluster), time.perf_counter()
    cluster.api.apply(cluster_team("bench", cluster.api, flavor(cpu="1M"))).check()
    for _ in range(pods):
        next(released)
    return pods / (time.perf_counter() - started)


def run(report, seed, pending=15_000, released=2000):
    small, _ = planning(pending, seed)
    large, longest = planning(10 * pending, seed)
    report.figure(f"Planning {pending:,} pending pods over {QUEUES} queues", small, "s", 2)
    report.beside("Planning ten times as many", large, "those", small, "s", at_most=15)
    report.figure("The longest step of that", 1000 * longest, "ms")
    with Cluster(**BARE | {"disabled_plugins": ()}) as cluster:
        cluster.begin_test()
        wait = median_wait(cluster, released // 20)
        report.figure("From create to release in an idle queue", 1000 * wait, "ms", 100)
        report.figure("Releases a second", release_rate(cluster, released), "", at_least=200)
