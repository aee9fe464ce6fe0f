"""Classes, policies and our own objects are checked, and operators are warned ahead."""

import pytest

from tests import builders
from tests.builders import classes, pod, policy, priority_class, quota, tier
from tests.cluster.harness import wait_for
from tests.cluster.verdicts import refusal, warning
from webhook.commands.sandbox.provision import wait_for_condition
from webhook.model.names import NON_PREEMPTIBLE_LABEL, POLICY_ANNOTATION, STORED_POLICY


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
@pytest.mark.parametrize("asked", STORED_POLICY)
def test_a_class_takes_each_of_the_four_policies_and_can_be_applied_again(cluster, asked, flags):
    is_ours = asked.startswith("NonPreemptible")
    written = priority_class("special", 5, preemptionPolicy=asked)
    for _ in range(2):
        assert ("drift" in cluster.kubectl("apply", *flags, "-f-", stdin=written).stderr) == is_ours
    stored = cluster.api.get(written)
    assert stored["preemptionPolicy"] == STORED_POLICY[asked]
    annotations = stored["metadata"].get("annotations", {})
    assert annotations.get(POLICY_ANNOTATION) == (asked if is_ours else None)
    created = wait_for(lambda: cluster.api.create(pod(None, "special"))).body
    assert (NON_PREEMPTIBLE_LABEL in created["metadata"].get("labels", {})) == is_ours


@pytest.mark.parametrize("where", ["preemptionPolicy", "policy"])
def test_any_other_policy_is_refused_with_the_legal_values(cluster, where):
    reason = refusal(cluster.api.create(priority_class("odd", 5, **{where: "Sometimes"})))
    assert all(value in reason for value in ["Sometimes", *STORED_POLICY])


@pytest.mark.parametrize(
    ("rules", "allowed", "refused"),
    [
        ({"allowedClassNames": ["batch", "prod"]}, ["batch", "prod"], ["standard", None]),
        ({"maxPriority": "standard"}, [None, "batch", "standard"], ["prod"]),
        ({"maxPriority": 999}, ["batch"], ["standard"]),
        ({"allowedPreemptionPolicies": ["Never"]}, ["patient"], ["batch", "pinned", None]),
        ({"allowedPreemptionPolicies": ["PreemptLowerPriority"]}, ["batch"], ["pinned"]),
    ],
)
def test_a_policy_admits_only_what_it_allows(cluster, rules, allowed, refused):
    cluster.given(
        *classes(),
        priority_class("patient", 1, preemptionPolicy="Never"),
        priority_class("pinned", 2, policy="NonPreemptible"),
        policy("tenants", select=cluster.here, **rules),
    )
    elsewhere = cluster.api.within(cluster.new_namespace())
    for name in allowed:
        assert cluster.api.create(pod(None, name))
    for name in refused:
        assert 'PriorityPolicy "tenants"' in refusal(cluster.api.create(pod(None, name)))
        assert elsewhere.create(pod(None, name))


@pytest.mark.parametrize("name", ["system-cluster-critical", "system-node-critical"])
def test_a_tenant_with_a_ceiling_cannot_use_a_system_class(cluster, name):
    alice = cluster.tenant()
    assert alice.create(pod(None, name), dry_run=True)
    cluster.given(*classes(), policy(maxPriority="prod"))
    assert name in refusal(alice.create(pod(None, name)))
    assert cluster.api.within("kube-system").create(pod(None, name))


def test_every_policy_that_selects_a_pod_must_pass(cluster):
    cluster.given(*classes(), policy("a", maxPriority="prod"), policy("b", maxPriority="batch"))
    assert 'PriorityPolicy "b"' in refusal(cluster.api.create(pod(None, "standard")))


def test_a_namespace_is_covered_by_its_labels_from_its_first_pod(cluster):
    cluster.given(*classes(), policy(select={"tenant": "true"}, maxPriority="batch"))
    for _ in range(10):
        fresh = cluster.api.within(cluster.new_namespace({"tenant": "true"}))
        assert refusal(fresh.create(pod(None, "prod")))


@pytest.mark.parametrize(("mode", "warnings"), [("Warn", 1), ("Audit", 0)])
def test_a_policy_on_trial_admits_and_records(cluster, mode, warnings):
    cluster.given(*classes(), policy("trial", mode=mode, maxPriority="batch"))
    reply = cluster.api.create(pod("high", "prod"))
    assert (reply.status, len(reply.warnings)) == (201, warnings)
    [record] = wait_for(lambda: cluster.audit(name="high", decision="allow"))
    assert [(f["source"], f["mode"]) for f in record["findings"]] == [
        ("PriorityPolicy/trial", mode)
    ]


BAD_SELECTOR = {"matchExpressions": [{"key": "team", "operator": "In"}]}


@pytest.mark.parametrize(
    ("obj", "field"),
    [
        (policy(maxPriority={"name": "batch", "value": 1}), "spec.maxPriority"),
        (policy(maxPriority={}), "spec.maxPriority"),
        (policy(maxPriority=2000000001), "spec.maxPriority"),
        (policy(mode="Loud"), "spec.mode"),
        (policy(minRuntime="soon"), "spec.minRuntime"),
        (policy(allowedPreemptionPolicies=["Often"]), "spec.allowedPreemptionPolicies"),
        (policy(namespaceSelector=BAD_SELECTOR), "spec.namespaceSelector"),
        (quota("q", tier(cpu=1, up_to={})), "spec.tiers[0].upTo"),
        (quota("q", tier("a", cpu=1), tier("b", cpu="1K")), "spec.tiers[1].hard"),
        (quota("q", tier(cpu="-1")), "spec.tiers[0].hard"),
        (quota("q", tier(cpu="lots%")), "spec.tiers[0].hard"),
        (quota("q", tier(cpu="-5%")), "spec.tiers[0].hard"),
        (quota("q", {"name": "low", "hard": {"pods": [1]}}), "spec.tiers[0].hard"),
        (quota("q", tier(hard={"request.cpu": 1})), "spec.tiers[0].hard"),
        (quota("q", tier(hard={"limits.nvidia.com/gpu": 1})), "spec.tiers[0].hard"),
        (quota("q", tier(cpu=1, from_=10, up_to=5)), "spec.tiers[0]"),
        (quota("q", tier(cpu="1%"), capacity={"minimum": {"cpu": "x"}}), "spec.capacity.minimum"),
    ],
)
def test_a_bad_object_is_refused_by_field(cluster, obj, field):
    reply = cluster.api.create(obj)
    assert 400 <= reply.status < 500
    assert field in reply.message


def test_a_missing_class_skips_only_its_rule_until_it_exists(cluster):
    cluster.given(*classes())
    early = policy(maxPriority="later", allowedClassNames=["batch", "standard"])
    assert any("later" in each for each in cluster.api.apply(early).warnings)
    condition = wait_for(lambda: cluster.api.get(early)["status"]["conditions"][0])
    assert (condition["type"], condition["status"]) == ("Ready", "False")
    assert "later" in condition["message"]
    assert cluster.api.create(pod(None, "standard"))
    assert refusal(cluster.api.create(pod(None, "prod")))
    cluster.given(priority_class("later", 500))
    wait_for_condition(cluster.api, early, "Ready")
    assert refusal(cluster.api.create(pod(None, "standard")))


def test_a_level_keeps_its_value_when_its_class_is_deleted(cluster):
    cluster.given(*classes(), ceiling := policy(maxPriority="standard"))
    cluster.api.delete("PriorityClass/standard").check()
    cluster.given(
        priority_class("witness", 1), policy("witness", maxPriority="witness", select={"a": "b"})
    )
    assert refusal(cluster.api.create(pod(None, "prod")))
    assert cluster.api.get(ceiling)["status"]["resolvedLevels"] == {"standard": 1000}


@pytest.mark.parametrize("kind", ["deployment", "stateful_set", "daemon_set", "job", "cron_job"])
def test_a_workload_whose_pods_would_be_refused_gets_a_warning(cluster, kind):
    build = getattr(builders, kind)
    cluster.given(
        *classes(),
        policy("ceiling", maxPriority="standard"),
        quota("small", tier(up_to="batch", cpu=2), daemonSets="Enforce"),
    )
    assert warning(cluster.api, build("high", pod(None, "prod")), '"ceiling"')
    # A limit stands for a missing request on a pod, though not yet on a template.
    assert warning(cluster.api, build("large", pod(None, "batch", limits={"cpu": 3})), '"small"')
    assert cluster.api.create(build("fine", pod(None, "batch", cpu=1)), dry_run=True).warnings == []


def test_a_new_rule_warns_of_the_pods_that_break_it(cluster):
    cluster.given(*classes(), pod("offender", "prod", cpu=3))
    assert warning(cluster.api, policy(maxPriority="batch"), "pod")
    assert warning(cluster.api, quota("small", tier(cpu=2)), "requests.cpu")
    assert cluster.api.apply(policy(maxPriority="prod")).warnings == []
    assert cluster.api.apply(quota("ample", tier(cpu=3))).warnings == []


def test_a_percentage_with_no_minimum_gets_a_warning(cluster):
    assert warning(cluster.api, quota("share", tier(cpu="60%")), "minimum")


def test_deleting_a_class_in_use_warns(cluster):
    cluster.given(*classes(), pod(None, "batch"))
    [text] = wait_for(lambda: cluster.api.delete("PriorityClass/batch", dry_run=True).warnings)
    assert "1 pod" in text
    reply = cluster.api.delete("PriorityClass/prod")
    assert (reply.ok, reply.warnings) == (True, [])
