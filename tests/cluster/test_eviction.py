"""Evictions: thresholds for the callers that a policy names, and a free way for maintenance."""

import pytest

from tests.builders import disruption_budget, eviction, manifest, policy
from tests.cluster.contention import add_classes, covered, create, full_node, untouched
from tests.cluster.harness import wait_for
from webhook.model.shapes import EVICT_ANNOTATION


@pytest.fixture
def scene(cluster):
    add_classes(cluster)
    return cluster


def descheduler(cluster):
    rbac = "rbac.authorization.k8s.io/v1"
    rules = [{"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}]
    cluster.given(
        manifest(rbac, "Role", "evict", rules=rules),
        manifest(
            rbac,
            "RoleBinding",
            "evict",
            roleRef={"kind": "Role", "name": "evict"},
            subjects=[{"kind": "User", "name": "descheduler"}],
        ),
    )
    api = cluster.api.as_user("descheduler")
    wait_for(
        lambda: api.post("Pod/none", "eviction", manifest("policy/v1", "Eviction", "none")).status,
        404,
    )
    return api


def evict(api, of, strategy="LowNodeUtilization", **fields):
    reason = {"reason": f"triggered by default/{strategy}: "}
    return api.post(of, "eviction", eviction(of, annotations=reason, **fields))


def test_a_named_caller_evicts_only_plain_pods_below_its_threshold(scene):
    thresholds = [
        {
            "users": ["descheduler"],
            "strategies": ["LowNodeUtilization"],
            "threshold": {"value": 10},
        },
        {"users": ["descheduler"], "threshold": {"name": "urgent"}},
    ]
    scene.apply_ready(policy(select=scene.here, evictionThresholds=thresholds))
    caller = descheduler(scene)
    plain, guarded, urgent = (
        full_node(scene, each, each) for each in ("plain", "guarded", "urgent")
    )
    critical = full_node(scene, "critical", "system-cluster-critical")

    reply = evict(caller, plain)
    assert (reply.status, reply.headers.get("Retry-After")) == (429, None)
    assert "priority 10 is not below 10" in reply.message
    [record] = wait_for(lambda: scene.audit(user="descheduler", decision="deny"))
    assert (record["name"], record["priority"]) == ("plain", 10)
    assert evict(caller, plain, "RemoveDuplicates")
    for each in (guarded, urgent, critical):
        assert evict(caller, each, "RemoveDuplicates").status == 429
        assert untouched(scene, each)

    assert evict(scene.api, urgent)
    scene.api.patch(guarded, {"metadata": {"annotations": {EVICT_ANNOTATION: ""}}}).check()
    assert evict(caller, guarded)


def test_an_eviction_lifts_our_budget_unless_it_is_a_dry_run(scene):
    guarded, other = (full_node(scene, name, "guarded") for name in ("guarded", "other"))
    create(scene, "urgent", "urgent")
    wait_for(lambda: covered(scene), ["guarded", "other"])
    trial = {"deleteOptions": {"dryRun": ["All"]}}
    wait_for(lambda: "tierguard.dev" in evict(scene.api, guarded, **trial).message)
    assert covered(scene) == ["guarded", "other"]

    reply = evict(scene.api, guarded)
    assert (reply.status, reply.headers.get("Retry-After")) == (429, None)
    assert covered(scene) == ["other"]
    assert evict(scene.api, guarded)
    assert untouched(scene, other)


@pytest.mark.parametrize(
    "spec",
    [
        {"unschedulable": True},
        {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]},
    ],
)
def test_our_budget_leaves_a_node_that_is_being_emptied(scene, spec):
    for name in ("going", "staying"):
        full_node(scene, name, "guarded")
    create(scene, "urgent", "urgent")
    wait_for(lambda: covered(scene), ["going", "staying"])
    scene.api.patch("Node/going", {"spec": spec}).check()
    wait_for(lambda: covered(scene), ["staying"])


@pytest.mark.parametrize("contended", [False, True])
def test_a_drain_finishes_though_a_protected_pod_has_a_budget_of_its_own(scene, contended):
    scene.apply_ready(policy(select=scene.here, minRuntime="1h"))
    own = scene.given(disruption_budget("own", {"app": "job"}, minAvailable=0))
    guarded = full_node(scene, "n1", "guarded", labels={"app": "job"})
    young = scene.running(create(scene, "young", "plain", cpu="0", nodeName="n1"))
    wait_for(lambda: scene.api.get(own)["status"]["disruptionsAllowed"], 1)
    if contended:
        create(scene, "urgent", "urgent")
        wait_for(lambda: covered(scene), ["n1", "young"])
    scene.kubectl("drain", "n1", "--force", "--timeout=60s")
    assert (scene.api.get(guarded), scene.api.get(young)) == (None, None)
