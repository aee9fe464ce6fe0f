"""The sandbox and the harness, on a control plane with no replica."""

import pytest

from tests.builders import deployment, node, pod, priority_class, quota, resource_quota, tier
from tests.cluster.cleanup import Snapshot
from tests.cluster.harness import cluster_fixture, concurrently, wait_for
from webhook.commands.sandbox.processes import LOOPBACK, free_port
from webhook.commands.sandbox.waiting import SandboxError

stock = cluster_fixture(replicas=0)


def test_the_version_that_runs_is_the_one_asked_for(stock):
    reported = stock.api.request("GET", "/version").check()["gitVersion"]
    assert reported.startswith(f"v{stock.plane.version}")


def test_a_deployments_pods_are_created_bound_and_run(stock):
    stock.given(node("only"), deployment("web", pod(cpu=1), replicas=3))
    wait_for(lambda: stock.api.get("Deployment/web")["status"]["readyReplicas"], 3)
    assert {each["spec"]["nodeName"] for each in stock.api.list("Pod")} == {"only"}


def test_a_paused_kubelet_leaves_a_deleted_pod_terminating(stock):
    stock.given(node(), victim := pod())
    stock.running(victim)
    stock.kubelet.pause()
    stock.api.delete(victim).check()
    late = stock.given(pod())
    wait_for(lambda: stock.api.get(late)["spec"]["nodeName"])
    assert stock.api.get(victim)["metadata"]["deletionTimestamp"]
    assert stock.api.get(late)["status"]["phase"] == "Pending"
    stock.kubelet.resume()
    stock.running(late)
    wait_for(lambda: stock.api.get(victim), None)


def test_a_tenant_has_rights_in_its_own_namespace_only(stock):
    alice = stock.tenant()
    assert alice.create(pod())
    assert alice.within("default").create(pod()).status == 403
    assert alice.create(priority_class("mine", 1)).status == 403


def test_warnings_reach_the_caller(stock):
    assert stock.api.create(pod(nonsense="é")).warnings == ['unknown field "spec.nonsense"']


def test_threads_share_a_client(stock):
    assert all(concurrently(stock.api.create, [pod() for _ in range(60)]))
    assert len(stock.kubectl("get", "pods", "-o", "name").stdout.split()) == 60


def test_a_given_resource_quota_is_in_effect(stock):
    stock.given(resource_quota("none", {"pods": 0}))
    wait_for(lambda: "exceeded quota" in stock.api.create(pod(), dry_run=True).message)


def test_clean_up_removes_what_was_added_and_nothing_else(stock):
    kept = stock.given(priority_class("kept", 1))
    snapshot = Snapshot(stock.api)
    name = stock.new_namespace()
    added = [node(), priority_class("added", 2), deployment("web", namespace=name, replicas=2)]
    stock.given(*added)
    stock.api.apply(limit := quota("limit", tier(cpu=1))).check()
    wait_for(lambda: stock.api.within(name).list("Pod"))
    snapshot.remove_additions()
    assert not any(map(stock.api.get, [*added, limit, f"Namespace/{name}"]))
    assert stock.api.list("Pod", everywhere=True) == []
    assert stock.api.get(kept)


def test_registration_applies_at_once_and_names_hooks_that_do_not_answer(stock):
    with pytest.raises(SandboxError, match="cannot call the hooks"):
        stock.register(f"https://{LOOPBACK}:{free_port()}")
    stock.unregister()
    assert stock.api.create(pod())


def test_objects_and_the_kubelet_outlast_an_api_server_restart(stock):
    stock.given(node("only"))
    stock.plane.restart_api_server()
    assert stock.api.get("Node/only")
    assert stock.running(stock.given(pod(nodeName="only")))
