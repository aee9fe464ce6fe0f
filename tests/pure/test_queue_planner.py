import pytest

from tests.builders import flavor, node, policy, quota, tier
from tests.pure.queue_world import World, team
from webhook.decisions.queueing.planner import RETRY_DELAY
from webhook.decisions.queueing.usage import queue_usage
from webhook.model.names import SYSTEM_CRITICAL
from webhook.model.queues import PREEMPTED, RESERVED_LABEL
from webhook.model.shapes import MIRROR_ANNOTATION
from webhook.model.steps import finish

STOP, NEXT, LOWER = "MayStopSearch", "TryNextFlavor", "LowerPriority"
TOLERATION = {"key": "spot", "operator": "Exists"}


def standard(cpu, **limits):
    limits = {f"{key}Limit": {"cpu": value} for key, value in limits.items()}
    return flavor("standard", cpu=cpu, nodeLabels={"pool": "standard"}, **limits)


def spot(cpu=8):
    return flavor("spot", cpu=cpu, nodeLabels={"pool": "spot"}, tolerations=[TOLERATION])


def full(*flavors, **spec):
    """Four pods of priority 0 fill `standard`, and `a-urgent` arrives."""
    world = World(team("a", standard(4), *flavors, **{"within": LOWER} | spec))
    world.fill("a", 4, flavor="standard")
    world.add("a-urgent", 2, 10)
    return world


def lent(**spec):
    """Queue b runs eight pods, four of them on a's quota."""
    owner = team("a", standard(4), spot(), cohort="c", **{"reclaim": "Any", "preempt": STOP} | spec)
    world = World(owner, team("b", standard(4), cohort="c"))
    world.fill("b", 8, 1, 5)
    return world.settle()


def test_pods_go_by_priority_then_age_and_a_large_one_blocks_no_smaller_one():
    world = World(team("a", standard(4)))
    for name, cpu, priority in [("a-old", 1, 0), ("a-new", 1, 0), ("a-3", 3, 9), ("a-2", 2, 5)]:
        world.add(name, cpu, priority)
    world.settle()
    assert [name for name in world.pods if world.where(name) == "standard"] == ["a-old", "a-3"]
    assert world.told("a-2").message.endswith('waits for 2 requests.cpu in flavor "standard"')
    assert (world.told("a-3").status, world.told("a-2").status) == ("True", "False")


def test_a_release_adds_the_flavor_to_what_the_pod_has():
    world = World(team("a", standard(0), spot()))
    own = {"key": "gpu", "operator": "Exists"}
    world.add("a1", nodeSelector={"zone": "z"}, tolerations=[own], gates=["other"])
    world.add("a2", tolerations=[TOLERATION])
    spec = world.settle().pods["a1"]["spec"]
    assert spec["nodeSelector"] == {"zone": "z", "pool": "spot"}
    assert spec["tolerations"] == [own, TOLERATION]
    assert spec["schedulingGates"] == [{"name": "other"}]
    assert world.pods["a2"]["spec"]["tolerations"] == [TOLERATION]


@pytest.mark.parametrize(
    ("fields", "where", "says"),
    [
        ({"nodeSelector": {"pool": "spot"}}, "spot", "admitted"),
        ({"cpu": 5}, "spot", "admitted"),
        ({"cpu": 9}, "Inadmissible", 'never fit: it needs 9 requests.cpu in flavor "standard"'),
        ({"nodeSelector": {"pool": "gpu"}}, "Inadmissible", 'rules out flavor "spot"'),
        ({"cpu": None, "memory": "1Ti"}, "standard", "admitted"),
    ],
)
def test_a_flavor_that_cannot_take_the_pod_is_skipped(fields, where, says):
    world = World(team("a", standard(4), spot()))
    world.add("a1", **fields)
    assert world.settle().where("a1") == where
    assert says in world.told("a1").message


def test_a_resource_that_one_flavor_rations_is_not_free_in_another():
    gpu = flavor("gpu", nominalQuota={"cpu": 4, "requests.example.com/gpu": 1})
    world = World(team("a", standard(4), gpu))
    world.fill("a", 2, requests={"example.com/gpu": 1})
    assert [world.settle().where(name) for name in ("a1", "a2")] == ["gpu", "Pending"]


@pytest.mark.parametrize(
    ("borrower", "lender", "cohort", "admitted"),
    [
        (standard(2), standard(4), "c", 6),
        (standard(2), standard(4), "other", 2),
        (standard(2, borrowing=1), standard(4), "c", 3),
        (standard(2), standard(4, lending=3), "c", 5),
        (standard(2, lending=0), standard(4, lending=0), "c", 2),
        (standard(2), spot(), "c", 2),
    ],
)
def test_borrowing_ends_at_the_limits(borrower, lender, cohort, admitted):
    world = World(team("a", borrower, cohort="c"), team("b", lender, cohort=cohort))
    world.fill("a", 10)
    assert sum(world.settle().where(name) == "standard" for name in world.pods) == admitted


def test_an_owner_goes_before_a_borrower_of_higher_priority():
    world = World(team("a", standard(1), cohort="c"), team("b", standard(0), cohort="c"))
    world.add("b1", 1, 10)
    world.add("a1")
    assert (world.settle().where("a1"), world.where("b1")) == ("standard", "Pending")


@pytest.mark.parametrize(("borrow", "where"), [(None, "standard"), (NEXT, "spot")])
def test_when_can_borrow(borrow, where):
    owner = team("a", standard(0), spot(), cohort="c", borrow=borrow)
    world = World(owner, team("b", standard(4), cohort="c"))
    world.add("a1")
    assert world.settle().where("a1") == where


@pytest.mark.parametrize(
    ("room", "spec", "where", "evicted"),
    [
        (8, {}, "spot", []),
        (8, {"preempt": STOP}, "standard", ["a4", "a3"]),
        (8, {"preempt": STOP, "within": "Never"}, "spot", []),
        (1, {}, "standard", ["a4", "a3"]),
        (1, {"within": "Never"}, "Pending", []),
    ],
)
def test_when_can_preempt(room, spec, where, evicted):
    world = full(spot(room), **spec).settle()
    assert (world.where("a-urgent"), world.evicted) == (where, evicted)


@pytest.mark.parametrize(
    ("running", "needs", "evicted"),
    [
        ([(2, 1), (2, 0)], 2, ["a2"]),
        ([(2, 0), (2, 1)], 2, ["a1"]),
        ([(3, 1), (1, 0)], 3, ["a1"]),
        ([(2, 0), (2, 10)], 3, []),
    ],
)
def test_victims_are_the_lowest_and_all_needed(running, needs, evicted):
    world = World(team("a", standard(4), within=LOWER))
    for index, (cpu, priority) in enumerate(running, 1):
        world.add(f"a{index}", cpu, priority, flavor="standard")
    world.add("a-urgent", needs, 10)
    assert world.settle().evicted == evicted


def test_one_victim_that_makes_room_for_two_preemptors_spares_another():
    world = World(team("a", standard(5), within=LOWER))
    world.add("a-large", 4, flavor="standard")
    world.add("a-small", 1, flavor="standard")
    world.add("a1", 1, 10)
    world.add("a2", 3, 9)
    assert world.settle().evicted == ["a-large"]
    assert world.where("a1") == world.where("a2") == "standard"


@pytest.mark.parametrize(
    ("victim", "preemptor", "rules", "evicted"),
    [
        ({}, {}, {}, True),
        ({}, {"preemptionPolicy": "Never"}, {}, False),
        ({}, {"gates": ["other"]}, {}, False),
        ({"class_name": "safe"}, {}, {}, False),
        ({}, {}, {"minRuntime": "10m"}, False),
        ({}, {}, {"minRuntime": "1s"}, True),
        ({}, {}, {"minRuntime": "10m", "yieldTo": 10}, True),
        ({}, {}, {"minRuntime": "10m", "yieldTo": 11}, False),
    ],
)
def test_who_may_preempt_whom(victim, preemptor, rules, evicted):
    world = World(team("a", standard(1), within=LOWER), policy(**rules))
    world.add("a1", flavor="standard", **victim)
    world.wait(1)
    world.add("a-urgent", 1, 10, **preemptor)
    assert bool(world.settle().evicted) == evicted


def test_a_preemptor_waits_for_its_victims_and_their_room_is_kept():
    world = full().settle(reaping=False)
    world.remove("a4")
    world.add("a-small")
    world.settle(reaping=False)
    assert (world.where("a-urgent"), world.where("a-small")) == ("Preempting", "Pending")
    # A finalizer keeps the object, but not its charge.
    world.wait(61)
    assert world.settle(reaping=False).where("a-urgent") == "standard"
    assert (world.evicted, world.where("a-small")) == (["a4", "a3"], "Pending")


def test_a_preemptor_whose_victim_will_not_go_leaves_anothers_room_alone():
    world = World(*(team(name, standard(1), cohort="c", within=LOWER) for name in "ab"))
    world.add("a-low", flavor="standard")
    world.add("b-low", flavor="standard")
    world.budgeted = {"a-low"}
    world.add("a-urgent", 1, 99)
    world.settle().add("b-urgent", 1, 10)
    world.settle()
    assert (world.where("a-urgent"), world.where("b-urgent")) == ("Preempting", "standard")


def test_a_pod_that_is_going_anyway_is_waited_for():
    world = World(team("a", standard(2), within=LOWER))
    world.add("a-low", flavor="standard")
    world.add("a-high", 1, 99, flavor="standard")
    world.terminate("a-high")
    world.add("a-urgent", 1, 10)
    assert (world.settle().where("a-urgent"), world.evicted) == ("standard", [])


@pytest.mark.parametrize(
    ("spec", "priority", "where", "evicted"),
    [
        ({}, 0, "standard", 2),
        ({"preempt": NEXT}, 0, "spot", 0),
        ({"reclaim": "Never"}, 9, "spot", 0),
        ({"reclaim": LOWER}, 5, "spot", 0),
        ({"reclaim": LOWER}, 6, "standard", 2),
    ],
)
def test_an_owner_reclaims_what_it_lent(spec, priority, where, evicted):
    world = lent(**spec)
    world.add("a1", 2, priority)
    assert (world.settle().where("a1"), len(world.evicted)) == (where, evicted)


def test_a_borrower_keeps_its_own_nominal_quota():
    world = lent()
    world.fill("a", 6)
    world.settle()
    assert [world.where(f"a{index}") for index in range(1, 7)] == 4 * ["standard"] + 2 * ["spot"]
    assert sorted(world.evicted) == ["b5", "b6", "b7", "b8"]


@pytest.mark.parametrize(("sizes", "evicted"), [((1, 1, 4), ["b2", "b1"]), ((6,), ["b1"])])
def test_a_pod_that_straddles_the_nominal_quota_goes_only_if_no_other_can(sizes, evicted):
    owner = team("a", standard(2), cohort="c", reclaim="Any")
    world = World(owner, team("b", standard(4), cohort="c"))
    for index, cpu in enumerate(sizes, 1):
        world.add(f"b{index}", cpu, flavor="standard")
    world.add("a1", 2)
    assert world.settle().evicted == evicted


def test_a_borrower_goes_before_the_queues_own_pods():
    owner = team("a", standard(2), cohort="c", reclaim="Any", within=LOWER)
    world = World(owner, team("b", standard(0), cohort="c"))
    world.add("b1", 1, 99, flavor="standard")
    world.add("a1", flavor="standard")
    world.add("a-urgent", 1, 10)
    assert world.settle().evicted == ["b1"]


def test_a_victim_that_a_budget_holds_is_passed_over():
    world = full()
    world.budgeted = {"a4"}
    assert sorted(world.settle().evicted) == ["a2", "a3"]
    assert world.pod("a4").condition(PREEMPTED) is None


@pytest.mark.parametrize(("borrowed", "deleted"), [(True, 2), (False, 0)])
def test_a_budget_keeps_borrowed_quota_only_until_the_deadline(borrowed, deleted):
    world = lent() if borrowed else full()
    world.budgeted = set(world.pods)
    if borrowed:
        world.add("a-urgent", 2)
    world.settle().wait(299)
    assert world.settle().evicted == []
    world.wait(2)
    assert len(world.settle().evicted) == deleted


def test_a_long_grace_period_keeps_borrowed_quota_only_until_the_deadline():
    owner = team("a", standard(1), cohort="c", reclaim="Any")
    world = World(owner, team("b", standard(0), cohort="c"))
    world.add("b1", flavor="standard", terminationGracePeriodSeconds=10**7)
    world.add("a1")
    for seconds, where in [(299, "Preempting"), (2, "Preempting"), (61, "standard")]:
        world.settle(reaping=False).wait(seconds)
        assert world.settle(reaping=False).where("a1") == where


PASS, REJECT, ASK = ("True",), ("False", "Rejected"), ("Unknown", "PreemptionRequired")


@pytest.mark.parametrize(
    ("delays", "answers", "where", "evicted"),
    [
        (True, {}, "Preempting", 0),
        (True, {"x": PASS}, "Preempting", 0),
        (True, {"y": PASS}, "Preempting", 0),
        (True, {"x": PASS, "y": PASS}, "standard", 2),
        (True, {"x": PASS, "y": REJECT}, "Rejected", 0),
        (True, {"x": ASK, "y": REJECT}, "Rejected", 0),
        (True, {"x": PASS, "y": ("False", "Retry")}, "Retry", 0),
        (True, {"x": PASS, "y": ("False", "Thinking")}, "Preempting", 0),
        (True, {"x": ASK}, "Reserved", 2),
        (False, {"x": PASS}, "Reserved", 2),
    ],
)
def test_victims_wait_for_the_checks_that_delay_preemption(delays, answers, where, evicted):
    world = full(checks={"x": True, "y": delays}).settle()
    assert all(world.pod(f"a{index}").condition(PREEMPTED) is None for index in range(1, 5))
    for check, answer in answers.items():
        world.answer("a-urgent", check, *answer)
    assert (world.settle().where("a-urgent"), len(world.evicted)) == (where, evicted)


def test_victims_are_chosen_afresh_after_the_checks():
    world = full(checks={"x": True}).settle()
    world.remove("a1")
    world.answer("a-urgent", "x", "True")
    assert world.settle().evicted == ["a4"]


def test_a_preemptor_that_a_check_delays_gives_way_to_a_more_urgent_one():
    world = World(team("a", standard(1), within=LOWER, checks={"x": True}))
    world.add("a-low", flavor="standard")
    world.add("a-middle", 1, 5)
    world.settle().add("a-high", 1, 10)
    world.settle().answer("a-high", "x", "True")
    assert (world.settle().where("a-high"), world.where("a-middle")) == ("standard", "Pending")


def test_a_pod_cannot_take_over_victims_that_only_another_may_reclaim():
    owner = team("a", standard(2), cohort="c", within=LOWER, reclaim="Any", checks={"x": True})
    world = World(owner, team("b", standard(2), cohort="c"))
    world.add("b1", 4, flavor="standard")
    world.add("a-small", 2)
    world.add("a-large", 3, 10)
    world.settle(reaping=False)
    assert (world.where("a-small"), world.where("a-large")) == ("Preempting", "Pending")


def test_a_retry_gives_the_quota_back_and_the_checks_start_again():
    world = World(team("a", standard(1), checks={"x": False, "y": False}))
    world.fill("a", 2)
    world.settle().answer("a1", "x", "True")
    world.answer("a1", "y", "False", "Retry")
    assert (world.settle().where("a1"), world.where("a2")) == ("Retry", "Reserved")
    world.remove("a2")
    assert world.settle().where("a1") == "Retry"
    world.wait(RETRY_DELAY)
    assert world.settle().told("a1").message.endswith('waits for check "x", check "y"')


def test_a_rejection_is_for_good():
    world = World(team("a", standard(1), checks={"x": False}))
    world.add("a1")
    world.settle().answer("a1", "x", *REJECT)
    world.settle().answer("a1", "x", "True")
    assert world.settle().where("a1") == "Rejected"
    assert world.pod("a1").label(RESERVED_LABEL) is None


def test_a_reservation_on_borrowed_quota_is_reclaimed_too():
    owner = team("a", standard(1), cohort="c", reclaim="Any")
    world = World(owner, team("b", standard(0), cohort="c", checks={"x": False}))
    world.add("b1")
    assert world.settle().where("b1") == "Reserved"
    world.add("a1")
    assert (world.settle().where("a1"), world.where("b1")) == ("standard", "Pending")


@pytest.mark.parametrize(("mode", "evicted"), [("Enforce", 0), ("Warn", 2)])
def test_a_pod_that_a_tier_would_refuse_waits_and_evicts_nobody(mode, evicted):
    world = full()
    world.given(quota("cap", tier("high", from_=10, cpu=1), mode=mode))
    assert len(world.settle().evicted) == evicted
    assert ('PriorityQuota "cap", tier "high"' in world.told("a-urgent").message) != bool(evicted)


def test_a_tier_on_one_pool_sends_the_rest_to_another_flavor():
    pool = {"nodeSelector": {"matchLabels": {"pool": "standard"}}}
    world = World(team("a", standard(4), spot()), quota("cap", tier(cpu=1), capacity=pool))
    world.fill("a", 2)
    assert [world.settle().where(name) for name in world.pods] == ["standard", "spot"]


OWNED = {"ownerReferences": [{"kind": "DaemonSet", "name": "x", "controller": True}]}
BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [BY_NAME]}}
AGENT = {"metadata": OWNED, "affinity": {"nodeAffinity": REQUIRED}}


@pytest.mark.parametrize(
    ("fields", "used"),
    [
        ({}, [1000, 0]),
        ({"nodeName": "cheap"}, [0, 1000]),
        ({"nodeName": None, "nodeSelector": {"pool": "spot"}}, [0, 1000]),
        ({"metadata": OWNED}, [1000, 0]),
        (AGENT, [0, 0]),
        (AGENT | {"queued": True, "flavor": "spot"}, [0, 1000]),
        ({"annotations": {MIRROR_ANNOTATION: "x"}}, [0, 0]),
        ({"priority": SYSTEM_CRITICAL}, [0, 0]),
        ({"status": {"phase": "Succeeded"}}, [0, 0]),
    ],
)
def test_pods_from_before_the_queue_are_counted_where_they_run(fields, used):
    world = World(node("cheap", labels={"pool": "spot"}))
    world.add("a1", **{"queued": False} | fields)
    world.given(team("a", standard(4), spot()))
    [usage] = finish(queue_usage(world.view, world.now))
    assert [each.used["requests.cpu"] for each in usage.flavors] == used
