"""Random cohorts and histories, judged by arithmetic that shares no code with the planner."""

import random

import pytest
from msgspec.structs import replace

from tests.builders import flavor
from tests.pure.queue_world import World, team
from webhook.decisions.queueing.planner import plan
from webhook.decisions.queueing.plans import Release
from webhook.model.names import FLAVOR_LABEL
from webhook.model.queues import RESERVED_LABEL
from webhook.model.steps import finish

KEYS = ("requests.cpu", "requests.memory")
SEEDS = [range(120), pytest.param(range(120, 6000), marks=pytest.mark.soak)]
SEARCHES = ("MayStopSearch", "TryNextFlavor")


class Scenario:
    def __init__(self, seed, *, checks=True):
        self.random = chance = random.Random(seed)
        self.keys = KEYS[: chance.randint(1, 2)]
        self.queues = {
            name: team(
                name,
                *(self._flavor(each) for each in chance.sample("xy", chance.randint(1, 2))),
                cohort="c",
                within=chance.choice(["Never", "LowerPriority", "LowerPriority"]),
                reclaim=chance.choice(["Never", "LowerPriority", "Any", "Any"]),
                borrow=chance.choice(SEARCHES),
                preempt=chance.choice(SEARCHES),
                checks={"k": chance.random() < 0.5} if checks and chance.random() < 0.3 else {},
            )
            for name in "abc"[: chance.randint(1, 3)]
        }
        self.world, self.made = World(*self.queues.values()), {}

    def _flavor(self, name):
        chance = self.random
        nominal = {key: chance.randint(0, 8) for key in self.keys}
        return flavor(
            name,
            nominalQuota=nominal,
            borrowingLimit={k: chance.randint(0, 5) for k in nominal if chance.random() < 0.3},
            lendingLimit={
                k: chance.randint(0, n) for k, n in nominal.items() if chance.random() < 0.3
            },
        )

    def add(self, like=None):
        chance = self.random
        queue, fields = self.made.get(like) or (
            chance.choice(list(self.queues)),
            {
                "cpu": chance.randint(1, 4),
                "memory": chance.randint(0, 3),
                "priority": chance.randint(0, 3),
                "preemptionPolicy": "Never" if chance.random() < 0.1 else None,
                "class_name": "safe" if chance.random() < 0.1 else None,
            },
        )
        name = f"{queue}{len(self.made)}"
        self.made[name] = queue, fields
        self.world.add(name, **fields)

    def disturb(self):
        chance, world = self.random, self.world
        roll, name = chance.random(), chance.choice([*world.pods] or [None])
        if roll < 0.55 or name is None:
            for _ in range(chance.randint(1, 3)):
                self.add()
        elif roll < 0.65:
            world.remove(name)
        elif roll < 0.8:
            world.reap()
        elif roll < 0.85:
            world.wait(20)
        for name in [each for each in world.pods if world.pod(each).label(RESERVED_LABEL)]:
            if chance.random() < 0.4:
                answers = [("True",)] * 4 + [("False", "Retry"), ("Unknown", "PreemptionRequired")]
                world.answer(name, "k", *chance.choice(answers))

    def admitted(self):
        """By name: each charged pod's flavor."""
        pods = [self.world.pod(name) for name in self.world.pods]
        charged = [pod for pod in pods if pod.label(FLAVOR_LABEL) and not pod.shape.finished]
        return {pod.name: pod.label(FLAVOR_LABEL) for pod in charged}

    def used(self, placed, queue, name, key):
        pods = [pod for pod, where in placed.items() if (pod[0], where) == (queue, name)]
        return sum(self.made[pod][1][key.removeprefix("requests.")] for pod in pods)

    def specs(self, name):
        flavors = [(q, each) for q, spec in self.queues.items() for each in spec["spec"]["flavors"]]
        return {queue: each for queue, each in flavors if each["name"] == name}

    def within_quota(self, placed):
        for name, key in [(name, key) for name in "xy" for key in self.keys]:
            pool = taken = 0
            for queue, spec in self.specs(name).items():
                nominal, used = spec["nominalQuota"][key], self.used(placed, queue, name, key)
                kept = nominal - spec["lendingLimit"].get(key, nominal)
                pool, taken = pool + nominal - kept, taken + max(0, used - kept)
                if used > nominal + spec["borrowingLimit"].get(key, 99):
                    return False
            if taken > pool:
                return False
        return True

    def above_nominal(self, placed, queue, name):
        nominal = self.specs(name)[queue]["nominalQuota"]
        return any(self.used(placed, queue, name, key) > nominal[key] for key in self.keys)


def _unordered(planned):
    news = planned.moves + planned.reports + planned.reprieves
    return {each.pod.name: each for each in news}, planned.preemptions


def history(scenario, steps=30):
    """Each plan, before it is applied. A leader may die after any part of one."""
    for _ in range(steps):
        scenario.disturb()
        [snapshot] = scenario.world.snapshots()
        planned = finish(plan(snapshot))
        yield snapshot, planned
        if scenario.random.random() < 0.2:
            some = [each for each in planned.moves if scenario.random.random() < 0.5]
            planned = replace(planned, moves=some, preemptions=planned.preemptions[::2])
        scenario.world.apply(planned)


@pytest.mark.parametrize("seeds", SEEDS)
def test_no_flavor_passes_its_quota_and_a_snapshot_has_one_plan(seeds):
    for seed in seeds:
        scenario = Scenario(seed)
        for snapshot, planned in history(scenario):
            releases = [each for each in planned.moves if isinstance(each, Release)]
            after = scenario.admitted() | {each.pod.name: each.flavor.name for each in releases}
            assert scenario.within_quota(after), seed
            assert finish(plan(snapshot)) == planned, seed
            scenario.random.shuffle(snapshot.waiters)
            scenario.random.shuffle(snapshot.holders)
            again = finish(plan(snapshot))
            assert _unordered(again) == _unordered(planned), seed


@pytest.mark.parametrize("seeds", SEEDS)
def test_every_victim_is_needed_and_allowed(seeds):
    judged = 0
    for seed in seeds:
        scenario = Scenario(seed, checks=False)
        for snapshot, planned in history(scenario):
            # The state that the victims are asked to make way for.
            dropped = {each.pod.name for each in planned.moves if each.flavor is None}
            holding = {
                each.pod.name: where
                for each in snapshot.waiters
                if (where := each.pod.label(RESERVED_LABEL))
            }
            before = scenario.admitted() | holding
            victims = [(each, victim) for each in planned.preemptions for victim in each.victims]
            gone = dropped | {victim.pod.name for _, victim in victims}
            after = {name: where for name, where in before.items() if name not in gone}
            for preemption, victim in victims:
                pod, where = victim.pod, victim.flavor.name
                if pod.charge_ends:
                    continue
                judged += 1
                assert pod.shape.class_name != "safe", seed
                assert _may_take(scenario, before, preemption.preemptor.pod, pod), seed
                spared = after | {pod.name: where}
                # A queue that reclaims must end within its own nominal quota.
                reclaims = any(name[0] != pod.namespace for name in gone)
                bound = reclaims and scenario.above_nominal(spared, pod.namespace, where)
                assert bound or not scenario.within_quota(spared), seed
    assert judged > len(seeds)


def _may_take(scenario, placed, preemptor, victim):
    rules = scenario.queues[preemptor.namespace]["spec"]["preemption"]
    own = preemptor.namespace == victim.namespace
    rule = rules["withinQueue" if own else "reclaimWithinCohort"]
    lower = victim.shape.priority < preemptor.shape.priority
    return (
        preemptor.shape.preemption_policy != "Never"
        and (rule == "Any" or (rule == "LowerPriority" and lower))
        and (own or scenario.above_nominal(placed, victim.namespace, placed[victim.name]))
    )


@pytest.mark.parametrize("seeds", SEEDS)
def test_preemption_comes_to_rest_though_every_victim_is_recreated(seeds):
    for seed in seeds:
        scenario = Scenario(seed, checks=False)
        world = scenario.world
        for _ in range(5):
            for _ in range(5):
                scenario.add()
            for _ in range(25):
                if not (victims := world.settle(reaping=False).reap()):
                    break
                for victim in victims:
                    scenario.add(like=victim)
            assert not victims, seed
            placed = scenario.admitted()
            for name in world.pods.keys() - placed.keys():
                # Nothing is left waiting that would fit.
                flavors = [each["name"] for each in scenario.queues[name[0]]["spec"]["flavors"]]
                assert not any(scenario.within_quota(placed | {name: f}) for f in flavors), seed
