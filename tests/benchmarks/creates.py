"""Creates through the real API server, beside the in-tree ResourceQuota plugin."""

import json
import random
import statistics
import time

from tests import builders
from tests.benchmarks import inputs
from tests.benchmarks.load import Caller, flood, middle, percentile
from tests.cluster.harness import Cluster, concurrently, wait_for

# The controller manager stays: in-tree quota needs it.
OPTIONS = {"scheduler": False, "kubelet": False, "durable": True}
ROOMY = {"requests.cpu": "1G", "requests.memory": "1Ei"}
# Our registration leaves these out, so their pods meet no hook of ours.
UNGUARDED, IN_TREE = "kube-system", "cert-manager"
ROUNDS = 3


def token_of(cluster):
    return json.loads(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]


def pods(seed, count=200):
    dice = random.Random(seed)
    return [inputs.compact(inputs.to_create(inputs.pod(dice, "", "batch"))) for _ in range(count)]


def path(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def guarded(cluster, hard=ROOMY):
    select = {"tenant": "true"}
    namespace = cluster.new_namespace(select)
    quota = builders.quota("headroom", builders.tier(hard=hard, up_to="batch"), select=select)
    cluster.given(*builders.classes(), inputs.policy("tenants", select), quota)
    return namespace


def in_tree(cluster):
    quota = builders.resource_quota("headroom", ROOMY, ["batch"], namespace=IN_TREE)
    cluster.given(*builders.classes(), builders.namespace(IN_TREE), quota)
    return IN_TREE


def latency(report, seed):
    with Cluster(**OPTIONS) as cluster:
        namespaces = [UNGUARDED, in_tree(cluster), guarded(cluster)]
        caller = Caller(cluster.plane.url, cluster.plane.ca_file, token_of(cluster))
        samples = {each: [] for each in namespaces}
        # In turns of 20, so that a drift in the machine's speed touches all three alike.
        bodies = pods(seed, 1100)
        for start in range(0, len(bodies), 20):
            for namespace in namespaces:
                for body in bodies[start : start + 20]:
                    took, status, text = caller.timed(path(namespace), body)
                    assert status == 201, text
                    samples[namespace].append(took)
    plain, theirs, ours = (statistics.median(each[100:]) for each in samples.values())
    report.figure("A lone create with no quota", plain, "ms")
    added = ours - plain, "in-tree quota", theirs - plain
    report.beside("Latency added to it", *added, "ms", at_most=0.7)


def throughput(report, seed):
    runs = {replicas: [] for replicas in range(4)}
    for _ in range(ROUNDS):
        for replicas, each in runs.items():
            with Cluster(replicas=replicas, **OPTIONS) as cluster:
                url = cluster.plane.url + path(guarded(cluster) if replicas else in_tree(cluster))
                load = {"expect": '"kind":"Pod"', "token": token_of(cluster)}
                flood(url, pods(seed), seconds=1, **load)
                each.append(flood(url, pods(seed), seconds=5, **load))
    theirs, *ours = (middle(each).per_second for each in runs.values())
    report.beside("Creates a second", ours[0], "in-tree quota", theirs, "", at_least=0.8)
    for replicas, figure in enumerate(ours[1:], 2):
        report.beside(f"The same with {replicas} replicas", figure, "in-tree quota", theirs, "")


def near_the_limit(report, seed, limit=1000, clients=32):
    bodies, slow, freed = pods(seed, limit), [], []
    for _ in range(ROUNDS):
        with Cluster(replicas=3, **OPTIONS) as cluster:
            where = path(guarded(cluster, {"pods": limit}))
            connect = cluster.plane.url, cluster.plane.ca_file, token_of(cluster)
            numbered = iter(list(enumerate(bodies)))

            def client(caller, numbered=numbered, where=where):
                return [(index, *caller.timed(where, body)) for index, body in numbered]

            callers = [Caller(*connect) for _ in range(clients)]
            results = [row for rows in concurrently(client, callers, clients) for row in rows]
            assert {status for _, _, status, _ in results} == {201}
            slow += [took for index, took, _, _ in results if index >= 0.9 * limit]
            freed += [_until_usable(cluster, callers[0], where, row[3]) for row in results[:20]]
    report.figure("p99 of creates in a quota's last tenth", percentile(slow, 0.99), "ms", 250)
    report.figure("A deleted pod's room is used again after at most", max(freed), "ms", 1000)


def _until_usable(cluster, caller, where, text):
    stored = json.loads(text)
    cluster.api.delete(stored).check()
    started = time.perf_counter()
    body = inputs.compact(inputs.to_create(stored))
    wait_for(lambda: caller.timed(where, body)[1], 201)
    return (time.perf_counter() - started) * 1000
