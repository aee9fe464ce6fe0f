import random

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import node, pod, policy
from tests.pure.test_protection import MINUTE, NOW, stored, view_of
from webhook.decisions.preemptors import Preemptors, marking_scheduler
from webhook.decisions.protection import judge_preemption
from webhook.decisions.steering import COVERED, LIFT_SECONDS, REMOVAL_TAINTS, lifted, plan
from webhook.model.names import DEFAULT_SCHEDULER, STEERING_LABEL, SYSTEM_CRITICAL
from webhook.model.objects import Condition, Node
from webhook.model.pods import Pod
from webhook.model.shapes import known_pod

VICTIM = stored(100, guarded=True)
NO_VICTIMS = "0/2 nodes are available: 2 No preemption victims found for incoming pod."


def refusal(on):
    [finding] = judge_preemption(view_of(), replace(VICTIM, node=on), None, NOW).findings
    hook = 'admission webhook "preemptions.tierguard.dev"'
    return f"0/2 nodes are available. preemption: {hook} denied the request: {finding.message}"


def pending(priority, nominated="", report=NO_VICTIMS, **spec):
    conditions = [{"type": "PodScheduled", "status": "False", "message": report}] if report else []
    status = {"nominatedNodeName": nominated, "conditions": conditions}
    made = pod(priority=priority, status=status, namespace="ml", **spec)
    made["metadata"]["uid"] = made["metadata"]["name"]
    return known_pod(msgspec.convert(made, Pod))


def suspects(preemptors):
    found = (
        find(VICTIM, DEFAULT_SCHEDULER) for find in (preemptors.nominee, preemptors.next_in_line)
    )
    return tuple(each and each.shape.priority for each in found)


def index_of(pods):
    preemptors = Preemptors()
    for each in pods:
        preemptors.changed(None, each)
    return preemptors


@pytest.mark.parametrize(
    ("pods", "nominee", "next_in_line"),
    [
        ([pending(500, "n1")], 500, None),
        ([pending(500, "n2")], None, None),
        ([pending(500, "n1"), pending(SYSTEM_CRITICAL, "n1")], 500, None),
        ([pending(100, "n1"), pending(SYSTEM_CRITICAL, "n1")], SYSTEM_CRITICAL, None),
        ([pending(500, report=None), pending(200, report=refusal("n1"))], None, 500),
        ([pending(500, report=refusal("n2")), pending(200, report=refusal("n1"))], None, 200),
        ([pending(500, report=refusal("n1").replace('"', '\\"'))], None, None),
        ([pending(500, report=None, resourceClaims=[{"name": "missing"}])], None, None),
        ([pending(500, "n1", None, gates=["wait"])], None, None),
        ([pending(500, "n1", None, schedulerName="nobody")], None, None),
        ([pending(500, "n1", None, preemptionPolicy="Never")], None, None),
        ([pending(500, "n1", None, nodeName="n1")], None, None),
        ([replace(pending(500, "n1", None), charge_ends=NOW)], None, None),
    ],
)
def test_only_a_pod_that_the_scheduler_may_be_preempting_for_counts(pods, nominee, next_in_line):
    assert suspects(index_of(pods)) == (nominee, next_in_line)


@pytest.mark.parametrize(("minor", "priority"), [(32, 500), (33, SYSTEM_CRITICAL)])
def test_an_earlier_nominee_lends_nothing_where_the_scheduler_nominates_late(minor, priority):
    preemptors = index_of([pending(SYSTEM_CRITICAL, "n1"), pending(500, report=None)])
    preemptors.minor = minor
    assert preemptors.find(VICTIM, DEFAULT_SCHEDULER)[0].shape.priority == priority


@pytest.mark.parametrize(
    ("reason", "message", "scheduler"),
    [
        ("PreemptionByScheduler", "packer: preempting to accommodate a higher priority", "packer"),
        ("PreemptionByScheduler", "", DEFAULT_SCHEDULER),
        ("EvictionByEvictionAPI", "packer: preempting", None),
    ],
)
def test_the_mark_on_a_victim_names_its_scheduler(reason, message, scheduler):
    mark = Condition("DisruptionTarget", "True", reason, message)
    assert (
        marking_scheduler(replace(VICTIM, standing=replace(VICTIM.standing, conditions=(mark,))))
        == scheduler
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_index_follows_any_history_and_keeps_nothing_of_it(seed):
    choose = random.Random(seed).choice
    view, preemptors = view_of(), Preemptors()
    view.pod_listeners.append(preemptors.changed)
    for _ in range(100):
        report = choose([None, NO_VICTIMS, refusal("n1"), refusal("n2")])
        spec = {"name": choose("abcde"), "nodeName": choose([None, None, "n1"])}
        view.put_pod(pending(choose([50, 200, 500]), choose(["", "n1", "n2"]), report, **spec))
        view.remove(Pod, "ml", choose("abcdefghij"))
        fresh = index_of(view.namespace("ml").pods.values())
        assert (suspects(preemptors), preemptors.refused()) == (suspects(fresh), fresh.refused())
    for name in "abcde":
        view.remove(Pod, "ml", name)
    assert vars(preemptors) == vars(Preemptors())


def steered(value=COVERED, **fields):
    return stored(labels={STEERING_LABEL: value}, **{"guarded": True} | fields)


def planned(subject, priority, *policies, **node_spec):
    view = view_of(*policies)
    view.put(msgspec.convert(node("n1", **node_spec), Node))
    view.put_pod(subject)
    found = plan(view, view.namespace("ml"), priority, NOW)
    return "cover" if found.cover else "uncover" if found.uncover else "leave", found.contended


@pytest.mark.parametrize(
    ("subject", "priority", "policies", "expected"),
    [
        (VICTIM, 101, [], ("cover", True)),
        (VICTIM, 100, [], ("leave", False)),
        (VICTIM, None, [], ("leave", False)),
        (VICTIM, 500, [policy(yieldTo=101)], ("leave", False)),
        (stored(guarded=True, nodeName=None), 500, [], ("leave", False)),
        (stored(age=60), 500, [MINUTE], ("cover", True)),
        (stored(age=0), 500, [policy(minRuntime="1m", mode="Warn")], ("leave", False)),
        (steered(), 500, [], ("leave", True)),
        (steered(), None, [], ("leave", False)),
        (steered(guarded=False), None, [], ("uncover", False)),
        (steered(guarded=False, age=61), 500, [MINUTE], ("uncover", False)),
        (steered(lifted(NOW - LIFT_SECONDS + 1)), 500, [], ("leave", False)),
        (steered(lifted(NOW - LIFT_SECONDS)), 500, [], ("cover", True)),
        (steered("9" * 63), 500, [], ("cover", True)),
    ],
)
def test_only_protected_pods_in_a_preemptors_way_are_covered(subject, priority, policies, expected):
    assert planned(subject, priority, *policies) == expected


@pytest.mark.parametrize(
    "spec",
    [{"unschedulable": True}, *({"taints": [{"key": key}]} for key in sorted(REMOVAL_TAINTS))],
)
def test_no_pod_is_covered_on_a_node_that_is_being_emptied(spec):
    assert planned(VICTIM, 500, **spec) == ("leave", False)
    assert planned(steered(), 500, **spec) == ("uncover", False)
