"""`check` gives the verdicts of the real API server with the webhook."""

import random
from pathlib import Path

import pytest
import yaml

from tests.builders import (
    classes,
    container,
    deployment,
    flavor,
    manifest,
    node,
    pod,
    policy,
    priority_class,
    queue,
    quota,
    resource_quota,
    runtime_class,
    sidecar,
    tier,
)
from tests.cluster.harness import wait_for
from tests.commands import as_yaml, checked, run, run_json, said
from webhook.commands.files import fields
from webhook.commands.files.kinds import KINDS
from webhook.data import EXAMPLES


def agrees(result, reply):
    """The same verdict, and for an admitted pod the same class, priority and queue."""
    assert (result["decision"] == "allow") == reply.ok, (result, reply)
    if reply.ok:
        spec, labels = reply.body["spec"], reply.body["metadata"].get("labels", {})
        real = (
            spec.get("priorityClassName", ""),
            spec["priority"],
            labels.get("tierguard.dev/queue"),
        )
        assert (result["priorityClassName"], result["priority"], result["queue"]) == real


def test_the_examples(cluster):
    results = run_json("check", "-R", EXAMPLES)["results"]
    files = sorted({each["file"] for each in results}, key=lambda name: "classes" not in name)
    objects = [each for file in files for each in yaml.safe_load_all(Path(file).read_text())]
    by_name = {each["name"]: each for each in results}
    assert len(objects) == len(results)
    makers = [each for each in objects if each["kind"] in ("Pod", "Deployment")]
    try:
        cluster.given(*(each for each in objects if each not in makers))
        for each in sorted(makers, key=lambda each: each["kind"] != "Pod"):
            metadata = each["metadata"]
            result = by_name.pop(metadata.get("name") or metadata["generateName"])
            reply = cluster.api.create(each)
            if each["kind"] == "Pod":
                agrees(result, reply)
            else:
                api = cluster.api.within(metadata["namespace"])
                wait_for(lambda api=api: len(api.list("Pod")), result["admitted"])
    finally:
        cluster.api.within("default").delete("ResourceQuota/standard-pods")
    assert {each["decision"] for each in by_name.values()} == {"allow"}


def generated_rules(chance, here):
    def maybe(*objects):
        return [each for each in objects if chance.random() < 0.6]

    mode = chance.choice(["Enforce", "Enforce", "Warn"])
    tiers = [tier(up_to="batch", cpu="30%"), tier("room", refuse_up_to="standard", cpu=9)]
    tiers += maybe(tier("limited", {"limits.cpu": 4}, from_="prod"))
    defaults = {"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"cpu": "300m"}}
    return [
        *classes(),
        priority_class("calm", 50, preemptionPolicy="NonPreemptiblePreemptNever"),
        runtime_class("heavy", cpu="250m"),
        node(cpu=10),
        *maybe(
            priority_class("usual", 500, globalDefault=True),
            manifest(
                "v1", "LimitRange", "range", spec={"limits": [defaults | {"max": {"cpu": "2"}}]}
            ),
            resource_quota("plain", {"pods": 16}),
            resource_quota("scoped", {"requests.cpu": 2}, ["standard"]),
            policy(select=here, defaultClassName="batch", maxPriority="standard", mode=mode),
        ),
        quota("q", *tiers, select=here),
    ]


def generated_pod(chance, name):
    def resources():
        cpu = chance.choice(["100m", "0.5", 1, 3])
        return chance.choice([{}, {"cpu": cpu}, {"cpu": cpu}, {"limits": {"cpu": cpu}}])

    oddities = [
        {"priority": 100},
        {"preemptionPolicy": "Never"},
        {"runtimeClassName": "heavy"},
        {"runtimeClassName": "absent"},
        {"overhead": {"cpu": "1"}},
        {"gates": ["wait"]},
        {"initContainers": [sidecar(**resources()), container("first", **resources())]},
        {"labels": {"tierguard.dev/non-preemptible": "true"}},
    ]
    class_name = chance.choice([None, None, "batch", "standard", "prod", "calm", "absent"])
    spec = chance.choice(oddities) if chance.random() < 0.5 else {}
    return pod(name, class_name, containers=[container(**resources())], **spec)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(each, marks=pytest.mark.soak) for each in range(4, 40))]
)
def test_generated_cases(cluster, seed):
    chance = random.Random(seed)
    rules = generated_rules(chance, cluster.here)
    pods = [generated_pod(chance, f"pod-{index}") for index in range(50)]
    results = checked(*pods, *rules, flags=["-n", cluster.namespace])
    cluster.given(*rules)
    live = checked(
        *pods, flags=["--cluster", "--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace]
    )
    for each in pods:
        name, reply = each["metadata"]["name"], cluster.api.create(each)
        agrees(results[name], reply)
        agrees(live[name], reply)
    assert {results[each["metadata"]["name"]]["decision"] for each in pods} == {"allow", "deny"}


def test_a_queue_takes_the_pods_that_check_says_it_does(cluster):
    team = queue("team", flavor(cpu=1), select=cluster.here)
    pods = [pod("small", cpu=1), pod("huge", cpu=2), pod("pinned", nodeName="n1")]
    pods.append(pod("critical", "system-node-critical"))
    results = checked(team, *pods, flags=["-n", cluster.namespace])
    cluster.given(team)
    for each in pods:
        agrees(results[each["metadata"]["name"]], cluster.api.create(each))
    told = wait_for(
        lambda: next(
            (
                x
                for x in cluster.api.get("Pod/huge")["status"]["conditions"]
                if x["reason"] == "Inadmissible"
            ),
            None,
        )
    )
    assert told["message"] in said(results["huge"])


def test_with_the_cluster_a_workload_replaces_its_own_pods(cluster):
    def check(obj):
        flags = ["--cluster", "--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace]
        return checked(obj, flags=flags)[obj["metadata"]["name"]]

    def web(replicas, cpu=1):
        return deployment("web", pod(class_name="batch", cpu=cpu), replicas=replicas)

    cluster.given(
        *classes(), quota("q", tier(cpu=4), select=cluster.here), web(3), pod("lone", cpu=1)
    )
    wait_for(lambda: len(cluster.api.list("Pod")), 4)
    assert "would stall" in said(check(web(3)))
    assert [check(each)["admitted"] for each in (web(3), web(5), web(3, 2), web(9, "500m"))] == [
        3,
        3,
        1,
        6,
    ]
    assert check(pod("lone", cpu=1))["decision"] == "allow"
    assert check(pod("new", cpu=1))["decision"] == "deny"
    assert "not found" in said(check(pod("lost", namespace="absent")))
    assert "cannot change" in said(check(priority_class("batch", 5)))
    assert "uses 4 of 2" in said(check(quota("q", tier(cpu=2), select=cluster.here)))


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_a_dump_of_what_runs_is_admitted_and_counted_once(cluster, output):
    web = deployment("web", pod(class_name="batch", cpu=1), replicas=3)
    cluster.given(*classes(), node(), quota("q", tier(cpu=4)), web)
    cluster.running(cluster.given(pod("lone", cpu=1)))
    wait_for(lambda: len(cluster.api.list("Pod")), 4)
    kinds = "all,priorityclasses,priorityquotas,nodes,namespaces"
    dump = cluster.kubectl("get", kinds, "--show-managed-fields", "-o", output).stdout
    report = run_json("check", "-", stdin=dump)
    admitted = {each["name"]: each["admitted"] for each in report["results"] if each["pods"]}
    assert (report["refused"], admitted) == (0, {"web": 3, "lone": 1})


def test_no_real_field_is_taken_for_a_slip(cluster):
    def every_field(schema, schemas):
        """A value in which each field that the API server knows is there, and empty."""
        schema = schema.get("allOf", [schema])[0]
        schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        if "items" in schema:
            item = every_field(schema["items"], schemas)
            return item and [item]
        known = schema.get("properties", {})
        return {key: every_field(each, schemas) for key, each in known.items()} or None

    for kind, (version, model) in KINDS.items():
        root = "api" if version == "v1" else "apis"
        schemas = cluster.api.request("GET", f"/openapi/v3/{root}/{version}").body
        schemas = schemas["components"]["schemas"]
        [name] = [each for each in schemas if each.endswith(f".{version.split('/')[-1]}.{kind}")]
        problems = []
        assert "metadata" in fields.tidy(every_field(schemas[name], schemas), model, problems)
        assert not problems, kind


def changed(obj, **spec):
    return obj | {"spec": obj["spec"] | spec}


def test_what_check_calls_invalid_is_what_kubectl_cannot_apply(cluster):
    good = quota("q", tier(cpu=1))
    labelled = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: %s}\n"
    labelled += "spec: {containers: [{name: a, image: a}]}"
    texts = [labelled % f"{{a: {value}}}" for value in ("y", "'y'", "08", "1e3", "2027-01-04", "~")]
    texts += map(
        as_yaml,
        [
            good,
            changed(good, mode=None),
            changed(good, mode="warn"),
            changed(good, pre="Namespace"),
            changed(good, tiers=[tier(cpu=1), tier(pods=1)]),
            changed(good, tiers=[tier(cpu="1K")]),
            changed(good, tiers=[tier(cpu=1, up_to={"name": "a", "value": 1})]),
            changed(good, tiers=[{"name": "low", "hard": {"cpu": 0.5}}]),
            priority_class("high", 1_000_000_001),
            priority_class("odd", 1, policy="Sometimes"),
            pod(cpu=2, limits={"cpu": 1}),
            pod(requests={"example.com/gpu": 1}),
            pod(limits={"example.com/gpu": 1}),
        ],
    )
    accepted = [
        cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=text, check=False).returncode
        == 0
        for text in texts
    ]
    assert [run("check", "-", stdin=text).exit_code for text in texts] == [
        0 if each else 2 for each in accepted
    ]
