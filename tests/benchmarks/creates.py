"""Creates through the real API server, beside the in-tree ResourceQuota plugin."""

import json
import random
import statistics
import time
from collections import Counter

from tests import builders
from tests.benchmarks import inputs
from tests.benchmarks.load import Caller, cpu_seconds, flood, percentile, worker_of
from tests.cluster.harness import Cluster, concurrently, wait_for
from webhook.commands.sandbox.registration import wait_for_configurations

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
        bodies = pods(seed, 2100)
        for start in range(0, len(bodies), 20):
            for namespace in namespaces:
                for body in bodies[start : start + 20]:
                    took, status, text = caller.timed(path(namespace), body)
                    assert status == 201, text
                    samples[namespace].append(took)
    plain, theirs, ours = (statistics.median(each[100:]) for each in samples.values())
    report.figure("A lone create with no quota", plain, "ms")
    added = ours - plain, "in-tree quota", theirs - plain
    report.beside("Latency added to a lone create", *added, "ms", at_most=0.7)


def validating_only(cluster):
    """The least that any webhook with a quota can ask of the API server: one call, and a watch."""
    namespace = guarded(cluster)
    cluster.api.delete("MutatingWebhookConfiguration/tierguard").check()
    target = "ValidatingWebhookConfiguration/tierguard"
    entry = cluster.api.get(target)["webhooks"][0] | {"matchConditions": []}
    cluster.api.patch(target, {"webhooks": [entry]}).check()
    wait_for_configurations(cluster.api)
    return namespace


def _contended(seed, replicas, prepare, seconds=5):
    """Creates a second, and the milliseconds of CPU for each in the API server and in us."""
    with Cluster(replicas=replicas, **OPTIONS) as cluster:
        url = cluster.plane.url + path(prepare(cluster))
        load = {"expect": '"kind":"Pod"', "token": token_of(cluster)}
        groups = (
            [cluster.plane.processes["kube-apiserver"].pid],
            [*map(worker_of, cluster.replicas)],
        )
        flood(url, pods(seed), seconds=1, **load)
        before = [cpu_seconds(each) for each in groups]
        rate = flood(url, pods(seed), seconds=seconds, **load).per_second
        spent = [cpu_seconds(each) - start for each, start in zip(groups, before, strict=True)]
        return rate, *(1000 * each / (rate * seconds) for each in spent)


def throughput(report, seed):
    setups = {
        "in-tree quota": (0, in_tree),
        "1 replica": (1, guarded),
        "2 replicas": (2, guarded),
        "3 replicas": (3, guarded),
        "one plain validating entry": (1, validating_only),
    }
    rounds = [[_contended(seed, *each) for each in setups.values()] for _ in range(ROUNDS)]
    for index, name in enumerate(setups):
        rate, server, ours = map(statistics.median, zip(*(x[index] for x in rounds), strict=True))
        if index == 0:
            theirs = rate
        else:
            target = 0.8 if index == 1 else None
            report.beside(f"Creates a second, {name}", rate, "in-tree quota", theirs, "", target)
            report.figure("  CPU for a create in Tierguard", ours, "ms")
        report.figure(f"  CPU for a create in the API server, {name}", server, "ms")


def near_the_limit(report, seed, limit=1000, clients=32):
    bodies, early, slow, freed, writes = pods(seed, limit), [], [], [], Counter()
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
            early += [took for index, took, _, _ in results if 0.1 <= index / limit < 0.5]
            for result in ("stored", "conflict"):
                writes[result] += cluster.metric("tierguard_ledger_writes_total", result=result)
            freed += [_until_usable(cluster, callers[0], where, row[3]) for row in results[:20]]
    report.figure("p99 of creates in a quota's last tenth", percentile(slow, 0.99), "ms", 250)
    report.figure("  The same far from the limit", percentile(early, 0.99), "ms")
    for result, count in writes.items():
        report.figure(f"  Ledger writes to fill the quota, {result}", count / ROUNDS, "")
    report.figure("A deleted pod's room is used again after at most", max(freed), "ms", 1000)


def _until_usable(cluster, caller, where, text):
    stored = json.loads(text)
    cluster.api.delete(stored).check()
    started = time.perf_counter()
    body = inputs.compact(inputs.to_create(stored))
    wait_for(lambda: caller.timed(where, body)[1], 201)
    return (time.perf_counter() - started) * 1000
