"""PodQueue on a real API server and scheduler."""

import os
import subprocess
import sys

import pytest

from tests.builders import (
    classes,
    container,
    daemon_set,
    disruption_budget,
    flavor,
    job,
    pod,
    quota,
    tier,
)
from tests.cluster.harness import concurrently, wait_for
from tests.cluster.queueing import (
    LOWER,
    STOP,
    admitted,
    answer,
    events,
    names,
    pools,
    run,
    spot,
    standard,
    team,
    told,
    waits,
)
from webhook.data import EXAMPLES
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE, QUEUE_LABEL
from webhook.model.queues import PREEMPTED, RESERVED_LABEL
from webhook.model.shapes import MIRROR_ANNOTATION


@pytest.fixture
def api(cluster):
    cluster.given(*classes(), *pools())
    return cluster.api


def test_a_jobs_pods_wait_their_turn_and_say_so(cluster, api):
    cluster.given(team("a", api, standard(2)))
    api.create(job("train", pod(cpu=1), parallelism=3, completions=3)).check()
    api.create(pod("huge", cpu=3)).check()
    wait_for(lambda: len(admitted(api)), 2)
    [last] = wait_for(lambda: names(api) - admitted(api).keys() - {"huge"})
    assert 'waits for 1 requests.cpu in flavor "standard"' in waits(api, last, "Pending")
    assert "can never fit" in waits(api, "huge", "Inadmissible")
    wait_for(lambda: "can never fit" in events(api, "huge")["Inadmissible"])
    row = ["a", "2", "0", "2", "standard:", "2/2", "cpu", "True"]
    wait_for(lambda: cluster.kubectl("get", "podqueues", "--no-headers").stdout.split()[:-1], row)

    wait_for(lambda: cluster.metric("tierguard_queue_pods", queue="a", state="pending"), 2)
    assert cluster.metric("tierguard_queue_used", queue="a", flavor="standard") == 2
    assert "2 pending, 0 reserved, 2 admitted" in cluster.replica.ops.request("GET", "/").text

    first = cluster.running(f"Pod/{min(admitted(api))}")
    assert first["spec"]["nodeName"] == "standard"
    api.patch(first, {"status": {"phase": "Succeeded"}}, "status").check()
    cluster.running(f"Pod/{last}")
    wait_for(lambda: told(api, last)["status"], "True")
    action = {"name": "a", "action": "admit", "flavor": "standard"}
    wait_for(lambda: cluster.audit(name=last, queue=action))


def test_an_urgent_pod_takes_the_next_flavor_or_preempts_in_the_first(cluster, api):
    cluster.given(team("a", api, standard(2), spot(1), within=LOWER))
    run(cluster, api, "low-1", "low-2")
    api.create(pod("urgent-1", "prod", cpu=1)).check()
    assert cluster.running("Pod/urgent-1")["spec"]["nodeName"] == "spot"

    cluster.given(team("a", api, standard(2), spot(), within=LOWER, preempt=STOP))
    api.create(pod("urgent-2", "prod", cpu=1)).check()
    assert cluster.running("Pod/urgent-2")["spec"]["nodeName"] == "standard"
    [victim] = {"low-1", "low-2"} - names(api)
    wait_for(lambda: "makes room" in events(api, victim)["Preempted"])


def test_an_owner_reclaims_although_spot_is_free_and_the_borrower_keeps_its_own(cluster, api):
    other = api.within(cluster.new_namespace())
    cluster.given(team("b", other, standard(2), cohort="c"))
    cluster.given(team("a", api, standard(2), spot(), cohort="c", reclaim="Any", preempt=STOP))
    run(cluster, other, "b1", "b2", "b3", "b4", class_name="prod")
    wait_for(lambda: api.get("PodQueue/b")["status"]["flavors"][0]["borrowed"]["requests.cpu"], "2")
    run(cluster, api, "a1", "a2", "a3")
    assert admitted(api) == {"a1": "standard", "a2": "standard", "a3": "spot"}
    assert len(admitted(other)) == 2


def test_victims_run_on_until_both_delaying_checks_pass(cluster, api):
    run(cluster, api, "low")
    cluster.given(team("a", api, standard(1), within=LOWER, checks={"x": True, "y": True}))
    untouched = api.get("Pod/low")
    for name, last in [("rejected", ("False", "Rejected")), ("urgent", ("True",))]:
        api.create(pod(name, "prod", cpu=1)).check()
        assert 'check "x", check "y"' in waits(api, name, "Preempting")
        answer(api, name, "x", "True")
        wait_for(lambda name=name: 'check "x"' not in told(api, name)["message"])
        assert api.get("Pod/low") == untouched
        answer(api, name, "y", *last)
        wait_for(lambda name=name: told(api, name)["reason"] in ("Rejected", "Admitted"))
    cluster.running("Pod/urgent")
    assert names(api) == {"rejected", "urgent"}
    assert admitted(api) == {"urgent": "standard"}


def test_a_retry_gives_the_quota_to_the_next_pod_and_clears_the_answers(cluster, api):
    cluster.given(team("a", api, standard(1), checks={"x": False}))
    api.create(pod("first", cpu=1)).check()
    waits(api, "first", "Reserved")
    api.create(pod("second", cpu=1)).check()
    answer(api, "first", "x", "False", "Retry")
    waits(api, "second", "Reserved")
    waits(api, "first", "Retry")
    first = api.get("Pod/first")
    assert RESERVED_LABEL not in first["metadata"]["labels"]
    assert not [each for each in first["status"]["conditions"] if "checks." in each["type"]]


def test_the_example_controller_answers_its_check(cluster, api):
    funded = api.within(cluster.new_namespace({"cost-center": "42"}))
    for name, each in (("a", api), ("b", funded)):
        cluster.given(team(name, each, standard(1), checks={"budget": True}))
        each.create(pod("train", cpu=1)).check()
    command = [sys.executable, str(EXAMPLES / "check_controller.py")]
    with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}) as it:
        try:
            cluster.running(funded.get("Pod/train"))
            assert "has no label cost-center" in waits(api, "train", "Retry")
        finally:
            it.kill()


def test_a_budget_holds_and_a_victim_that_is_no_longer_needed_is_unmarked(cluster, api):
    cluster.given(team("a", api, standard(1), within=LOWER))
    run(cluster, api, "low", labels={"app": "low"})
    api.create(disruption_budget("low", {"app": "low"}, minAvailable=1)).check()
    wait_for(lambda: api.get("PodDisruptionBudget/low")["status"]["currentHealthy"], 1)
    api.create(pod("urgent", "prod", cpu=1)).check()
    wait_for(lambda: told(api, "low", PREEMPTED)["reason"], "EvictionRefused")
    api.delete("Pod/urgent").check()
    wait_for(lambda: told(api, "low", PREEMPTED), {})
    assert admitted(api) == {"low": "standard"}


def test_a_pod_that_would_be_refused_at_release_waits_and_evicts_nobody(cluster, api):
    cluster.given(team("a", api, standard(1), within=LOWER))
    run(cluster, api, "low")
    tiers = (
        tier("prod", from_="prod", cpu=0),
        tier("mid", {"limits.cpu": 9}, from_=1000, up_to=1000),
    )
    cluster.given(quota("cap", *tiers))
    untouched = wait_for(lambda: told(api, "low") and api.get("Pod/low"))
    api.create(pod("urgent", "prod", cpu=1)).check()
    api.create(pod("unlimited", "standard", cpu=1)).check()
    assert 'room in PriorityQuota "cap", tier "prod"' in waits(api, "urgent", "Pending")
    assert "must specify limits.cpu" in waits(api, "unlimited", "Pending")
    assert api.get("Pod/low") == untouched
    api.delete("PriorityQuota/cap").check()
    cluster.running("Pod/urgent")


def test_a_tenant_has_no_way_round(cluster, api):
    cluster.given(team("a", api, standard(0)))
    tenant = cluster.tenant()
    forged = pod("forged", cpu=1, labels={QUEUE_LABEL: "b", FLAVOR_LABEL: "x", RESERVED_LABEL: "x"})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": True}
    agents = api.create(daemon_set("agent", pod(cpu=1))).check()
    forged["metadata"]["ownerReferences"] = [owner | {"uid": agents["metadata"]["uid"]}]
    stored = tenant.create(forged, dry_run=True).check()
    assert stored["metadata"]["labels"] == {QUEUE_LABEL: "a"}
    assert stored["spec"]["schedulingGates"] == [{"name": QUEUE_GATE}]
    for annotations in (None, {MIRROR_ANNOTATION: "x"}):
        reply = tenant.create(pod(nodeName="standard", annotations=annotations))
        assert "spec.nodeName cannot wait its turn" in reply.message

    tenant.create(pod("held", cpu=1, gates=["mine"])).check()
    for change in (
        {"spec": {"schedulingGates": None}},
        {"spec": {"schedulingGates": [{"name": "mine"}]}},
        {"metadata": {"labels": {QUEUE_LABEL: None}}},
        {"metadata": {"labels": {FLAVOR_LABEL: "standard"}}},
        {"metadata": {"labels": {RESERVED_LABEL: "standard"}}},
    ):
        assert "Tierguard's" in tenant.patch("Pod/held", change).message
    assert tenant.patch("Pod/held", {"spec": {"schedulingGates": [{"name": QUEUE_GATE}]}})

    # A real DaemonSet's pods and a system-critical one are neither queued nor counted.
    api.create(pod("critical", "system-cluster-critical", cpu=1)).check()
    cluster.running("Pod/critical")
    cluster.running(wait_for(lambda: api.list("Pod", labelSelector="app=agent"))[0])
    wait_for(lambda: api.get("PodQueue/a")["status"]["pending"], 1)
    assert api.get("PodQueue/a")["status"]["admitted"] == 0


def test_resizes_take_only_the_room_that_is_free(cluster, api):
    cluster.require_resizing()
    run(cluster, api, "before")
    cluster.given(team("a", api, standard(7)))
    run(cluster, api, "p1", "p2", "p3", "p4")

    def grow(name):
        change = {"spec": {"containers": [container(cpu=2)]}}
        return api.patch(f"Pod/{name}", change, "resize", type="strategic")

    refusals = [reply for reply in concurrently(grow, sorted(names(api))) if not reply]
    assert len(refusals) == 3
    assert all('exceeded quota: PodQueue "a"' in reply.message for reply in refusals)


def test_deleting_a_queue_hands_its_pods_to_the_next_or_releases_them(cluster, api):
    cluster.given(team("a", api, standard(0)), team("b", api, spot(1)))
    for name in ("first", "second"):
        api.create(pod(name, cpu=1)).check()
        waits(api, name, "Inadmissible")
    api.delete("PodQueue/a").check()
    wait_for(lambda: admitted(api), {"first": "spot"})
    assert 'PodQueue "b"' in waits(api, "second", "Pending")
    api.delete("PodQueue/b").check()
    cluster.running("Pod/second")
    wait_for(lambda: told(api, "second"), {})


def test_pods_whose_queue_is_deleted_still_wait_for_room_in_a_tier(cluster, api):
    cluster.given(team("a", api, standard(0)), quota("cap", tier(cpu=1), select=cluster.here))
    for name in ("p1", "p2"):
        api.create(pod(name, cpu=1)).check()
    api.delete("PodQueue/a").check()
    [first] = wait_for(lambda: api.list("Pod", fieldSelector="status.phase=Running"))
    api.delete(first).check()
    [second] = names(api) - {first["metadata"]["name"]}
    cluster.running(f"Pod/{second}")


def test_a_queue_that_cannot_work_is_refused_with_the_cause(api):
    wrong = flavor(cpu=1, lendingLimit={"cpu": 2})
    assert "lendingLimit: requests.cpu is above" in api.create(team("a", api, wrong)).message
