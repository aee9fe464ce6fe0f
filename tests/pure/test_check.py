"""What `check` says of pods and workloads, with no cluster."""

import json
import subprocess
import sys

import pytest

from tests.builders import (
    classes,
    cron_job,
    daemon_set,
    deployment,
    flavor,
    job,
    namespace,
    node,
    pod,
    policy,
    priority_class,
    queue,
    quota,
    resource_quota,
    tier,
    workload,
)
from tests.commands import as_yaml, checked, run, run_json, said
from webhook.commands.files import reader
from webhook.data import EXAMPLES

ONE_CPU = pod(class_name="batch", cpu=1)


def four_cpus(**spec):
    return [*classes(), quota("q", tier(up_to="batch", cpu=4), **spec)]


def stored(obj, owner=None, **labels):
    metadata = {"uid": obj["metadata"]["name"], "resourceVersion": "7", "labels": labels}
    if owner:
        kind, name = owner.split("/")
        metadata["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return obj | {"metadata": obj["metadata"] | metadata}


@pytest.mark.parametrize(
    ("maker", "pods", "admitted"),
    [
        (deployment("w", ONE_CPU), 1, 1),
        (deployment("w", ONE_CPU, replicas=4), 4, 4),
        (deployment("w", ONE_CPU, replicas=2_000_000_000), 2_000_000_000, 4),
        (deployment("w", ONE_CPU, replicas=0), 0, 0),
        (job("w", ONE_CPU, parallelism=9, completions=5), 5, 4),
        (cron_job("w", ONE_CPU, suspend=True), 0, 0),
        # Counted, and never refused.
        (daemon_set("w", ONE_CPU), 6, 6),
        (daemon_set("w", pod(class_name="batch", cpu=1, nodeSelector={"odd": "1"})), 3, 3),
    ],
)
def test_a_workloads_pods_are_counted(maker, pods, admitted):
    nodes = [node(labels={"odd": str(index % 2)}) for index in range(6)]
    result = checked(maker, *nodes, *four_cpus())["w"]
    assert (result["pods"], result["admitted"]) == (pods, admitted)
    assert result["decision"] == ("allow" if admitted == pods else "deny")


def test_the_exit_code_tells_a_refusal_from_a_finding_on_trial():
    crowd = deployment("w", ONE_CPU, replicas=5)
    enforced = run("check", "-", stdin=as_yaml(crowd, *four_cpus()))
    assert enforced.exit_code == 1 and "4/5    partly refused" in enforced.stdout
    warned = run("check", "-", stdin=as_yaml(crowd, *four_cpus(mode="Warn")))
    assert warned.exit_code == 0 and "would be refused (Warn mode)" in warned.stdout


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ({"preemptionPolicy": "Never"}, "name a class that has the preemptionPolicy you want"),
        ({"priority": 5}, 'class "batch" gives 100; leave the field out'),
        ({"priorityClassName": "gold"}, "create it, or name another"),
        ({"runtimeClassName": "kata"}, 'RuntimeClass "kata" not found'),
    ],
)
def test_the_api_servers_own_refusals_come_with_their_fix(spec, fix):
    result = checked(*classes(), pod("a", "batch", namespace="kube-system", **spec))["a"]
    assert result["decision"] == "deny" and fix in said(result)


def test_a_default_comes_from_the_policy_before_the_cluster():
    results = checked(
        *classes(),
        priority_class("usual", 7, globalDefault=True),
        policy(select={"tenant": "true"}, defaultClassName="batch"),
        namespace("ml", {"tenant": "true"}),
        pod("tenant", namespace="ml"),
        pod("chosen", "usual", namespace="ml"),
        pod("other"),
    )
    assert [results[name]["priority"] for name in ("tenant", "chosen", "other")] == [100, 7, 7]


@pytest.mark.parametrize(
    ("replicas", "strategy", "warning"),
    [
        (3, {}, None),
        (4, {}, "surge of 1 pod would not fit (room for 0), so it would be slower"),
        (4, {"rollingUpdate": {"maxUnavailable": 0}}, "so it would stall"),
        (3, {"rollingUpdate": {"maxSurge": "100%"}}, "surge of 3 pods would not fit (room for 1)"),
        (4, {"rollingUpdate": {"maxSurge": 0}}, None),
        (4, {"type": "Recreate"}, None),
    ],
)
def test_a_surge_that_would_not_fit_gets_a_warning(replicas, strategy, warning):
    result = checked(*four_cpus(), deployment("w", ONE_CPU, replicas=replicas, strategy=strategy))[
        "w"
    ]
    assert result["decision"] == "allow"
    assert warning in said(result) if warning else not said(result)


def test_a_dump_counts_each_pod_once():
    hashed = {"pod-template-hash": "5d8f"}
    objects = [
        stored(deployment("web", ONE_CPU, replicas=3)),
        stored(workload("ReplicaSet", "web-5d8f", ONE_CPU, replicas=3), "Deployment/web"),
        *(stored(pod(f"web-{n}", "batch", cpu=1), "ReplicaSet/web-5d8f", **hashed) for n in "abc"),
        stored(pod("done", "batch", cpu=1, status={"phase": "Succeeded"})),
        stored(pod("fits", "batch", cpu=1)),
        stored(pod("extra", "batch", cpu=1)),
        stored(pod("agent", "batch", cpu=1), "DaemonSet/agent"),
    ]
    objects = [each | {"metadata": each["metadata"] | {"namespace": "default"}} for each in objects]
    for dumped in (objects, objects[:1] + objects[2:]):
        admitted = {name: each["admitted"] for name, each in checked(*four_cpus(), *dumped).items()}
        pods = {name: count for name, count in admitted.items() if count is not None}
        assert pods == {"web": 3, "done": 1, "fits": 1, "extra": 0, "agent": 1}


def test_a_dump_of_pods_alone_brings_its_classes():
    dumped = stored(pod("a", "gold", priority=70, nodeName="n1"), **{"tierguard.dev/flavor": "x"})
    ceiling = policy(maxPriority="gold")
    report = run_json("check", "-", stdin=json.dumps(dumped) + json.dumps(ceiling))
    assert report["refused"] == 0 and "PriorityClass/gold" in report["notes"][0]
    assert not said(report["results"][1])


def test_a_large_dump_reads_as_a_small_one_does(monkeypatch):
    pods = [stored(pod(f"p{index}", "batch", cpu=1)) for index in range(5)]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": four_cpus() + pods}, indent=1)
    small = run_json("check", "-", stdin=text)
    monkeypatch.setattr(reader, "LARGE_DUMP", 0)
    assert run_json("check", "-", stdin=text) == small and small["refused"] == 1
    assert "not a quantity" in run("check", "-", stdin=text.replace('"1"', '"1K"')).stderr


def test_exempt_namespaces_are_those_of_the_server():
    pods = [pod(name, namespace=name) for name in ("kube-system", "infra")]
    for flags, free in (([], "kube-system"), (["--exempt-namespaces", "a, infra"], "infra")):
        results = checked(policy(maxPriority=-1), *pods, flags=flags)
        assert [name for name, each in results.items() if each["admitted"]] == [free]


def test_a_namespace_that_is_not_in_the_files_is_pointed_out():
    text = as_yaml(policy(select={"tenant": "true"}, maxPriority=-1), pod("a"))
    assert "have no labels here: ml" in run("check", "-", "-n", "ml", stdin=text).stdout


def test_any_resource_quota_counts_and_its_status_does_not():
    plain = resource_quota("rq", {"pods": 2}) | {
        "status": {"hard": {"pods": 2}, "used": {"pods": 2}}
    }
    result = checked(plain, *four_cpus(), deployment("w", ONE_CPU, replicas=3))["w"]
    assert result["admitted"] == 2
    assert said(result) == "exceeded quota: rq, requested: pods=1, used: pods=2, limited: pods=2"


def test_a_queued_pod_is_admitted_and_warned_only_if_it_can_never_fit():
    results = checked(
        queue("team", flavor(cpu=4), select={}),
        job("many", pod(cpu=4), parallelism=10),
        pod("huge", cpu=5),
        pod("pinned", cpu=1, nodeName="n1"),
    )
    assert (results["many"]["queue"], results["many"]["admitted"]) == ("team", 10)
    assert not said(results["many"])
    assert "would wait for ever" in said(results["huge"])
    assert results["pinned"]["decision"] == "deny"


def test_a_protected_class_shows_in_its_pods():
    results = checked(
        priority_class("long", 5, preemptionPolicy="NonPreemptible"), pod("a", "long")
    )
    assert results["a"]["preemptionPolicy"] == "NonPreemptible" and "drift" in said(results["long"])


@pytest.mark.parametrize("name", ["check", "usage", "explain", "audit", "replay"])
def test_help_has_an_example(name):
    assert f"tierguard {name} " in run(name, "--help").stdout.partition("Example")[2]


def test_with_no_kubeconfig_the_error_says_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", "")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    result = run("usage")
    assert result.exit_code == 2 and f"no file {tmp_path}/.kube/config" in result.stderr


def test_a_check_of_files_does_not_import_the_server():
    command = [sys.executable, "-X", "importtime", "-m", "webhook", "check", EXAMPLES]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "msgspec" in imports
    assert not [
        each for each in ("aiohttp", "kubernetes", "flask", "cryptography") if each in imports
    ]
