import pytest

from tests.builders import flavor, pod, priority_class
from tests.pure.queue_world import decoded, team
from webhook.decisions import admission, changes
from webhook.decisions.settings import Settings
from webhook.decisions.view import View
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE, QUEUE_LABEL, SYSTEM_CRITICAL
from webhook.model.requests import Caller

TENANT = Caller("alice")
DAEMON_SETS = Caller(admission.DAEMON_SET_CONTROLLER)
KUBELET = Caller("system:node:n", ("system:nodes",))
ONE_CPU = flavor(cpu=1)


def view_of(*objects, **settings):
    view = View(Settings(**settings))
    view.load(map(decoded, [priority_class("critical", SYSTEM_CRITICAL), *objects]))
    return view


def submit(view, made, caller=TENANT, namespace="a"):
    space = view.namespace(namespace)
    changed, _ = admission.mutate(view, space, caller, decoded(made))
    return changed, admission.assess(view, space, caller, changed).verdict


def agent():
    made = pod()
    made["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "controller": True}]
    return made


@pytest.mark.parametrize(
    ("made", "caller", "namespace", "settings", "queued"),
    [
        (pod(), TENANT, "a", {}, True),
        (pod(gates=[QUEUE_GATE], labels={FLAVOR_LABEL: "x"}), TENANT, "a", {}, True),
        (agent(), TENANT, "a", {}, True),
        (agent(), DAEMON_SETS, "a", {}, False),
        (pod(nodeName="n"), KUBELET, "a", {}, False),
        (pod(None, "critical", labels={QUEUE_LABEL: "a"}), TENANT, "a", {}, False),
        (pod(), TENANT, "b", {}, False),
        (pod(), TENANT, "a", {"exempt_namespaces": ("a",)}, False),
        (pod(nodeName="n"), TENANT, "a", {"max_mode": "Warn"}, False),
    ],
)
def test_which_pods_are_queued(made, caller, namespace, settings, queued):
    changed, verdict = submit(view_of(team("a", ONE_CPU), **settings), made, caller, namespace)
    assert verdict.findings == []
    assert [gate.name for gate in changed.spec.scheduling_gates] == [QUEUE_GATE] * queued
    assert changed.metadata.labels == ({QUEUE_LABEL: "a"} if queued else {})


def test_the_first_queue_by_name_takes_the_pod():
    view = view_of(*(team(name, ONE_CPU, select={}) for name in "cbd"))
    assert submit(view, pod())[0].metadata.labels == {QUEUE_LABEL: "b"}


@pytest.mark.parametrize(
    "made",
    [
        pod(labels={QUEUE_LABEL: "a"}),
        pod(gates=[QUEUE_GATE]),
        pod(gates=[QUEUE_GATE], labels={QUEUE_LABEL: "a", FLAVOR_LABEL: "standard"}),
    ],
)
def test_a_pod_that_a_later_webhook_took_out_of_the_queue_is_refused(made):
    view = view_of(team("a", ONE_CPU))
    verdict = admission.assess(view, view.namespace("a"), TENANT, decoded(made)).verdict
    assert verdict.findings[-1].rule == "gate"


def test_a_pod_must_have_the_limits_that_its_queue_rations():
    view = view_of(team("a", flavor(nominalQuota={"limits.cpu": 1})))
    assert "must specify limits.cpu for: app" in submit(view, pod(cpu=1))[1].findings[0].message
    assert submit(view, pod(limits={"cpu": 1}))[1].allowed


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"nominalQuota": {"cpu": "lots"}}, 'nominalQuota[cpu]: "lots" is not a quantity'),
        ({"nominalQuota": {"cpu": -1}}, "is negative"),
        ({"nominalQuota": {"gpus": 1}}, "is not a pod's resource"),
        ({"nominalQuota": {"count/pods": 1}}, "use pods"),
        ({"borrowingLimit": {"memory": 1}}, "requests.memory is not in nominalQuota"),
        ({"lendingLimit": {"cpu": 2}}, "is above nominalQuota"),
        ({"nodeLabels": {"pool": "a b"}}, 'nodeLabels: "a b" is not a label value'),
        ({"tolerations": [{"value": "x"}]}, "the operator must be Exists"),
        ({"tolerations": [{"key": "a b"}]}, "is not a label key"),
        ({"tolerations": [{"key": "k", "operator": "Exists", "value": "x"}]}, "takes no value"),
        ({"tolerations": [{"key": "k", "tolerationSeconds": 1}]}, "needs the effect NoExecute"),
    ],
)
def test_a_wrong_flavor_is_refused_by_name(fields, problem):
    verdict = changes.check_rule(view_of(), decoded(team("a", ONE_CPU | fields)))
    [finding] = verdict.findings
    assert finding.message.startswith("spec.flavors[0]") and problem in finding.message
