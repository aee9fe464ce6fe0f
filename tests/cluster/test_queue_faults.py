"""PodQueue with two replicas, writes that hang in flight, and a leader that stops."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import classes, container, deployment, disruption_budget, pod
from tests.cluster.harness import cluster_fixture, concurrently, wait_for
from tests.cluster.queueing import LOWER, admitted, names, pools, run, standard, team, told, waits
from tests.cluster.stall import stalling
from webhook.cluster.claims import NAME
from webhook.cluster.leases import LEADER
from webhook.model.names import FLAVOR_LABEL, NAMESPACE
from webhook.model.quantities import parse_quantity
from webhook.model.queues import PREEMPTED

pair = cluster_fixture(replicas=2, flags=["--reclaim-deadline=2s"])


@pytest.fixture
def api(pair):
    pair.given(*classes(), *pools())
    yield pair.api
    pair.balancer.direct(None)


def roles(pair):
    """The leader, and the other replica, to which all reviews go from now on."""
    [leader] = wait_for(lambda: [r for r in pair.replicas if pair.metric("tierguard_leader", r)])
    [follower] = [each for each in pair.replicas if each is not leader]
    pair.balancer.direct(follower)
    return leader, follower


def depose(api):
    """Spares the test the 15 s in which a Lease lapses. The old leader still believes it leads."""
    api.within(NAMESPACE).patch(f"Lease/{LEADER}", {"spec": {"holderIdentity": ""}}).check()


def resize(api, name, cpu):
    change = {"spec": {"containers": [container(cpu=cpu)]}}
    return api.patch(f"Pod/{name}", change, "resize", type="strategic")


def test_a_budget_and_a_finalizer_keep_borrowed_quota_only_until_the_deadline(pair, api):
    other = api.within(pair.new_namespace())
    pair.given(team("a", api, standard(1), cohort="c", reclaim="Any"))
    pair.given(team("b", other, standard(0), cohort="c"))
    run(pair, other, "squatter", labels={"app": "x"})
    other.patch("Pod/squatter", {"metadata": {"finalizers": ["example.com/stay"]}}).check()
    other.create(disruption_budget("x", {"app": "x"}, minAvailable=1)).check()
    wait_for(lambda: other.get("PodDisruptionBudget/x")["status"]["currentHealthy"], 1)
    run(pair, api, "owner")
    assert "disruption budget" in told(other, "squatter", PREEMPTED)["message"]
    actions = lambda: {each["queue"]["action"] for each in pair.audit(operation="QUEUE")}  # noqa: E731
    wait_for(actions, {"admit", "reserve", "delete"})


def test_a_resize_in_flight_on_one_replica_cannot_share_room_with_a_release(pair, api):
    pair.require_resizing()
    pair.given(team("a", api, standard(2)))
    roles(pair)
    run(pair, api, "growing")
    wait_for(lambda: told(api, "growing"))

    def resize_claimed():
        record = json.loads(api.within(NAMESPACE).get(f"ConfigMap/{NAME}")["data"]["record"])
        return [each for each in record["claims"] if {"requests.cpu": 2000} in each]

    with ThreadPoolExecutor(1) as pool:
        with stalling(pair, "growing", "pods/resize") as stall:
            reply = pool.submit(resize, api, "growing", 2)
            wait_for(lambda: stall.caught.is_set() and resize_claimed())
            run(pair, api, "new")
        assert 'exceeded quota: PodQueue "a"' in reply.result().message


def test_resizes_and_releases_that_race_fill_the_quota_exactly(pair, api):
    pair.require_resizing()
    pair.given(team("a", api, standard(20)))
    run(pair, api, *(f"old-{index}" for index in range(10)))

    def act(index):
        name = f"old-{index // 2}"
        return resize(api, name, 2) if index % 2 else api.create(pod(f"new-{index}", cpu=1))

    def used():
        pods = [each for each in api.list("Pod") if "schedulingGates" not in each["spec"]]
        asked = [each["spec"]["containers"][0]["resources"]["requests"] for each in pods]
        return sum(parse_quantity(each["cpu"]) for each in asked) // 1000

    assert all(reply or "exceeded quota" in reply.message for reply in concurrently(act, range(20)))
    wait_for(lambda: all(told(api, name) for name in names(api)) and used() >= 20)
    assert used() == 20


def test_a_release_that_a_paused_leader_left_in_flight_cannot_land_late(pair, api):
    pair.given(team("a", api, standard(1)))
    leader, follower = roles(pair)
    with stalling(pair, "first", "pods") as stall:
        api.create(pod("first", "batch", cpu=1)).check()
        wait_for(stall.caught.is_set)
        leader.pause()
        api.create(pod("second", "prod", cpu=1)).check()
        depose(api)
        pair.running("Pod/second")
    leader.resume()
    waits(api, "first", "Pending")
    wait_for(lambda: pair.metric("tierguard_leader", leader), 0)
    assert admitted(api) == {"second": "standard"}
    assert pair.metric("tierguard_queue_actions_total", follower, action="admit") >= 1


@pytest.mark.soak
def test_a_cohort_stays_within_its_quota_while_leaders_come_and_go(pair, api):
    chance, teams = random.Random(1), {"a": api, "b": api.within(pair.new_namespace())}
    workloads = [(each, name) for each in teams.values() for name in ("batch", "standard", "prod")]
    for name, each in teams.items():
        pair.given(team(name, each, standard(8), cohort="c", within=LOWER, reclaim="Any"))
    since = api.get("PodQueue/b")["metadata"]["resourceVersion"]
    events = api.watch("Pod", labelSelector=FLAVOR_LABEL, resourceVersion=since, timeoutSeconds=75)

    def peak():
        charged, most = set(), 0
        for event in events:
            uid = event["object"]["metadata"]["uid"]
            charged.discard(uid) if event["type"] == "DELETED" else charged.add(uid)
            most = max(most, len(charged))
        return most

    def scale(where, name, replicas):
        where.apply(deployment(name, pod(None, name, cpu=1), replicas=replicas)).check()

    with ThreadPoolExecutor(1) as pool:
        watched = pool.submit(peak)
        for _ in range(8):
            leader, _ = roles(pair)
            for step in range(12):
                scale(*chance.choice(workloads), chance.randint(0, 10))
                time.sleep(chance.uniform(0, 0.3))
                if step == 3:
                    leader.pause()
                    depose(api)
            leader.resume()
            wait_for(lambda leader=leader: pair.metric("tierguard_leader", leader), 0)
        for each in workloads:
            scale(*each, 8)
        for each in teams.values():
            wait_for(lambda e=each: [name[:4] for name in admitted(e)], 8 * ["prod"], timeout=90)
        assert watched.result() == 16


def test_a_leader_killed_between_eviction_and_release_changes_nothing(pair, api):
    pair.given(team("a", api, standard(4), within=LOWER))
    leader, _ = roles(pair)
    run(pair, api, "low-1", "low-2", "low-3", "low-4")

    def going():
        found = [each["metadata"] for each in api.list("Pod")]
        return {each["name"] for each in found if "deletionTimestamp" in each}

    pair.kubelet.pause()
    api.create(pod("urgent", "prod", cpu=2)).check()
    wait_for(lambda: len(going()), 2)
    victims = going()
    leader.kill()
    depose(api)
    api.delete(f"Pod/{min(victims)}", gracePeriodSeconds=0).check()
    api.create(pod("small", "batch", cpu=1)).check()
    waits(api, "small", "Pending")
    assert (going(), told(api, "urgent")["reason"]) == ({max(victims)}, "Preempting")
    pair.kubelet.resume()
    pair.running("Pod/urgent")
    assert admitted(api).keys() == {"urgent", "low-1", "low-2", "low-3", "low-4"} - victims
