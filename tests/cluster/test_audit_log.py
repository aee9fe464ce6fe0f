"""One line for each decision, which neither leaks a pod's content nor holds up admission."""

import json
import os
from datetime import UTC, datetime, timedelta

from tests.builders import classes, container, pod, policy, priority_class, quota, review, tier
from tests.cluster.harness import concurrently, wait_for
from tests.cluster.verdicts import refusal


def test_a_refusal_is_a_line_with_the_rule_and_the_numbers(cluster):
    cluster.given(*classes(), quota("headroom", tier(up_to="batch", cpu=60)))
    cluster.given(pod("first", "batch", cpu=58))
    reason = refusal(cluster.tenant("alice").create(pod("train-7", "batch", cpu=4)))
    [record] = wait_for(lambda: cluster.audit(name="train-7"))
    expected = {
        "v": 1,
        "user": "alice",
        "operation": "CREATE",
        "resource": "pods",
        "namespace": cluster.namespace,
        "priorityClassName": "batch",
        "priority": 100,
        "dryRun": False,
        "decision": "deny",
    }
    assert {key: record[key] for key in expected} == expected
    assert abs(datetime.fromisoformat(record["time"]) - datetime.now(UTC)) < timedelta(minutes=5)
    finding = {
        "source": "PriorityQuota/headroom",
        "generation": 1,
        "rule": "low",
        "mode": "Enforce",
        "message": reason,
        "requested": {"requests.cpu": "4"},
        "used": {"requests.cpu": "58"},
        "hard": {"requests.cpu": "60"},
    }
    assert [{key: each[key] for key in finding} for each in record["findings"]] == [finding]


def test_each_of_many_concurrent_decisions_is_one_line(cluster):
    cluster.given(quota("q", tier(pods=40)))
    pods = {f"pod-{index}": pod(f"pod-{index}") for index in range(100)}
    replies = concurrently(cluster.api.create, pods.values())
    expected = [(name, "allow" if ok else "deny") for name, ok in zip(pods, replies, strict=True)]

    def recorded():
        records = cluster.audit(resource="pods", operation="CREATE", namespace=cluster.namespace)
        return sorted((each["name"], each["decision"]) for each in records)

    wait_for(recorded, sorted(expected))


def test_a_dry_run_is_marked_and_a_generated_name_is_given(cluster):
    unnamed = pod() | {"metadata": {"generateName": "job-"}}
    name = cluster.api.create(unnamed, dry_run=True).check()["metadata"]["name"]
    [record] = wait_for(lambda: cluster.audit(name=name))
    assert (record["dryRun"], record["decision"], record["findings"]) == (True, "allow", [])


def test_a_refusal_while_resolving_is_a_line_too(bare):
    refusal(bare.api.create(pod("lost", "missing")))
    [record] = wait_for(lambda: bare.audit(name="lost"))
    assert record["decision"] == "deny"


def test_a_pods_content_is_never_logged(cluster):
    secret = "hunter2"
    app = container(cpu=1, command=[secret], env=[{"name": "PASSWORD", "value": secret}])
    cluster.given(quota("q", tier(cpu=1)))
    for name in ("admitted", "refused"):
        cluster.api.create(pod(name, containers=[app], annotations={"note": secret}))
    wait_for(lambda: cluster.audit(name="refused", decision="deny"))
    assert secret not in json.dumps([cluster.audit(), cluster.logs()])


def test_a_users_text_stays_on_its_line(bare):
    user = 'eve"}\n{"decision": "allow"}\x1b[2J'
    bare.review("/validate", pod("odd", priority=0), userInfo={"username": user}, dryRun=True)
    [record] = wait_for(lambda: bare.audit(name="odd"))
    assert record["user"] == user


def test_a_change_to_a_rule_is_a_line_with_the_old_and_new_spec(cluster):
    cluster.given(policy("tenants", maxPriority=1), policy("tenants", maxPriority=2))
    cluster.api.delete("PriorityPolicy/tenants").check()

    def ceiling(spec):
        return spec and spec["maxPriority"]["value"]

    def changes():
        return [
            (x["user"], x["operation"], ceiling(x.get("oldSpec")), ceiling(x.get("newSpec")))
            for x in cluster.audit(resource="prioritypolicies")
        ]

    expected = [("CREATE", None, 1), ("UPDATE", 1, 2), ("DELETE", 2, None)]
    wait_for(changes, [("admin", *each) for each in expected])


def test_a_change_to_a_class_is_a_line(cluster):
    cluster.given(priority_class("gold", 4242))
    [record] = wait_for(lambda: cluster.audit(resource="priorityclasses", name="gold"))
    assert record["newSpec"]["value"] == 4242


def test_the_verdict_is_in_the_audit_annotations(bare):
    bare.given(policy("tenants", maxPriority=-1))
    annotations = bare.review("/validate", pod(priority=0)).body["response"]["auditAnnotations"]
    assert annotations["decision"] == "deny"
    assert "PriorityPolicy/tenants" in json.dumps(annotations)
    assert not any("/" in key for key in annotations)


def test_a_stuck_destination_stalls_no_review_and_every_lost_record_is_counted(bare, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    replica = bare.start_replica(f"--audit-log={pipe}")
    try:
        # Nobody reads the pipe yet, and these come to more than a replica buffers.
        bulky = review(pod(priority=0), bare.namespace, userInfo={"username": "u" * 2**20})
        for _ in range(50):
            assert replica.hooks.request("POST", "/validate", bulky).body["response"]["allowed"]
        dropped = bare.metric("tierguard_audit_dropped_total", replica)
        assert dropped > 0
        # Open for writing too, so that it does not end between the replica's batches.
        with open(os.open(pipe, os.O_RDWR), "rb") as log:
            kept = confessed = 0
            for record in map(json.loads, log):
                kept += "decision" in record
                confessed += record.get("dropped", 0)
                if kept + confessed >= 50:
                    break
                if kept + dropped == 50:
                    # The line about a gap is written with the next record, or at the end.
                    replica.terminate()
        assert (kept, confessed) == (50 - dropped, dropped)
    finally:
        replica.stop()
