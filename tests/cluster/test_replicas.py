"""The ledger's promise, with three replicas behind one address."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.builders import classes, manifest, pod, policy, quota, tier, workload
from tests.cluster.harness import cluster_fixture, concurrently, wait_for

# No scheduler: these tests are about admission, and it would only compete for the processor.
OPTIONS = {"replicas": 3, "scheduler": False, "kubelet": False}
trio = cluster_fixture(**OPTIONS)
own_trio = cluster_fixture("function", **OPTIONS)
RECORD = "ConfigMap/tierguard-ledger"


def room_for(cluster, pods):
    return cluster.given(*classes(), quota("headroom", tier(up_to="batch", pods=pods)))


def create(cluster, api=None):
    return (api or cluster.api).create(pod(None, "batch"))


def burst(cluster, count, threads=100):
    return concurrently(lambda _: create(cluster), range(count), threads)


def stored(cluster):
    return len(cluster.api.list("Pod"))


def fill(cluster, limit, within):
    """Creates pods until all the room is used, and then sees that no more gets in."""
    wait_for(lambda: burst(cluster, 10, 10) and stored(cluster) >= limit, timeout=within)
    assert not any(burst(cluster, 10, 10))
    assert stored(cluster) == limit


def own(cluster):
    return cluster.api.within("tierguard-system")


def leader(cluster):
    return own(cluster).get("Lease/tierguard-leader")["spec"].get("holderIdentity")


def is_leader(cluster, replica):
    return f"replica {leader(cluster)} is starting" in replica.log.read_text()


@contextmanager
def record_writes(cluster):
    """Gives a function that counts the writes since, from the API server's own metrics."""

    def total():
        lines = cluster.api.request("GET", "/metrics").text.splitlines()
        return sum(
            float(line.split()[-1])
            for line in lines
            if line.startswith("apiserver_request_total{")
            and 'resource="configmaps"' in line
            and 'verb="PUT"' in line
        )

    before = total()
    yield lambda: total() - before


@contextmanager
def load(cluster, threads=8):
    """Creates pods until the block ends. Gives the replies so far; None stands for no reply."""
    replies, done = [], threading.Event()

    def work():
        while not done.wait(0.02):
            try:
                replies.append(create(cluster))
            except Exception:
                replies.append(None)

    workers = [threading.Thread(target=work) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        yield replies
    finally:
        done.set()
        for worker in workers:
            worker.join()


def replace_replica(cluster, old):
    """As a rolling update does it: the new one is ready before the old one is told to stop."""
    cluster.balancer.add(cluster.start_replica())
    cluster.balancer.remove(old)
    assert old.stop() == 0


@pytest.mark.parametrize(("room", "admitted"), [(200, 200), (1000, 500)])
def test_a_burst_of_500_is_admitted_exactly_as_far_as_there_is_room(trio, room, admitted):
    room_for(trio, room)
    replies = burst(trio, 500, threads=500)
    assert Counter(each.status for each in replies) == +Counter(
        {201: admitted, 403: 500 - admitted}
    )
    assert all("exceeded quota: " in each.message for each in replies if not each)
    assert stored(trio) == admitted
    assert all(replica.audit_records() for replica in trio.replicas)


def test_the_last_unit_can_be_had_through_any_replica(trio):
    room_for(trio, 100)
    try:
        for replica in trio.replicas:
            trio.balancer.direct(replica)
            assert all(create(trio) for _ in range(33))
        for replica in trio.replicas * 2:
            trio.balancer.direct(replica)
            # The deletion may not have reached this replica yet.
            last = wait_for(lambda: create(trio), timeout=5).body
            assert "0 of 100 is free" in create(trio).message
            trio.api.delete(last, gracePeriodSeconds=0).check()
    finally:
        trio.balancer.direct(None)


def test_far_from_the_limit_most_pods_cause_no_write(trio):
    room_for(trio, 100_000)
    with record_writes(trio) as writes:
        assert all(burst(trio, 1000, threads=20))
        assert 3 <= writes() <= 50


@pytest.mark.soak
def test_idle_replicas_write_only_their_leases(trio):
    room_for(trio, 1000)
    assert all(burst(trio, 30))
    wait_for(lambda: '"entries":{}' in own(trio).get(RECORD)["data"]["record"])

    def versions():
        found = [*own(trio).list("ConfigMap"), *trio.api.list("PriorityQuota")]
        found += own(trio).list("Lease")
        return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in found}

    before, markers = versions(), trio.api.request("GET", "/metrics").text
    time.sleep(20)
    changed = {name for name, version in versions().items() if version != before[name]}
    assert changed == {each["metadata"]["name"] for each in own(trio).list("Lease")}

    def pod_creates(text):
        wanted = ("apiserver_request_total{", 'resource="pods"', 'verb="POST"')
        return [line for line in text.splitlines() if all(each in line for each in wanted)]

    assert pod_creates(trio.api.request("GET", "/metrics").text) == pod_creates(markers)


def test_a_replica_set_that_another_rule_keeps_denying_leaves_the_tier_to_others(trio):
    room_for(trio, 10)
    stuck = trio.new_namespace()
    # Validating hooks run side by side, so we admit each pod that this one then fails.
    hook = {
        "name": "other.example.com",
        "clientConfig": {"url": trio.api.url + "/no-hook-here"},
        "rules": [
            {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
            | {"resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stuck}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    version = "admissionregistration.k8s.io/v1"
    trio.given(manifest(version, "ValidatingWebhookConfiguration", "other", webhooks=[hook]))
    api = trio.api.within(stuck)
    wait_for(lambda: not api.create(pod(), dry_run=True))
    api.create(workload("ReplicaSet", "stuck", pod(None, "batch"), replicas=50)).check()
    refusal = wait_for(lambda: trio.audit(namespace=stuck, decision="deny"))[0]
    assert "earlier pods of the same owner" in refusal["findings"][0]["message"]
    assert len(trio.audit(namespace=stuck, decision="allow", dryRun=False)) <= 6
    assert all(create(trio) for _ in range(4))


@pytest.mark.parametrize("fault", ["deleted", "corrupted", "rolled back"])
def test_a_lost_record_is_rebuilt_without_overshoot(trio, fault):
    old = own(trio).get(RECORD)["data"]
    trio.given(*classes(), quota("headroom", tier(up_to="batch", pods=150), select=trio.here))
    with load(trio) as replies:
        wait_for(lambda: len(replies) > 30)
        if fault == "deleted":
            own(trio).delete(RECORD).check()
        else:
            data = old if fault == "rolled back" else {"record": '{"v":1,"entries":{}'}
            own(trio).patch(RECORD, {"data": data}).check()
        wait_for(lambda: stored(trio) >= 150)
    assert {each.status for each in replies} <= {201, 403}
    fill(trio, 150, within=5)


def test_pods_that_got_in_while_we_were_bypassed_are_counted_and_reported(trio):
    headroom = quota("headroom", tier(up_to="batch", pods=2), select=trio.here)
    tenants = policy(select=trio.here, maxPriority="batch")
    trio.given(*classes(), headroom, tenants)
    trio.unregister()
    try:
        assert all(burst(trio, 3)) and trio.api.create(pod(None, "prod"))
    finally:
        trio.register(trio.balancer.url)
    wait_for(lambda: trio.api.get(headroom)["status"]["tiers"][0]["used"], {"pods": "3"})
    assert "0 of 2 is free" in create(trio).message
    conditions = {each["type"]: each for each in trio.api.get(headroom)["status"]["conditions"]}
    assert conditions["WithinLimits"]["status"] == "False"
    assert 'tier "low" uses 3 of 2 pods' in conditions["WithinLimits"]["message"]
    wait_for(lambda: trio.api.get(tenants)["status"]["violatingPods"], 1)
    events = trio.api.within("default")
    wait_for(lambda: {"OverLimit", "PolicyViolated"} <= {x["reason"] for x in events.list("Event")})


def test_a_rolling_restart_under_load_fails_no_request_and_strands_no_room(own_trio):
    room_for(own_trio, 100_000)
    with load(own_trio, threads=4) as replies:
        for old in list(own_trio.replicas):
            replace_replica(own_trio, old)
    assert len(replies) > 50
    assert [each for each in replies if not each] == []
    limit = stored(own_trio) + 20
    room_for(own_trio, limit)
    fill(own_trio, limit, within=5)
    assert len(own(own_trio).list("Lease")) == 4


def test_a_clean_shutdown_hands_back_its_grants_and_the_leadership(own_trio):
    room_for(own_trio, 200)
    leaving = next(each for each in own_trio.replicas if is_leader(own_trio, each))
    own_trio.balancer.direct(leaving)
    assert all(burst(own_trio, 20, threads=4))
    # The API server's idle connections to it are still open.
    own_trio.balancer.remove(leaving)
    assert leaving.stop() == 0
    own_trio.balancer.direct(None)
    assert '"entries":{}' in own(own_trio).get(RECORD)["data"]["record"]
    assert all(burst(own_trio, 180))
    wait_for(lambda: any(is_leader(own_trio, x) for x in own_trio.replicas if x.running), timeout=5)


def test_a_replica_that_cannot_reach_the_ledger_refuses_only_what_needs_a_grant(trio):
    trio.given(*classes(), quota("headroom", tier(up_to="batch", pods=50), select=trio.here))
    role = own(trio).get("Role/tierguard")
    rules = [each for each in role["rules"] if "configmaps" not in each["resources"]]
    us = own(trio).as_user("system:serviceaccount:tierguard-system:tierguard")
    own(trio).patch(role, {"rules": rules}).check()
    try:
        wait_for(lambda: us.request("GET", us.path(RECORD)).status, 403)
        refused = create(trio)
        assert trio.api.create(pod(None, "prod"))
    finally:
        own(trio).patch(role, {"rules": role["rules"]}).check()
    assert refused.status == 403
    assert "exceeded quota: " in refused.message and "cannot reach the ledger" in refused.message
    wait_for(lambda: create(trio))


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["kill", "short pause", "long pause", "restart API server"])
def test_a_fault_in_mid_burst_never_overshoots_and_the_room_is_back_in_a_minute(own_trio, fault):
    cluster, victim = own_trio, own_trio.replicas[0]
    room_for(cluster, 300)
    with load(cluster, threads=16) as replies:
        wait_for(lambda: len(replies) > 100)
        if fault == "restart API server":
            cluster.plane.restart_api_server()
        else:
            victim.kill() if fault == "kill" else victim.pause()
            cluster.balancer.remove(victim)
        since = time.monotonic()
        if fault == "short pause":
            time.sleep(12)
            victim.resume()
        wait_for(lambda: stored(cluster) >= 300, timeout=60 - (time.monotonic() - since))
        print(f"{fault}: all the room was used after {time.monotonic() - since:.0f} s")
        if fault == "long pause":
            victim.resume()
            cluster.balancer.direct(victim)
    fill(cluster, 300, within=1)


@pytest.mark.soak
def test_the_room_of_a_create_that_failed_comes_back_within_a_minute(own_trio):
    room_for(own_trio, 1)
    # Passes admission, and is then too large for etcd.
    padded = pod(None, "batch")
    padded["spec"]["containers"][0]["args"] = ["x" * 2_500_000]
    assert not own_trio.api.create(padded)
    assert [each["decision"] for each in own_trio.audit(resource="pods", dryRun=False)] == ["allow"]
    refusal = create(own_trio).message
    assert "exceeded quota: " in refusal and "outcome is not known yet" in refusal
    wait_for(lambda: create(own_trio), timeout=55)
    wait_for(lambda: own(own_trio).list("Pod"), [])
