"""The shipped registration with no replica behind it, and the ways to switch it off."""

import socket

import pytest
from click.testing import CliRunner

from tests import builders as make
from tests.cluster.harness import cluster_fixture, wait_for
from tests.cluster.terminal import shell
from tests.rendering import MANIFESTS, documented, helm
from webhook.commands import manifests, off
from webhook.commands.sandbox.registration import KINDS, wait_for_configurations
from webhook.model.names import EXEMPT_NAMESPACES, QUEUE_GATE, QUEUE_LABEL, SYSTEM_CLASSES

plane = cluster_fixture(replicas=0, scheduler=False, controller_manager=False, kubelet=False)
DOWN = "failed calling webhook"


@pytest.fixture
def outage(plane):
    """Call it to register a port that refuses connections. It returns the configurations."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        install = manifests.objects(url, plane.plane.authority.certificate)

        def begin():
            configurations = [obj for obj in install if obj["kind"] in KINDS]
            plane.given(*configurations)
            wait_for_configurations(plane.api)
            return configurations

        yield begin
        plane.unregister()


def queued(name=None, *other_gates, **spec):
    return make.pod(name, gates=[*other_gates, QUEUE_GATE], labels={QUEUE_LABEL: "a"}, **spec)


def test_only_what_could_take_quota_or_protection_fails_closed(plane, outage):
    api = plane.api
    gated, twice, ours = make.pod(gates=["a"]), make.pod(gates=["a", "b"]), queued(None, "a")
    plain = make.pod(cpu=1)
    plane.given(gated, twice, ours, plain)
    outage()

    def label(pod, labels, subresource=""):
        return api.patch(pod, {"metadata": {"labels": labels}}, subresource)

    def keep_gates(pod, *names):
        return api.patch(pod, {"spec": {"schedulingGates": [{"name": name} for name in names]}})

    refused = {
        "create": api.create(make.pod()),
        "last gate": keep_gates(gated),
        "our gate": keep_gates(ours, "a"),
        "add our label": label(plain, {"tierguard.dev/non-preemptible": "true"}),
        "add it through status": label(plain, {"tierguard.dev/flavor": "a"}, "status"),
        "change our label": label(ours, {QUEUE_LABEL: "b"}),
        "remove our label": label(ours, {QUEUE_LABEL: None}),
    }
    assert [name for name, reply in refused.items() if DOWN not in reply.message] == []
    keep_gates(twice, "b").check()
    keep_gates(ours, QUEUE_GATE).check()
    label(plain, {"app": "web"}).check()
    label(ours, {"app": "web"}).check()


def test_the_cluster_can_recover_and_clean_up(plane, outage):
    api = plane.api
    pods = held, evicted, preempted = [queued(), make.pod(), make.pod()]
    held["metadata"]["finalizers"] = ["example.com/hold"]
    # Applying our namespace bare also lifts its Pod Security level, which these pods would fail.
    plane.given(*pods, *map(make.namespace, EXEMPT_NAMESPACES))
    outage()

    for name in EXEMPT_NAMESPACES:
        api.within(name).create(make.pod(), dry_run=True).check()
    for name in SYSTEM_CLASSES:
        api.create(make.pod(None, name)).check()
    for obj in (make.deployment("web"), make.priority_class("new", 1), make.policy()):
        api.create(obj).check()
        api.delete(obj).check()

    binding = make.manifest("v1", "Binding", evicted["metadata"]["name"], target={"name": "n"})
    api.post(evicted, "binding", binding).check()
    api.patch(evicted, {"status": {"phase": "Running"}}, "status").check()
    api.post(evicted, "eviction", make.eviction(evicted)).check()
    api.delete(evicted, gracePeriodSeconds=0).check()

    scheduler = api.as_user("system:kube-scheduler")
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    scheduler.patch(preempted, {"status": {"conditions": [mark]}}, "status").check()
    scheduler.delete(preempted).check()

    api.delete(held).check()
    api.patch(held, {"metadata": {"finalizers": None}}).check()
    assert [api.get(pod) for pod in pods] == [None] * 3


def test_a_pod_with_very_many_labels_can_still_lose_its_finalizer(plane, outage):
    pod = make.pod(labels={f"l{number}": "" for number in range(40_000)})
    pod["metadata"]["finalizers"] = ["example.com/hold"]
    plane.api.create(pod).check()
    outage()
    plane.api.delete(pod).check()
    plane.api.patch(pod, {"metadata": {"finalizers": None}}).check()
    assert plane.api.get(pod) is None


def test_the_optional_policy_keeps_tenants_off_the_system_classes(plane, outage):
    outage()
    folder = MANIFESTS / "optional/system-classes"
    plane.kubectl("apply", "-k", folder)

    def create(api, name):
        return api.create(make.pod(None, name), dry_run=True)

    for name in SYSTEM_CLASSES:
        wait_for(lambda name=name: "kept for the cluster" in create(plane.api, name).message)
        create(plane.api.within("kube-system"), name).check()
    plane.kubectl("delete", "-k", folder)
    wait_for(lambda: create(plane.api, "system-node-critical"))


def off_with_kubectl(plane):
    first, *rest = documented("operations.md", "With kubectl alone").splitlines(keepends=True)
    shell(plane, first)
    wait_for_configurations(plane.api)
    shell(plane, "".join(rest))


def off_as_the_uninstall_job(plane):
    job = {name: obj for name, obj in helm().items() if name.endswith("/tierguard-off")}
    plane.given(*(obj for obj in job.values() if obj["kind"] != "Job"))
    token = plane.api.post(job["ServiceAccount/tierguard-off"], "token", {"spec": {}}).check()
    account = plane.api.as_user("system:serviceaccount:tierguard-system:tierguard-off")
    wait_for(lambda: account.request("GET", "/api/v1/pods?limit=1"))
    kubeconfig = plane.plane.write_kubeconfig("off", token["status"]["token"])
    arguments = job["Job/tierguard-off"]["spec"]["template"]["spec"]["containers"][0]["args"]
    shell(plane, f"KUBECONFIG={kubeconfig} tierguard {' '.join(arguments)}")


@pytest.mark.parametrize("switch_off", [off_with_kubectl, off_as_the_uninstall_job])
def test_after_the_off_switch_nothing_of_ours_holds_a_pod_back(plane, outage, switch_off):
    elsewhere = plane.new_namespace()
    ours = {"app.kubernetes.io/managed-by": "tierguard"}
    plane.given(
        queued("alone"),
        queued("shared", "theirs", namespace=elsewhere),
        make.pod("other", gates=["theirs"]),
        make.disruption_budget("ours", {"a": "b"}, namespace=elsewhere, labels=ours),
        make.disruption_budget("theirs", {"a": "b"}),
    )
    outage()
    switch_off(plane)

    wait_for(lambda: plane.api.create(make.pod(), dry_run=True))
    pods = plane.api.list("Pod", everywhere=True)
    gates = {pod["metadata"]["name"]: pod["spec"].get("schedulingGates") for pod in pods}
    assert gates == {"alone": None, "shared": [{"name": "theirs"}], "other": [{"name": "theirs"}]}
    budgets = plane.api.list("PodDisruptionBudget", everywhere=True)
    assert [budget["metadata"]["name"] for budget in budgets] == ["theirs"]


def test_stay_off_holds_against_self_heal_until_it_is_lifted(plane, outage):
    configurations = outage()
    for _ in range(2):
        shell(plane, "tierguard off --stay-off")
        for configuration in configurations:
            assert "Tierguard is switched off" in plane.api.apply(configuration).message
    shell(plane, documented("operations.md", "Under GitOps"))
    wait_for(lambda: plane.api.apply(configurations[0]))


def test_the_off_switch_names_a_pod_that_resists_and_releases_the_rest(plane, outage, monkeypatch):
    plane.given(queued("stuck"), queued("free"))
    foreign = outage()[-1]
    foreign["metadata"]["name"] = "foreign"
    for entry in foreign["webhooks"]:
        entry["matchConditions"] = [{"name": "stuck", "expression": "request.name == 'stuck'"}]
    plane.given(foreign)
    wait_for_configurations(plane.api)
    monkeypatch.setattr(off, "PATIENCE", 3)
    result = CliRunner().invoke(off.command, [f"--kubeconfig={plane.kubeconfig}"])
    assert result.exit_code == 1
    assert f"1 could not be removed. The first is Pod {plane.namespace}/stuck" in result.stderr
    assert "schedulingGates" not in plane.api.get("Pod/free")["spec"]
