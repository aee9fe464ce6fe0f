"""A ResourceQuota with a PriorityClass scope gets the API server's own verdicts and wording."""

import random
import re
from collections import Counter

import pytest
from kubernetes.utils import parse_quantity

from tests.builders import (
    classes,
    container,
    namespace,
    pod,
    resource_quota,
    runtime_class,
    sidecar,
)
from tests.cluster.harness import BARE, cluster_fixture, wait_for
from tests.cluster.verdicts import admitted, lacks_room, refusal, warning

# Only the in-tree plugin decides. With no controller to recount behind it, its usage is exact.
stock = cluster_fixture(**BARE | {"disabled_plugins": (), "replicas": 0, "install": False})
on_trial = cluster_fixture("function", **BARE, flags=["--resource-quota-mode=Warn"])

CLASSES = ["batch", "standard", "prod"]
GPU = "nvidia.com/gpu"
# For each key, a unit and the most units that a generated quota allows. Under a scope, the API
# server accepts neither ephemeral storage nor huge pages.
KEYS = {
    **dict.fromkeys(["pods", "count/pods", f"requests.{GPU}"], ("", 8)),
    **dict.fromkeys(["cpu", "requests.cpu", "limits.cpu"], ("00m", 250)),
    **dict.fromkeys(["memory", "requests.memory", "limits.memory"], ("00Mi", 250)),
}
SCOPES = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "CrossNamespacePodAffinity",
]


def random_quota(rng, name):
    operator = rng.choice(["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"])
    names = rng.sample(CLASSES, rng.randint(1, 2)) if operator.endswith("In") else None
    scope = rng.choice([*SCOPES, *[None] * 5])
    keys = ["pods", "count/pods"] if scope == "BestEffort" else list(KEYS)
    hard = {
        key: f"{rng.randint(1, KEYS[key][1])}{KEYS[key][0]}"
        for key in rng.sample(keys, rng.randint(1, min(3, len(keys))))
    }
    built = resource_quota(name, hard, names, operator=operator)
    if scope and rng.random() < 0.5:
        built["spec"]["scopes"] = [scope]
    elif scope:
        expression = {"scopeName": scope, "operator": "Exists"}
        built["spec"]["scopeSelector"]["matchExpressions"].append(expression)
    return built


def random_resources(rng, completeness):
    requests, limits = {}, {}
    for resource, unit in (("cpu", "m"), ("memory", "Mi")):
        amount = rng.choice([0, 1, 100, 250, 500, 1000, 1024, 2000])
        if rng.random() < completeness:
            requests[resource] = f"{amount}{unit}"
        if rng.random() < completeness:
            limits[resource] = f"{amount + rng.choice([0, 0, 500])}{unit}"
    if rng.random() < 0.25:
        limits[GPU] = rng.randint(1, 2)
    return {"requests": requests, "limits": limits}


def random_pod(rng, name):
    completeness = rng.choice([0, 0.7, 1, 1, 1])

    def several(prefix, kinds, least):
        names = (f"{prefix}-{index}" for index in range(rng.randint(least, least + 2)))
        return [rng.choice(kinds)(each, **random_resources(rng, completeness)) for each in names]

    reach = rng.choice([{"namespaces": ["other"]}, {"namespaceSelector": {}}, {}])
    term = {"topologyKey": "zone", **reach}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    whole = {"cpu": "12", "memory": "12Gi"}
    extras = {
        "runtimeClassName": "boxed",
        "activeDeadlineSeconds": 600,
        "affinity": {rng.choice(["podAffinity", "podAntiAffinity"]): required},
        "resources": {
            rng.choice(["requests", "limits"]): dict(
                rng.sample(sorted(whole.items()), rng.randint(1, 2))
            )
        },
        "gates": ["example.com/wait"],
    }
    return pod(
        name,
        rng.choice([*CLASSES, None]),
        containers=several("app", [container], 1),
        initContainers=several("init", [container, sidecar], 0),
        **{key: value for key, value in extras.items() if rng.random() < 0.25},
    )


def open_quota(api, built):
    """Does what its controller would: the in-tree plugin reads only a quota's status."""
    hard = api.create(built).check()["spec"]["hard"]
    api.patch(built, {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}, "status").check()


def wait_until_enforced(cluster):
    """Quotas arrive in order, so once this last one is enforced, all are."""
    api = cluster.api.within(cluster.new_namespace())
    open_quota(api, resource_quota("last", {"pods": 0}, ["batch"]))
    wait_for(lambda: "exceeded quota" in api.create(pod(None, "batch"), dry_run=True).message)


def verdict(reply):
    """The status, the kind of refusal, the quota that it names, and the rest of its words."""
    found = re.search(r"(exceeded|failed) quota: ([\w-]+)(.*)", reply.message)
    return (reply.status, *(found.groups() if found else (reply.message, "", "")))


def thousandths(used):
    return {key: parse_quantity(value) * 1000 for key, value in used.items()}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 11))]
)
def test_generated_pods_get_the_in_tree_plugins_verdicts_and_usage(bare, stock, seed):
    rng = random.Random(seed)
    quotas = {
        f"seed-{seed}-{index}": [random_quota(rng, f"q{n}") for n in range(rng.randint(1, 3))]
        for index in range(40)
    }
    for cluster in (stock, bare):
        cluster.given(*classes(), runtime_class("boxed", cpu="250m", memory="120Mi"))
        for name, built in quotas.items():
            cluster.given(namespace(name))
            for each in built:
                if cluster is stock:
                    open_quota(stock.api.within(name), each)
                else:
                    bare.api.within(name).create(each).check()
        wait_until_enforced(cluster)

    outcomes = Counter()
    for name, built in quotas.items():
        for index in range(20):
            candidate = random_pod(rng, f"pod-{index}")
            theirs, ours = (verdict(c.api.within(name).create(candidate)) for c in (stock, bare))
            # Of several quotas that refuse, the plugin names any one.
            compared = 4 if ours[2] == theirs[2] else 2
            assert ours[:compared] == theirs[:compared], (candidate, built)
            outcomes[theirs[1]] += 1
    assert set(outcomes) == {"", "exceeded", "failed"}
    assert min(outcomes.values()) >= 30, outcomes

    charged = {
        (each["metadata"]["namespace"], each["metadata"]["name"]): thousandths(
            each["status"]["used"]
        )
        for each in stock.api.list("ResourceQuota", everywhere=True)
        if each["metadata"]["namespace"] in quotas
    }
    assert len(charged) == sum(map(len, quotas.values()))
    wait_for(lambda: {key: x for key, x in our_usage(bare).items() if key[0] in quotas}, charged)


def our_usage(cluster):
    found = cluster.replica.ops.request("GET", "/usage").check()["resourceQuotas"]
    return {
        (each["namespace"], each["name"]): {x["key"]: x["used"] for x in each["limits"]}
        for each in found
    }


def enforce(cluster, hard):
    cluster.given(*classes(), built := resource_quota("scoped", hard, ["batch"]))
    wait_until_enforced(cluster)
    return built


def test_beside_the_in_tree_plugin_a_pod_is_charged_once(cluster):
    built = enforce(cluster, {"requests.cpu": 3})
    assert admitted(cluster.api.create(pod(None, "batch", cpu=1)) for _ in range(5)) == 3
    wait_for(lambda: cluster.api.get(built)["status"]["used"], {"requests.cpu": "3"})


def test_status_is_never_written(bare):
    built = enforce(bare, {"pods": 1})
    assert admitted(bare.api.create(pod(None, "batch")) for _ in range(2)) == 1
    assert not bare.api.get(built).get("status")


def test_a_quota_with_no_priority_scope_is_not_ours(bare):
    bare.given(*classes(), resource_quota("plain", {"pods": 0}))
    wait_until_enforced(bare)
    assert bare.api.create(pod(None, "batch"))


def test_a_changed_limit_and_a_deletion_take_effect(bare):
    built = enforce(bare, {"pods": 0})
    assert refusal(bare.api.create(pod(None, "batch"))) == (
        "exceeded quota: scoped, requested: pods=1, used: pods=0, limited: pods=0"
    )
    bare.given(resource_quota("scoped", {"pods": 1}, ["batch"]))
    wait_for(lambda: bare.api.create(pod(None, "batch")))
    assert lacks_room(bare.api.create(pod(None, "batch")))
    bare.api.delete(built).check()
    wait_for(lambda: bare.api.create(pod(None, "batch")))


def test_a_deadline_moves_a_pod_into_the_terminating_scope(bare):
    pods = [pod(None, "batch") for _ in range(2)]
    scoped = resource_quota("scoped", {"pods": 1}, ["batch"], scopes=["Terminating"])
    bare.given(*classes(), scoped, *pods)
    wait_until_enforced(bare)
    deadline = {"spec": {"activeDeadlineSeconds": 600}}
    assert admitted(bare.api.patch(each, deadline) for each in pods) == 1


def test_the_mode_of_all_resource_quotas_is_a_flag(on_trial):
    on_trial.given(*classes(), resource_quota("scoped", {"pods": 0}, ["batch"]))
    assert warning(on_trial.api, pod(None, "batch"), "exceeded quota: scoped")
    assert on_trial.api.create(pod(None, "batch"))
