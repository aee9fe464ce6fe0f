"""How soon the scheduler, a replica or its peers act on a change."""

import time

from tests.builders import node, policy, priority_class, quota, tier
from tests.cluster.connections import Volume, served
from tests.cluster.contention import add_classes, bound, budgets, create, full_node, refusals
from tests.cluster.harness import BARE, Cluster, wait_for
from webhook.commands.certificates import make_leaf
from webhook.commands.sandbox.processes import LOOPBACK


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def steered(cluster, report):
    full_node(cluster, "guarded", "guarded")
    full_node(cluster, "plain", "plain")
    took = seconds(lambda: bound(cluster, create(cluster, "urgent", "urgent")))
    report.figure("An urgent pod is steered past a protected one and bound in", took, "s", 15)
    took = seconds(lambda: wait_for(lambda: budgets(cluster), [], timeout=120))
    report.figure("Our budget is gone after", took, "s", 60)


def blocked(cluster, report):
    guarded = full_node(cluster, "guarded", "guarded")
    urgent = create(cluster, "urgent", "urgent")
    refusals(cluster, guarded)
    others = [
        seconds(lambda n=n: bound(cluster, create(cluster, f"small-{n}", "plain", cpu=None)))
        for n in range(20)
    ]
    report.figure("With only protected victims, other pods bind within", max(others), "s", 1)
    calls = refusals(cluster, guarded, at_least=15)
    rate = (len(calls) - 1) / (calls[-1] - calls[0])
    report.figure("The scheduler's calls a second for a victim", rate, "", 2)
    took = seconds(lambda: (cluster.given(node("new", cpu=1)), bound(cluster, urgent)))
    report.figure("Once there is room, the urgent pod binds in", took, "s", 15)


def young(cluster, report):
    cluster.apply_ready(policy(select=cluster.here, minRuntime="10s"))
    full_node(cluster, "young", "plain")
    took = seconds(lambda: bound(cluster, create(cluster, "urgent", "urgent")))
    report.figure("A pod with a minRuntime of 10 s is displaced after", took, "s")


def renewal(cluster, report):
    pairs = [make_leaf(cluster.plane.authority, [LOOPBACK]) for _ in range(6)]
    (folder := cluster.folder / "volume").mkdir()
    volume = Volume(folder, pairs[0])
    replica = cluster.start_replica(*volume.flags)

    def renew(pair):
        volume.swap(pair)
        wait_for(lambda: served(cluster, replica), pair.certificate)

    took = max(seconds(lambda pair=pair: renew(pair)) for pair in pairs[1:])
    report.figure("A renewed certificate is served within", took, "s", 5)


def shutdown(cluster, report, limit=40):
    cluster.given(
        priority_class("batch", 100), quota("small", tier(pods=limit), select=cluster.here)
    )
    leaving = cluster.replicas[0]
    cluster.balancer.direct(leaving)
    for number in range(limit // 2):
        create(cluster, f"before-{number}", "batch", cpu=None)
    cluster.balancer.remove(leaving)
    cluster.balancer.direct(None)
    leaving.stop()
    took = seconds(
        lambda: [create(cluster, f"after-{n}", "batch", cpu=None) for n in range(limit // 2)]
    )
    report.figure("After a clean shutdown, the rest of a quota is filled in", took, "s", 5)


def run(report, seed):
    for scene in (steered, blocked, young):
        with Cluster() as cluster:
            cluster.begin_test()
            add_classes(cluster)
            scene(cluster, report)
    for scene, replicas in ((renewal, 0), (shutdown, 3)):
        with Cluster(replicas=replicas, **BARE) as cluster:
            cluster.begin_test()
            scene(cluster, report)
