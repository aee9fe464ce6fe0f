"""Protection against the real scheduler."""

import subprocess
import sys
import time

import pytest

from tests.builders import deployment, node, pod, policy, priority_class, stateful_set
from tests.cluster.contention import (
    add_classes,
    bound,
    budgets,
    covered,
    create,
    full_node,
    refusals,
    seconds,
    untouched,
)
from tests.cluster.harness import Cluster, cluster_fixture, wait_for
from webhook.commands.sandbox.control_plane import SCHEDULER
from webhook.model.names import NON_PREEMPTIBLE_LABEL, POLICY_ANNOTATION, STEERING_LABEL

lone = cluster_fixture("function")
pair = cluster_fixture("function", replicas=2)


@pytest.fixture
def scene(cluster):
    add_classes(cluster)
    return cluster


def test_the_scheduler_is_steered_past_every_protected_pod_to_a_plain_one(scene):
    guarded = [full_node(scene, f"guarded-{number}", "guarded") for number in range(4)]
    plain = full_node(scene, "plain", "plain")
    assert bound(scene, create(scene, "urgent", "urgent")) == "plain"
    assert scene.api.get(plain) is None
    assert all(untouched(scene, each) for each in guarded)


def test_with_only_protected_victims_the_scheduler_is_slowed_and_goes_on_with_others(scene):
    guarded = full_node(scene, "guarded", "guarded")
    urgent = create(scene, "urgent", "urgent")
    refusals(scene, guarded)
    assert bound(scene, create(scene, "small", "plain", cpu=None))

    [event] = wait_for(lambda: scene.api.list("Event", fieldSelector="reason=VictimProtected"))
    assert event["involvedObject"]["uid"] == urgent["metadata"]["uid"]
    assert 'PriorityClass "guarded" is non-preemptible' in event["message"]
    times = refusals(scene, guarded, at_least=6)
    assert scene.metric("tierguard_findings_total", rule="nonPreemptible") >= 6
    assert len(times) - 1 <= 2 * (times[-1] - times[0])

    scene.given(node("new", cpu=1))
    assert bound(scene, urgent) == "new"
    assert untouched(scene, guarded)


@pytest.mark.parametrize("class_name", ["system-node-critical", "urgent"])
def test_a_preemptor_at_or_above_yield_to_displaces_a_protected_pod(scene, class_name):
    if class_name == "urgent":
        scene.apply_ready(policy(select=scene.here, minRuntime="1h", yieldTo="urgent"))
    guarded = full_node(scene, "guarded", "guarded")
    refused = create(scene, "lower", "plain")
    refusals(scene, guarded)
    assert bound(scene, create(scene, "preemptor", class_name)) == "guarded"
    assert "nodeName" not in scene.api.get(refused)["spec"]


def test_a_victim_is_preempted_only_after_its_minimum_runtime(scene):
    scene.apply_ready(policy(select=scene.here, minRuntime="10s"))
    born = time.time()
    young = full_node(scene, "young", "plain")
    assert bound(scene, create(scene, "urgent", "urgent")) == "young"
    assert refusals(scene, young)
    [deletion] = wait_for(lambda: scene.api.list("Event", fieldSelector="reason=Preempted"))
    assert seconds(deletion["eventTime"] or deletion["firstTimestamp"]) >= born + 10


def test_only_the_first_kind_of_non_preemptible_pod_preempts(scene):
    scene.given(
        priority_class("pushy", 500, preemptionPolicy="NonPreemptible"),
        priority_class("patient", 600, preemptionPolicy="NonPreemptiblePreemptNever"),
    )
    plain = full_node(scene, "plain", "plain")
    patient = create(scene, "patient", "patient")
    wait_for(lambda: "Never" in scene.api.get(patient)["status"]["conditions"][0]["message"])
    assert untouched(scene, plain)
    scene.api.delete(patient).check()
    pushy = create(scene, "pushy", "pushy")
    assert bound(scene, pushy) == "plain"
    create(scene, "urgent", "urgent")
    assert refusals(scene, pushy)
    assert untouched(scene, pushy)


def test_plain_pods_bind_in_priority_order_and_a_higher_one_preempts(scene):
    values = {"low": 20, "high": 40, "middle": 30}
    scene.given(*(priority_class(*each, preemptionPolicy="Never") for each in values.items()))
    holder = full_node(scene, "only", "plain")
    waiting = {name: create(scene, name, name) for name in values}
    for each in waiting.values():
        wait_for(lambda each=each: scene.api.get(each)["status"]["conditions"])
    assert untouched(scene, holder)
    # A pod that is backing off would be overtaken, so let the first back-off, of 1 s, run out.
    time.sleep(2)
    scene.api.delete(holder).check()
    assert bound(scene, waiting["high"])
    assert bound(scene, create(scene, "urgent", "urgent"))
    assert sorted(each["metadata"]["name"] for each in scene.api.list("Pod")) == [
        *("low", "middle", "urgent")
    ]


@pytest.mark.parametrize("mode", ["Warn", "Audit"])
def test_outside_enforce_mode_a_young_pod_is_preempted_and_that_is_recorded(scene, mode):
    scene.apply_ready(policy(select=scene.here, minRuntime="1h", mode=mode))
    scene.given(node("young", cpu=1), stateful_set("job", pod(None, "plain", cpu=1)))
    wait_for(lambda: scene.api.list("Pod", fieldSelector="status.phase=Running"))
    assert bound(scene, create(scene, "urgent", "urgent")) == "young"
    if mode == "Warn":
        [event] = wait_for(lambda: scene.api.list("Event", fieldSelector="reason=WouldBeRefused"))
        assert event["involvedObject"]["kind"] == "StatefulSet"
    record, *_ = wait_for(lambda: scene.audit(user=SCHEDULER, operation="DELETE", decision="allow"))
    assert [(each["rule"], each["mode"]) for each in record["findings"]] == [("minRuntime", mode)]
    assert budgets(scene) == []


def test_the_schedulers_delete_is_refused_as_its_mark_is_but_no_one_elses(scene):
    scene.given(node("n1"), deployment("job", pod(None, "guarded"), replicas=3))
    wait_for(lambda: len(scene.api.list("Pod", fieldSelector="status.phase=Running")), 3)
    first = scene.api.list("Pod")[0]
    assert scene.api.as_user(SCHEDULER).delete(first).status == 429
    assert scene.tenant().delete(first)
    scene.api.patch("Deployment/job", {"spec": {"replicas": 0}}).check()
    wait_for(lambda: scene.api.list("Pod"), [])


def test_a_namespace_under_contention_can_be_deleted(scene):
    guarded = full_node(scene, "guarded", "guarded")
    urgent = create(scene, "urgent", "urgent", namespace=scene.new_namespace())
    wait_for(lambda: covered(scene))
    scene.api.delete(f"Namespace/{scene.namespace}").check()
    assert bound(scene, urgent) == "guarded"
    assert scene.api.get(guarded) is None


def test_a_tenant_cannot_protect_a_pod_with_our_labels_or_annotation(scene):
    scene.given(node("n1", cpu=1))
    labels = {NON_PREEMPTIBLE_LABEL: "true", STEERING_LABEL: "covered"}
    annotations = {POLICY_ANNOTATION: "NonPreemptible"}
    tenant = scene.tenant()
    forged = pod("forged", "plain", cpu=1, labels=labels, annotations=annotations)
    forged = scene.running(wait_for(lambda: tenant.create(forged)).body)
    assert "labels" not in forged["metadata"]
    for key, value in labels.items():
        change = {"metadata": {"labels": {key: value}}}
        assert "is Tierguard's" in tenant.patch(forged, change).message
        assert "is Tierguard's" in scene.api.patch(forged, change, "status").message
    assert bound(scene, create(scene, "urgent", "urgent")) == "n1"


def test_a_decoy_of_high_priority_does_not_make_protection_yield(scene):
    guarded = full_node(scene, "guarded", "guarded")
    decoys = {
        "gated": {"gates": ["example.com/never"]},
        "orphan": {"schedulerName": "nobody"},
        "hopeless": {"nodeSelector": {"no": "where"}},
    }
    nominated = {"nominatedNodeName": "guarded"}
    for name, fields in decoys.items():
        decoy = create(scene, name, "system-node-critical", cpu=None, status=nominated, **fields)
        wait_for(lambda d=decoy, n=name: n == "orphan" or scene.api.get(d)["status"]["conditions"])
        scene.api.patch(decoy, {"status": nominated}, "status").check()
    create(scene, "urgent", "urgent")
    assert refusals(scene, guarded, at_least=3)
    assert untouched(scene, guarded)


def test_switching_off_during_contention_leaves_nothing_that_holds_a_pod_back(lone):
    add_classes(lone)
    guarded = full_node(lone, "guarded", "guarded")
    create(lone, "urgent", "urgent")
    wait_for(lambda: covered(lone), ["guarded"])
    command = [sys.executable, "-m", "webhook", "off", "--kubeconfig", lone.kubeconfig]
    subprocess.run(command, check=True, timeout=60)
    wait_for(lambda: lone.api.get(guarded), None)
    assert budgets(lone) == []


def test_a_budget_outlives_neither_contention_nor_the_last_replica_though_its_writer_dies(pair):
    add_classes(pair)
    first, second = pair.replicas
    pair.balancer.remove(second)
    guarded = full_node(pair, "guarded", "guarded")
    urgent = create(pair, "urgent", "urgent")
    wait_for(lambda: covered(pair), ["guarded"])
    pair.balancer.add(second)
    pair.balancer.remove(first)
    pair.api.delete(urgent).check()
    first.kill()
    wait_for(lambda: budgets(pair), [], timeout=60)
    assert untouched(pair, guarded)

    create(pair, "again", "urgent")
    wait_for(lambda: covered(pair), ["guarded"])
    second.stop()
    assert budgets(pair) == []


@pytest.mark.soak
def test_the_retries_that_departing_pods_set_off_do_not_pile_up(scene):
    guarded = full_node(scene, "guarded", "guarded")
    create(scene, "urgent", "urgent")
    for number in range(60):
        calls = len(refusals(scene, guarded))
        scene.api.delete(create(scene, f"brief-{number}", "urgent", cpu=None, nodeName="guarded"))
        refusals(scene, guarded, at_least=calls + 1)
    quiet = time.time() + 15
    wait_for(lambda: refusals(scene, guarded)[-1] > quiet + 10, timeout=60)
    assert len([each for each in refusals(scene, guarded) if quiet < each <= quiet + 10]) <= 20
    assert untouched(scene, guarded)


@pytest.mark.soak
@pytest.mark.parametrize("version", ["1.30", "1.32"])
def test_a_scheduler_that_preempts_within_its_cycle_is_steered_and_yielded_to(version):
    with Cluster(version=version) as old:
        add_classes(old)
        guarded = full_node(old, "guarded", "guarded")
        create(old, "decoy", "system-node-critical", nodeSelector={"no": "where"})
        full_node(old, "plain", "plain")
        assert bound(old, create(old, "urgent", "urgent")) == "plain"
        assert untouched(old, guarded)
        critical = create(old, "critical", "system-node-critical", nodeSelector={"name": "guarded"})
        assert bound(old, critical) == "guarded"
