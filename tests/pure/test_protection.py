import math
import random
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import classes, level, pod, policy, present, priority_class
from webhook.decisions.protection import judge_eviction, judge_preemption, protection
from webhook.decisions.settings import Settings
from webhook.decisions.view import View
from webhook.model.names import NON_PREEMPTIBLE_LABEL, SYSTEM_CRITICAL
from webhook.model.objects import MODES, PriorityClass, PriorityPolicy
from webhook.model.pods import Pod
from webhook.model.requests import Caller
from webhook.model.shapes import EVICT_ANNOTATION, known_pod

NOW = 1_800_000_000
DESCHEDULER = Caller("descheduler", ("robots",))


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def stored(priority=100, *, age=0, guarded=False, phase="Running", labels=None, **spec):
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(NOW - age)}
    class_name = "guarded" if guarded else "batch"
    made = pod(
        **{"namespace": "ml", "nodeName": "n1", "class_name": class_name} | spec,
        priority=priority,
        labels=labels,
        status={"phase": phase, "conditions": [scheduled]},
    )
    made["metadata"]["creationTimestamp"] = stamp(NOW - 9000)
    return known_pod(msgspec.convert(made, Pod))


def view_of(*policies, **settings):
    view = View(Settings(**settings))
    guarded = priority_class("guarded", 100, policy="NonPreemptible")
    view.load(msgspec.convert(each, PriorityClass) for each in [guarded, *classes()])
    view.load(msgspec.convert(each, PriorityPolicy) for each in policies)
    view.namespace("ml")
    view.namespace("kube-system")
    return view


def limit(threshold=None, users=("descheduler",), **fields):
    return present(threshold=level(threshold), users=users, **fields)


def limits(*thresholds, name="policy", **spec):
    return policy(name, evictionThresholds=thresholds, **spec)


def reason(strategy):
    return f"triggered by default/{strategy}: node a/b: too full"


LABEL = {NON_PREEMPTIBLE_LABEL: "true"}
MINUTE = policy(minRuntime="1m")


@pytest.mark.parametrize(
    ("policies", "victim", "preemptor", "until"),
    [
        ([], stored(), 1000, None),
        ([], stored(labels=LABEL), 1000, None),
        ([], stored(labels=LABEL, class_name=None), 1000, None),
        ([], stored(labels=LABEL, class_name="deleted"), 1000, math.inf),
        ([], stored(guarded=True), 1_000_000_000, math.inf),
        ([], stored(guarded=True), None, math.inf),
        ([], stored(guarded=True), SYSTEM_CRITICAL, None),
        ([], stored(guarded=True, nodeName=None), 1000, math.inf),
        ([MINUTE], stored(nodeName=None), 1000, None),
        ([], stored(guarded=True, phase="Succeeded"), 1000, None),
        ([], replace(stored(guarded=True), charge_ends=NOW + 30), 1000, None),
        ([MINUTE], stored(guarded=True, namespace="kube-system"), 1000, None),
        ([policy(yieldTo="prod")], stored(guarded=True), 9999, math.inf),
        ([policy(yieldTo="prod"), policy("other")], stored(guarded=True), 10000, None),
        ([policy(yieldTo="prod", mode="Warn")], stored(guarded=True), 10000, math.inf),
        ([policy(yieldTo="missing")], stored(guarded=True), SYSTEM_CRITICAL, None),
        ([MINUTE], stored(age=60), 1000, NOW + 1),
        ([MINUTE], stored(age=61), 1000, None),
        ([MINUTE], stored(age=-5), 1000, NOW + 66),
        ([MINUTE], stored(age=-86400), 1000, None),
        ([MINUTE], stored(guarded=True), 1000, math.inf),
        ([MINUTE, policy("long", minRuntime="1h", yieldTo=500)], stored(), 499, NOW + 3601),
        ([MINUTE, policy("long", minRuntime="1h", yieldTo=500)], stored(), 500, NOW + 61),
        ([policy(minRuntime="1m", select={"team": "other"})], stored(), 1000, None),
        ([policy(minRuntime="1m", mode="Audit")], stored(), 1000, None),
    ],
)
def test_a_pod_is_protected_from_a_preemptor_until(policies, victim, preemptor, until):
    found = protection(view_of(*policies), victim, preemptor, NOW)
    assert (found and found.until) == until


def test_a_refused_preemption_slows_the_scheduler_and_says_why():
    verdict = judge_preemption(view_of(MINUTE), stored(guarded=True), 1000, NOW)
    assert (verdict.allowed, verdict.code, verdict.retry_after) == (False, 429, 1)
    assert [each.message.partition(";")[0] for each in verdict.findings] == [
        'PriorityClass "guarded" is non-preemptible',
        'PriorityPolicy "policy", minRuntime: protected until 2027-01-15T08:01:01Z',
    ]


@pytest.mark.parametrize("mode", ["Warn", "Audit"])
def test_outside_enforce_mode_a_disruption_is_only_recorded(mode):
    view = view_of(limits(limit(0), minRuntime="1m"), max_mode=mode)
    preemption = judge_preemption(view, stored(guarded=True), 1000, NOW)
    eviction = judge_eviction(view, stored(guarded=True), DESCHEDULER, "", NOW)
    assert preemption.allowed
    assert eviction.allowed
    assert [each.mode for each in preemption.findings + eviction.findings] == [mode] * 5


PER_STRATEGY = limits(limit(100, strategies=["Low"]), limit(1000, strategies=["Duplicates"]))


@pytest.mark.parametrize(
    ("policies", "victim", "why", "allowed"),
    [
        ([limits(limit("standard"))], stored(999), "", True),
        ([limits(limit("standard"))], stored(1000), "", False),
        ([limits(limit(-5))], stored(-5), reason("Low"), False),
        ([limits(limit())], stored(1_000_000_000), "", True),
        ([limits(limit())], stored(SYSTEM_CRITICAL), "", False),
        ([limits(limit(0, users=["other"]))], stored(guarded=True), "", True),
        ([limits(limit(0, users=[], groups=["robots"]))], stored(), "", False),
        ([limits(limit())], stored(guarded=True), "", False),
        ([limits(limit(), yieldTo=0)], stored(guarded=True), "", False),
        ([limits(limit(), mode="Warn")], stored(guarded=True), "", True),
        ([limits(limit(), name="other"), MINUTE], stored(age=59), "", False),
        ([limits(limit(), name="other"), MINUTE], stored(age=61), "", True),
        ([MINUTE], stored(guarded=True), "", True),
        ([limits(limit(0))], stored(guarded=True, annotations={EVICT_ANNOTATION: ""}), "", True),
        ([limits(limit(0))], stored(namespace="kube-system"), "", True),
        ([PER_STRATEGY], stored(500), reason("Low"), False),
        ([PER_STRATEGY], stored(500), "triggered by default/Low", False),
        ([PER_STRATEGY], stored(500), reason("Duplicates"), True),
        ([PER_STRATEGY], stored(5000), reason("Lower"), True),
        ([PER_STRATEGY], stored(5000), "", True),
        ([PER_STRATEGY], stored(SYSTEM_CRITICAL), reason("Other"), False),
        ([PER_STRATEGY], stored(guarded=True), reason("Other"), False),
    ],
)
def test_a_named_caller_evicts_only_plain_pods_below_its_threshold(policies, victim, why, allowed):
    verdict = judge_eviction(view_of(*policies), victim, DESCHEDULER, why, NOW)
    assert (verdict.allowed, verdict.code, verdict.retry_after) == (allowed, 429, 0)


def random_case(seed):
    choose = random.Random(seed).choice
    levels = [0, 100, 1000, 10000, SYSTEM_CRITICAL]
    policies = [
        limits(
            limit(choose(levels), strategies=choose([None, ["Low"], ["Duplicates"]])),
            name=name,
            mode=choose([*MODES, "Enforce"]),
            minRuntime=choose([None, "10s", "1h"]),
            yieldTo=choose([None, *levels]),
        )
        for name in "abc"[: choose([1, 2, 3])]
    ]
    victim = stored(choose(levels), age=choose([0, 9, 10, 5000]), guarded=choose([False, True]))
    return policies, victim, choose(levels)


def test_protection_ends_when_it_says_and_only_weakens_as_the_preemptor_rises():
    timed = 0
    for seed in range(500):
        policies, victim, priority = random_case(seed)
        view = view_of(*policies)
        found = protection(view, victim, priority, NOW)
        assert judge_preemption(view, victim, priority, NOW).allowed == (found is None), seed
        assert protection(view, victim, SYSTEM_CRITICAL, NOW) is None, seed
        if found is None:
            assert protection(view, victim, priority + 1, NOW) is None, seed
            assert protection(view, victim, priority, NOW + 1) is None, seed
        elif found.until < math.inf:
            timed += 1
            assert protection(view, victim, priority, found.until - 0.001), seed
            assert protection(view, victim, priority, found.until) is None, seed
    assert timed > 20


def test_thresholds_never_affect_each_other_or_other_callers():
    outcomes = set()
    for seed in range(500):
        policies, victim, _ = random_case(seed)
        assert not judge_eviction(view_of(*policies), victim, Caller("admin"), "", NOW).findings
        victim = stored(victim.shape.priority, age=5000)
        together, *alone = (
            judge_eviction(view_of(*some), victim, DESCHEDULER, reason("Low"), NOW).findings
            for some in [policies, *([each] for each in policies)]
        )
        assert together == [finding for each in alone for finding in each], seed
        outcomes.add(len(together))
    assert outcomes == {0, 1, 2, 3}
