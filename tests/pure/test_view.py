import random

import msgspec
import pytest

from tests import builders as b
from webhook.decisions import admission, report
from webhook.decisions.view import KINDS, View
from webhook.model.pods import Pod
from webhook.model.requests import Caller
from webhook.model.steps import finish

TYPES = {kind.__name__: kind for kind in KINDS}
NAMESPACES = ["a", "b", "c"]
CLASSES = ["batch", "standard"]


def typed(obj):
    return msgspec.convert(obj, TYPES[obj["kind"]])


def view_of(*objects):
    view = View()
    view.load(map(typed, objects))
    return view


def any_object(dice):
    pick = dice.choice
    team, pool = {"team": pick("xy")}, {"pool": pick("pq")}
    match dice.randrange(8):
        case 0:
            return b.namespace(pick(NAMESPACES), team)
        case 1:
            return b.priority_class(pick(CLASSES), pick([100, 1000]))
        case 2:
            return b.node(pick("mn"), cpu=pick([4, 8]), ready=pick([True, False]), labels=pool)
        case 3:
            tiers = [b.tier(up_to=pick([100, 1000]), cpu=pick(["50%", 3]), pods=5)]
            fields = {"per": pick(["Cluster", "Namespace"]), "select": pick([None, team])}
            capacity = {"nodeSelector": b.selector(pick([{}, pool]))}
            return b.quota(pick("qr"), *tiers, capacity=capacity, **fields)
        case 4:
            hard = {pick(["cpu", "count/pods"]): 9}
            return b.resource_quota("scoped", hard, [pick(CLASSES)], namespace=pick(NAMESPACES))
    return b.pod(
        pick("ghij"),
        pick(CLASSES),
        namespace=pick(NAMESPACES),
        priority=pick([100, 1000]),
        cpu=pick([1, 2]),
        gates=pick([(), (), ["wait"]]),
        nodeSelector=pick([None, pool]),
        status={"phase": pick(["Running", "Running", "Failed"])},
    )


def usage(view):
    return finish(report.quota_usage(view.quotas)), report.scoped_usage(view)


@pytest.mark.parametrize("seed", range(40))
def test_running_totals_equal_those_of_a_fresh_start(seed):
    dice, view, stored = random.Random(seed), View(), {}
    for _ in range(150):
        obj = any_object(dice)
        key = (TYPES[obj["kind"]], obj["metadata"].get("namespace", ""), obj["metadata"]["name"])
        if dice.random() < 0.2 and obj["kind"] != "Namespace":
            stored.pop(key, None)
            view.remove(*key)
        else:
            stored[key] = obj
            view.put(typed(obj))
        assert usage(view) == usage(view_of(*stored.values()))


def used(view):
    return usage(view)[0][0].tiers[0].limits[0].used


def test_a_deleted_pod_is_charged_until_its_grace_period_has_passed():
    leaving = b.pod("leaving", namespace="a", cpu=1)
    leaving["metadata"] |= {
        "deletionTimestamp": "1970-01-01T00:01:00Z",
        "deletionGracePeriodSeconds": 30,
    }
    view = view_of(b.quota("q", b.tier(cpu=5)), leaving)
    view.advance(89)
    assert used(view) == 1000
    view.advance(91)
    assert used(view) == 0
    view.put(typed(leaving))
    assert used(view) == 0


def test_a_level_follows_its_class_and_outlives_it():
    view = view_of(b.quota("q", b.tier(up_to="batch", cpu=5)), b.pod(priority=200, cpu=1))
    assert view.quotas[0].missing == {"batch": "spec.tiers[0].upTo"}
    view.put(typed(b.priority_class("batch", 100)))
    assert used(view) == 0
    view.put(typed(b.priority_class("batch", 200)))
    view.remove(TYPES["PriorityClass"], "", "batch")
    assert (used(view), view.quotas[0].missing) == (1000, {})


def judged(view, subject):
    space = view.namespace("a")
    mutated, _ = admission.mutate(view, space, Caller("alice"), msgspec.convert(subject, Pod))
    verdict = admission.assess(view, space, Caller("alice"), mutated).verdict
    return mutated.spec.priority_class_name, [(x.rule, x.mode) for x in verdict.findings]


def test_rules_on_trial_judge_a_pod_as_enforce_would_have_defaulted_it():
    tenants = b.policy(mode="Warn", defaultClassName="batch", allowedClassNames=["batch"])
    full = b.quota("q", b.tier(from_="batch", up_to="batch", pods=0), mode="Audit")
    view = view_of(*b.classes(), tenants, full)
    assert judged(view, b.pod()) == ("", [("low", "Audit")])
    assert judged(view, b.pod(None, "prod")) == ("prod", [("allowedClassNames", "Warn")])


def test_a_broken_part_of_a_stored_object_leaves_the_rest_in_force():
    view = view_of(b.quota("q", b.tier("bad", cpu="1K"), b.tier("good", pods=0)))
    assert view.quotas[0].problems == [
        'spec.tiers[0].hard[requests.cpu]: "1K" is not a quantity, such as 500m, 2, 1k, 500M or 4Gi'
    ]
    assert judged(view, b.pod(cpu=1)) == ("", [("good", "Enforce")])


@pytest.mark.parametrize("class_names", [None, ["batch"]])
def test_what_the_in_tree_plugin_is_about_to_refuse_is_refused_first(class_names):
    native = b.resource_quota("native", {"pods": 1}, class_names, namespace="a")
    native["status"] = {"hard": {"pods": "1"}, "used": {"pods": "1"}}
    view = view_of(*b.classes(), b.quota("q", b.tier(pods=5)), native)
    assert judged(view, b.pod(None, "batch")) == ("batch", [("hard", "Enforce")])
