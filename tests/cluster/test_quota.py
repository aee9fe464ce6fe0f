"""PriorityQuota, with one replica."""

import pytest

from tests.builders import (
    classes,
    container,
    daemon_set,
    deployment,
    node,
    pod,
    quota,
    runtime_class,
    sidecar,
    tier,
)
from tests.cluster.harness import concurrently, wait_for
from tests.cluster.verdicts import admitted, lacks_room, refusal

GPU = "nvidia.com/gpu"


@pytest.fixture(autouse=True)
def three_classes(cluster):
    cluster.given(*classes())


def create(api, count, class_name="batch", **fields):
    """How many of `count` pods of one CPU are admitted."""
    return admitted(api.create(pod(None, class_name, **{"cpu": 1} | fields)) for _ in range(count))


def status(cluster, name="q", index=0):
    return cluster.api.get(f"PriorityQuota/{name}")["status"]["tiers"][index]


def wait_for_cpu(cluster, column, amount):
    wait_for(lambda: status(cluster)[column]["requests.cpu"], amount)


def hold_batch_to_six_of_ten(cluster):
    cluster.given(node(cpu=5), node(cpu=5), quota("q", tier(up_to="batch", cpu="60%")))
    wait_for_cpu(cluster, "hard", "6")


def test_batch_stops_at_its_share_and_prod_gets_in_and_binds(cluster):
    hold_batch_to_six_of_ten(cluster)
    assert create(cluster.api, 10) == 6
    assert create(cluster.api, 4, "prod") == 4
    wait_for(
        lambda: [each["status"]["phase"] for each in cluster.api.list("Pod")], ["Running"] * 10
    )


def test_prod_may_take_the_whole_cluster(cluster):
    hold_batch_to_six_of_ten(cluster)
    assert create(cluster.api, 10, "prod") == 10
    wait_for(
        lambda: [each["status"]["phase"] for each in cluster.api.list("Pod")], ["Running"] * 10
    )


def test_a_brand_new_namespace_is_covered(cluster):
    hold_batch_to_six_of_ten(cluster)
    assert [create(cluster.api.within(cluster.new_namespace()), 4) for _ in range(3)] == [4, 2, 0]


def test_a_refusal_names_the_rule_the_numbers_and_the_way_out(cluster):
    cluster.given(quota("headroom", tier(up_to="batch", cpu=60)), pod(None, "batch", cpu=58))
    assert refusal(cluster.api.create(pod(None, "batch", cpu=4))) == (
        'exceeded quota: PriorityQuota "headroom", tier "low" (priority <= 100): needs 4 '
        'requests.cpu, 2 of 60 is free; wait for pods to finish, or use class "standard"'
    )


def test_200_concurrent_creates_into_room_for_50_admit_exactly_50(cluster):
    cluster.given(quota("q", tier(cpu=50)))
    pods = [pod(None, "batch", cpu=1) for _ in range(200)]
    assert admitted(concurrently(cluster.api.create, pods, threads=200)) == 50
    assert len(cluster.api.list("Pod")) == 50


def test_dry_runs_use_up_nothing_and_get_the_real_verdict(cluster):
    cluster.given(quota("q", tier(cpu=3)))
    assert all(cluster.api.create(pod(cpu=1), dry_run=True) for _ in range(50))
    assert create(cluster.api, 4) == 3
    assert lacks_room(cluster.api.create(pod(cpu=1), dry_run=True))


def test_creates_of_a_name_that_exists_use_up_nothing(cluster):
    cluster.given(quota("q", tier(cpu=4)), taken := pod("taken", cpu=1))
    wait_for_cpu(cluster, "used", "1")
    replies = [cluster.api.create(taken) for _ in range(50)]
    assert {(each.status, each.body["reason"]) for each in replies} == {(409, "AlreadyExists")}
    assert create(cluster.api, 4) == 3


def test_a_range_includes_both_ends_and_nothing_else(cluster):
    cluster.given(quota("q", tier(from_="standard", up_to=10000, cpu=0)))
    names = ["batch", "standard", "prod", "system-cluster-critical"]
    assert [create(cluster.api, 1, name) for name in names] == [1, 0, 0, 1]


def test_an_open_range_stops_below_the_system_classes(cluster):
    cluster.given(quota("q", tier(cpu=0)))
    names = [None, "prod", "system-cluster-critical"]
    assert [create(cluster.api, 1, name) for name in names] == [0, 0, 1]


def test_a_pod_is_charged_to_all_its_tiers_or_to_none(cluster):
    cluster.given(quota("q", tier("all", cpu=5)), quota("r", tier(up_to="batch", cpu=2)))
    assert create(cluster.api, 6) == 2
    assert create(cluster.api, 6, "prod") == 3


def test_refuse_up_to_counts_every_pod_and_refuses_only_the_low(cluster):
    cluster.given(quota("q", tier(refuse_up_to="batch", cpu=4)))
    assert create(cluster.api, 3, "prod") == 3
    wait_for_cpu(cluster, "used", "3")
    assert create(cluster.api, 3) == 1
    assert create(cluster.api, 3, "prod") == 3
    wait_for_cpu(cluster, "used", "7")


def test_a_percentage_follows_the_pools_ready_uncordoned_nodes(cluster):
    pool = {"pool": "general"}
    capacity = {"nodeSelector": {"matchLabels": pool}, "minimum": {"requests.cpu": "4"}}
    cluster.given(
        node("first", labels=pool),
        node("elsewhere"),
        node("broken", labels=pool, ready=False),
        node("cordoned", labels=pool, unschedulable=True),
        quota("q", tier(cpu="50%"), capacity=capacity),
    )
    wait_for_cpu(cluster, "hard", "5")
    assert create(cluster.api, 6) == 5
    cluster.given(node("second", labels=pool, cpu=4))
    wait_for_cpu(cluster, "hard", "7")
    assert create(cluster.api, 3) == 2
    cluster.kubectl("cordon", "first", "second")
    wait_for_cpu(cluster, "hard", "2")
    assert create(cluster.api, 1) == 0


def test_a_pod_that_cannot_run_in_the_pool_is_outside_the_quota(cluster):
    capacity = {"nodeSelector": {"matchLabels": {"pool": "general"}}}
    cluster.given(quota("q", tier(cpu=0), capacity=capacity))
    other = {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["general"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [other]}}
    assert create(cluster.api, 1, nodeSelector={"pool": "gpu"}) == 1
    assert create(cluster.api, 1, affinity={"nodeAffinity": required}) == 1
    assert create(cluster.api, 1, nodeSelector={"pool": "general"}) == 0
    assert create(cluster.api, 1, nodeSelector={"zone": "a"}) == 0


def test_a_daemon_sets_pods_are_counted_not_refused_and_cannot_be_forged(cluster):
    cluster.given(node(), node(), node(), quota("q", tier(cpu=1)))
    agents = cluster.given(daemon_set("agents", pod(cpu=1)))
    wait_for_cpu(cluster, "used", "3")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agents", "controller": True}
    forged = pod(cpu=1, labels={"app": "agents"})
    forged["metadata"]["ownerReferences"] = [owner | {"uid": agents["metadata"]["uid"]}]
    assert lacks_room(cluster.tenant().create(forged))


def test_daemon_sets_can_be_held_to_the_limit(cluster):
    cluster.given(node(), node(), node(), quota("q", tier(cpu=1), daemonSets="Enforce"))
    cluster.given(daemon_set("agents", pod(cpu=1)))
    wait_for(lambda: cluster.audit(decision="deny"))
    wait_for(lambda: len(cluster.api.list("Pod")), 1)


def test_only_a_node_gets_a_mirror_pod_past_the_limit(cluster):
    cluster.given(node("one"), quota("q", tier(cpu=0)))
    mirror = pod(cpu=1, nodeName="one", annotations={"kubernetes.io/config.mirror": "hash"})
    assert lacks_room(cluster.tenant().create(mirror))
    assert cluster.tenant("system:node:one", ["system:nodes"]).create(mirror)


def test_pods_of_exempt_namespaces_are_counted_and_never_refused(cluster):
    cluster.given(quota("q", tier(cpu=2)))
    assert create(cluster.api.within("kube-system"), 3) == 3
    wait_for_cpu(cluster, "used", "3")
    assert create(cluster.api, 1) == 0


def test_per_namespace_each_selected_namespace_gets_the_limit(cluster):
    cluster.given(quota("q", tier(cpu=2), per="Namespace", select={"tenant": "true"}))
    names = [cluster.new_namespace({"tenant": "true"}) for _ in range(2)]
    assert [create(cluster.api.within(name), 3) for name in names] == [2, 2]
    assert create(cluster.api, 3) == 3
    wait_for_cpu(cluster, "used", "4")
    fullest = {each["name"]: each["used"] for each in status(cluster)["namespaces"]}
    assert fullest == {name: {"requests.cpu": "2"} for name in names}


def test_a_relabelled_namespace_brings_its_pods_with_it(cluster):
    cluster.given(quota("q", tier(cpu=2), select={"tenant": "true"}), pod(cpu=2))
    cluster.kubectl("label", "namespace", cluster.namespace, "tenant=true")
    wait_for_cpu(cluster, "used", "2")
    assert create(cluster.api, 1) == 0


def test_extended_resources_and_pod_counts_are_limited(cluster):
    cluster.given(quota("q", tier(hard={f"requests.{GPU}": 4, "pods": 5})))
    assert create(cluster.api, 3, limits={GPU: 2}) == 2
    assert create(cluster.api, 4, cpu=None) == 3


@pytest.mark.parametrize(
    "key", ["ephemeral-storage", "limits.ephemeral-storage", "requests.hugepages-2Mi", "memory"]
)
def test_resource_quotas_other_pod_keys_are_limited(cluster, key):
    cluster.given(quota("q", tier(hard={key: "2Gi"})))
    assert create(cluster.api, 3, limits={key.rpartition(".")[2]: "1024Mi"}) == 2


def test_a_missing_request_is_zero_and_a_missing_limit_is_refused(cluster):
    cluster.given(quota("q", tier(hard={"requests.cpu": 0, "limits.memory": "1Gi"})))
    assert cluster.api.create(pod(limits={"memory": "1Gi"}))
    assert "limits.memory" in refusal(cluster.api.create(pod()))


@pytest.mark.parametrize(("init", "charged"), [([], 3), ([container("init", cpu=5)], 7)])
def test_sidecars_init_containers_and_overhead_are_charged(cluster, init, charged):
    cluster.given(runtime_class("boxed", cpu=1), quota("q", tier(cpu=charged)))
    shape = {"runtimeClassName": "boxed", "initContainers": [sidecar(cpu=1), *init]}
    assert create(cluster.api, 1, **shape) == 1
    assert create(cluster.api, 1, cpu="1m") == 0
    wait_for_cpu(cluster, "used", str(charged))


def test_a_resize_is_checked_for_its_growth(cluster):
    cluster.require_resizing()
    cluster.given(quota("q", tier(cpu=4)), growing := pod(cpu=2), pod(cpu=1))

    def resize(cpu):
        patch = {"spec": {"containers": [container(cpu=cpu)]}}
        return cluster.api.patch(growing, patch, "resize", type="strategic")

    assert lacks_room(resize(4))
    assert resize(3)
    assert create(cluster.api, 1) == 0
    assert resize(1)
    wait_for_cpu(cluster, "used", "2")
    assert create(cluster.api, 3) == 2


def test_an_infeasible_resize_is_charged_since_it_may_yet_be_carried_out(cluster):
    cluster.given(quota("q", tier(cpu=5)), growing := pod(cpu=4))
    given = {"name": "app", "resources": {"requests": {"cpu": "1"}}}
    stuck = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    reported = {"conditions": [stuck], "containerStatuses": [given]}
    cluster.api.patch(growing, {"status": reported}, "status").check()
    # Once this later pod is counted, the status has been seen too.
    cluster.given(pod(cpu="500m"))
    wait_for_cpu(cluster, "used", "4500m")
    assert create(cluster.api, 1) == 0


def test_a_gated_pod_is_charged_when_its_last_gate_goes(cluster):
    pods = [pod(cpu=1, gates=["example.com/a", "example.com/b"]) for _ in range(3)]
    cluster.given(quota("q", tier(cpu=2)), *pods)

    def leave(gates):
        patch = {"spec": {"schedulingGates": gates}}
        return admitted(cluster.api.patch(each, patch) for each in pods)

    assert leave([{"name": "example.com/b"}]) == 3
    assert leave([]) == 2
    wait_for_cpu(cluster, "used", "2")


@pytest.mark.parametrize("ending", ["Succeeded", "Failed", "deleted", "grace period over"])
def test_room_comes_back_when_a_pod_ends(cluster, ending):
    cluster.kubelet.pause()
    cluster.given(node("one"), quota("q", tier(cpu=1)), first := pod(cpu=1, nodeName="one"))
    assert create(cluster.api, 1) == 0
    if ending in ("Succeeded", "Failed"):
        cluster.api.patch(first, {"status": {"phase": ending}}, "status").check()
    else:
        cluster.api.delete(first, gracePeriodSeconds=0 if ending == "deleted" else 1).check()
    wait_for(lambda: create(cluster.api, 1))
    assert create(cluster.api, 1) == 0


def test_a_lowered_limit_evicts_nothing_and_blocks_only_growth(cluster):
    cluster.given(quota("q", tier(cpu=5)), running := pod(cpu=5), quota("q", tier(cpu=1)))
    assert cluster.api.patch(running, {"metadata": {"labels": {"still": "here"}}})
    assert create(cluster.api, 1, cpu=None) == 1
    assert create(cluster.api, 1) == 0


def test_a_deleted_quota_limits_nothing_and_its_successor_counts_afresh(cluster):
    cluster.api.delete(cluster.given(quota("q", tier(cpu=0)))).check()
    wait_for(lambda: create(cluster.api, 1))
    cluster.given(quota("q", tier(cpu=3)))
    assert create(cluster.api, 3) == 2


@pytest.mark.parametrize(("mode", "warnings"), [("Warn", [0, 1, 1]), ("Audit", [0, 0, 0])])
def test_a_quota_on_trial_admits_counts_and_records(cluster, mode, warnings):
    cluster.given(quota("q", tier(cpu=1), mode=mode))
    assert [len(cluster.api.create(pod(cpu=1)).warnings) for _ in range(3)] == warnings
    wait_for_cpu(cluster, "used", "3")
    wait_for(lambda: [f["mode"] for r in cluster.audit() for f in r["findings"]], [mode, mode])


def test_warn_puts_an_event_on_the_owner_since_controllers_hide_warnings(cluster):
    cluster.given(quota("q", tier(cpu=0), mode="Warn"), deployment("web", pod(cpu=1), replicas=10))
    wait_for_cpu(cluster, "used", "10")

    def events():
        return [each for each in cluster.api.list("Event") if "PriorityQuota" in each["message"]]

    [event] = wait_for(events)
    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", "ReplicaSet")
