"""Several leaders and resizers at once, each with a lagging view, and writes that land late."""

import random

import pytest

from tests.builders import container, flavor
from tests.pure.queue_world import World, decoded, team
from webhook.decisions.queueing import patches, resizing, snapshot
from webhook.decisions.queueing.claims import Claim, Record
from webhook.decisions.queueing.planner import plan
from webhook.decisions.queueing.plans import Release
from webhook.decisions.view import View
from webhook.model.names import FLAVOR_LABEL
from webhook.model.pods import Pod
from webhook.model.shapes import known_pod
from webhook.model.steps import finish

QUEUES = [team(name, flavor(cpu=3), cohort="c") for name in "ab"]
COHORT = "Cohort/c"


class Actor:
    def __init__(self):
        self.view, self.position, self.record = View(), 0, Record()
        self.view.load(map(decoded, QUEUES))


class Simulation:
    def __init__(self, seed):
        self.chance, self.world, self.record = random.Random(seed), World(*QUEUES), Record()
        self.actors, self.events, self.in_flight = [Actor() for _ in range(3)], [], []
        self.world.view.pod_listeners.append(lambda old, new: self.events.append((old, new)))

    def used(self):
        pods = [self.world.pod(name) for name in self.world.pods]
        return sum(each.shape.usage["requests.cpu"] for each in pods if each.label(FLAVOR_LABEL))

    def create(self, _):
        self.world.add(f"{self.chance.choice('ab')}{len(self.events)}", self.chance.randint(1, 2))

    def delete(self, _):
        if self.world.pods:
            self.world.remove(self.chance.choice([*self.world.pods]))

    def watch(self, actor):
        for old, new in self.events[actor.position :][: self.chance.randint(1, 6)]:
            actor.view.put_pod(new) if new else actor.view.remove(Pod, old.namespace, old.name)
            actor.position += 1

    def version(self, actor):
        return max([0, *(new.version for _, new in self.events[: actor.position] if new)])

    def snapshot(self, actor):
        if self.version(actor) < actor.record.horizon:
            return None
        claims = actor.record.open_claims(actor.view, self.version(actor))
        return finish(snapshot.take(actor.view, actor.view.queues, 0, claims))

    def claim(self, actor, writes):
        if actor.record == self.record:
            tidy = actor.record.without(actor.view, self.version(actor))
            self.record = tidy.adding(COHORT, [claim for claim, _ in writes], 0, [COHORT])
            self.in_flight += writes
        actor.record = self.record

    def lead(self, actor):
        if taken := self.snapshot(actor):
            releases = [each for each in finish(plan(taken)).moves if isinstance(each, Release)]
            writes = [(Claim.on(r.pod, "standard", {}, 0), patches.releasing(r)) for r in releases]
            self.claim(actor, writes)

    def resize(self, actor):
        admitted = [name for name in self.world.pods if self.world.pod(name).label(FLAVOR_LABEL)]
        old = admitted and self.world.pod(self.chance.choice(admitted))
        if old and self.version(actor) >= old.version and (taken := self.snapshot(actor)):
            change = {"spec": {"containers": [container(cpu=self.chance.randint(1, 4))]}}
            new = known_pod(decoded(self.world.pods[old.name] | change))
            if not finish(resizing.check_resize(taken, new)):
                self.claim(actor, [(Claim.on(old, "", dict(new.shape.usage), 0), change)])

    def land(self, _):
        if self.in_flight:
            claim, change = self.in_flight.pop(self.chance.randrange(len(self.in_flight)))
            self._write(claim, change)

    def fence(self, actor):
        if actor.record.claims:
            self._write(self.chance.choice(actor.record.claims), {})

    def _write(self, claim, change):
        if claim.name in self.world.pods and self.world.pod(claim.name).version == claim.version:
            self.world.patch(claim.name, change)

    def peak(self, steps=150):
        weights = {self.create: 2, self.delete: 1, self.fence: 1, self.watch: 8}
        weights |= {self.lead: 5, self.resize: 4, self.land: 4}
        peak = 0
        for step in self.chance.choices([*weights], [*weights.values()], k=steps):
            step(self.chance.choice(self.actors))
            peak = max(peak, self.used())
        return peak


@pytest.mark.parametrize("seeds", [150, pytest.param(10_000, marks=pytest.mark.soak)])
def test_the_quota_is_reached_and_never_passed(seeds):
    assert max(Simulation(seed).peak() for seed in range(seeds)) == 6000


@pytest.mark.parametrize(
    ("rule", "broken"), [("horizon", 0), ("open_claims", lambda *_: [])], ids=["horizon", "claims"]
)
def test_the_simulation_notices_a_rule_that_is_left_out(monkeypatch, rule, broken):
    monkeypatch.setattr(Record, rule, broken)
    assert any(Simulation(seed).peak() > 6000 for seed in range(150))
