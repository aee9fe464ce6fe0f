"""`usage`, `explain` and `replay`, on a real control plane."""

import json
import random

import pytest

from tests.builders import (
    classes,
    flavor,
    node,
    pod,
    policy,
    priority_class,
    queue,
    quota,
    resource_quota,
    tier,
)
from tests.cluster.harness import BARE, cluster_fixture, wait_for
from tests.commands import as_yaml, run, run_json

stock = cluster_fixture(**BARE, replicas=0, install=False)
pair = cluster_fixture("function", **BARE, replicas=2, flags=["--exempt-namespaces=free"])


def kubeconfig(cluster, folder, user=None, **changes):
    """As a user has it: with the test's namespace, in a context that is not the current one."""
    config = json.loads(cluster.kubeconfig.read_text())
    [context] = config["contexts"]
    context["context"]["namespace"] = cluster.namespace
    config["contexts"].append({"name": "other", "context": {"cluster": "sandbox"}})
    config["current-context"] = "other"
    for each in (config["users"][0]["user"], config["clusters"][0]["cluster"]):
        each.update({key: value for key, value in changes.items() if key in each})
    if user:
        config["users"][0]["user"]["as"] = user
    (path := folder / "kubeconfig").write_text(json.dumps(config))
    return ["--kubeconfig", path, "--context", context["name"]]


def test_usage_shows_each_limit_and_who_is_behind_it(cluster, tmp_path):
    flags, here, other = kubeconfig(cluster, tmp_path), cluster.namespace, cluster.new_namespace()
    cluster.given(
        *classes(),
        node(cpu=20),
        quota("all", tier(up_to="batch", cpu="50%")),
        quota("each", tier(cpu=4), per="Namespace"),
        resource_quota("scoped", {"pods": 4}, ["batch"]),
        queue("team", flavor(cpu=3), select=cluster.here),
    )
    cluster.running(cluster.given(pod("a", "batch", cpu=2)))
    cluster.given(pod("waits", "batch", cpu=2), pod("b", "batch", cpu=3, namespace=other))

    def lines(*more):
        items = run_json("usage", *flags, *more)["items"]
        return {
            each["name"]: (line["used"], line["hard"], list(line["topNamespaces"].items()))
            for each in items
            for line in each["lines"]
        }

    assert lines() == {
        "all": ("5", "10", [(other, "3"), (here, "2")]),
        "each": ("3", "4", [(other, "3"), (here, "2")]),
        "scoped": ("2", "4", [(here, "2")]),
        "team": ("2", "3", [(here, "2")]),
    }
    assert lines("-n", here)["each"] == ("2", "4", [(here, "2")])
    assert set(lines("-n", other)) == {"all", "each"}
    shown = run("usage", *flags)
    assert f"{'█' * 10}{'░' * 10}  50%" in shown.stdout and "1 pending" in shown.stdout
    assert not shown.stderr


def test_explain_tells_a_running_pods_story(cluster, tmp_path):
    flags = kubeconfig(cluster, tmp_path)
    thresholds = [{"users": ["descheduler"], "threshold": {"name": "standard"}}]
    rules = {"minRuntime": "1h", "yieldTo": "prod", "evictionThresholds": thresholds}
    cluster.given(*classes(), node(cpu=10), quota("q", tier(cpu="50%")))
    cluster.given(policy("tenants", defaultClassName="batch", **rules))
    cluster.running(cluster.given(pod("a", cpu=2)))
    charge = {"source": "PriorityQuota/q", "part": "low", "key": "requests.cpu", "amount": "2"}
    wait_for(
        lambda: run_json("explain", "a", *flags)["charges"], [charge | {"used": "2", "hard": "5"}]
    )
    shown = run("explain", "pod/a", *flags).stdout
    for part in (
        '"batch" is the default of PriorityPolicy/tenants',
        "minRuntime: protected until",
        "priority 10000 or higher: prod, system-cluster-critical",
        "user descheduler may not evict it",
    ):
        assert part in shown
    cluster.api.delete("PriorityClass/batch").check()
    assert "has since been deleted" in run("explain", "a", *flags).stdout
    cluster.given(priority_class("batch", 7))
    assert "changed value to 7; the pod keeps 100" in run("explain", "a", *flags).stdout


def test_explain_says_why_a_pod_waits(cluster, tmp_path):
    flags = kubeconfig(cluster, tmp_path)

    def waiting(name):
        return "\n".join(run_json("explain", name, *flags)["waiting"])

    cluster.given(node(cpu=1), pod("large", cpu=2), pod("gated", gates=["theirs"]))
    wait_for(lambda: "Insufficient cpu" in waiting("large"))
    assert "not Tierguard's: theirs" in waiting("gated")
    spec = {"admissionChecks": [{"name": "budget"}], "preemption": {"withinQueue": "LowerPriority"}}
    cluster.given(queue("team", flavor(cpu=9), select=cluster.here, **spec), pod("queued", cpu=1))
    wait_for(lambda: 'PodQueue "team": holds quota' in waiting("queued"))
    large = run_json("explain", "large", *flags)
    assert large["charges"][0]["source"] == "PodQueue/team"
    assert 'PodQueue "team" may preempt it for a pod of priority 1 or higher' in large["preemption"]


def test_a_tenant_is_told_which_right_is_missing(cluster, tmp_path):
    cluster.given(*classes(), pod("a", "batch"))
    cluster.tenant("alice")
    flags = kubeconfig(cluster, tmp_path, "alice")
    explained = run("explain", "a", *flags)
    assert explained.exit_code == 0 and "Priority 100" in explained.stdout
    assert "deleted" not in explained.stdout
    assert "you need the right to list priorityclasses" in explained.stderr
    for arguments in (["usage"], ["check", "-", "--cluster"], ["explain", "a", "-n", "default"]):
        result = run(*arguments, *flags, stdin=as_yaml(pod()))
        assert result.exit_code == 2 and "you need the right to" in result.stderr


def test_credentials_may_come_from_a_plugin_and_from_several_files(cluster, tmp_path, monkeypatch):
    cluster.given(pod("a"))
    config = json.loads(cluster.kubeconfig.read_text())
    [user] = config.pop("users")
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": user["user"]})
    user["user"] = {"exec": {"apiVersion": version, "command": "echo", "args": [answer]}}
    files = {tmp_path / "a": config, tmp_path / "b": {"users": [user]}}
    for path, content in files.items():
        path.write_text(json.dumps(content))
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert run_json("explain", "a", "-n", cluster.namespace)["notes"] == []


def test_a_cluster_without_tierguard_is_called_that(stock, tmp_path):
    flags = kubeconfig(stock, tmp_path)
    usage = run("usage", *flags)
    assert usage.exit_code == 2 and "does not define PriorityPolicy" in usage.stderr
    check = run("check", "-", "--cluster", *flags, stdin=as_yaml(quota("q", tier(pods=0)), pod()))
    assert check.exit_code == 1
    assert "not registered" in check.stdout and "no replica" in check.stdout
    assert "not found in namespace" in run("explain", "absent", *flags).stderr


def test_a_kubeconfig_that_does_not_work_is_called_that(stock, tmp_path):
    def error(*flags):
        result = run("usage", *flags)
        assert result.exit_code == 2
        return result.stderr

    assert "credentials; log in" in error(*kubeconfig(stock, tmp_path, token="expired"))
    assert "cannot load credentials" in error(*kubeconfig(stock, tmp_path), "--context", "typo")
    for text in ("", "words", "[1]", "a: [", "clusters: 1\ncontexts: 2\ncurrent-context: a"):
        (tmp_path / "bad").write_text(text)
        assert "cannot load credentials" in error("--kubeconfig", tmp_path / "bad")
    stock.plane.processes["kube-apiserver"].kill()
    assert "no answer from" in error(*kubeconfig(stock, tmp_path))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 6))]
)
def test_a_recorded_run_replays_to_the_recorded_verdicts(pair, tmp_path, seed):
    chance = random.Random(seed)
    spaces = [pair.new_namespace(), pair.new_namespace({"tenant": "true"})]
    rules = [
        policy(select={"tenant": "true"}, defaultClassName="batch", maxPriority="standard"),
        quota("all", tier(up_to="batch", cpu="40%")),
        quota("each", tier(cpu=7), per="Namespace"),
        quota("trial", tier(pods=4), mode="Warn"),
    ]
    pair.given(*classes(), node(cpu=10), *rules)
    running, expected = [], []

    def seen_by_all(uid, gone):
        pods = [each["pod"] for each in pair.audit(event="pod")]
        return sum(each["uid"] == uid and ("shape" not in each) == gone for each in pods) == 2

    for index in range(60):
        if running and chance.random() < 0.3:
            gone = running.pop(chance.randrange(len(running)))
            pair.api.delete(gone).check()
            wait_for(lambda uid=gone["metadata"]["uid"]: seen_by_all(uid, True))
            continue
        class_name = chance.choice([None, "batch", "standard", "prod"])
        new = pod(
            f"pod-{index}", class_name, cpu=chance.randint(1, 2), namespace=chance.choice(spaces)
        )
        if reply := pair.api.create(new):
            running.append(reply.body)
            wait_for(lambda uid=reply.body["metadata"]["uid"]: seen_by_all(uid, False))
        if reply.warnings or not reply:
            expected.append((f"pod-{index}", "allow" if reply else "deny"))
    # The server's own settings count for the commands, too.
    free = as_yaml(*[pod("huge", cpu=99, namespace=name) for name in ("kube-system", "default")])
    flags = ["--cluster", "--kubeconfig", pair.kubeconfig]
    assert run_json("check", "-", *flags, stdin=free)["refused"] == 2
    for replica in pair.replicas:
        replica.stop()

    (tmp_path / "rules.yaml").write_text(as_yaml(*rules))
    logs = [replica.audit_log for replica in pair.replicas]
    report = run_json("replay", *logs, "--with", tmp_path / "rules.yaml")
    assert [(each["name"], each["decision"]) for each in report["cases"]] == expected
    assert all(each["recorded"] == each["decision"] for each in report["cases"])
    denied = sum(decision == "deny" for _, decision in expected)
    assert run_json("audit", *logs)["denied"] == denied > 5
