import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pure.simulation import LOW, Overshoot, World, shape
from webhook.ledger.escrow import Ledger, Outcome

STEPS = 2000


def holds(seed):
    world = World(seed).run(STEPS)
    for replica in world.replicas:
        replica.paused_until = 0
    world.work(60)
    world.outside_promise.clear()
    before = world.used()
    assert world.fill(world.replicas) is Outcome.FULL
    assert world.used() == max(before, world.hard)
    world.work(12)
    assert world.records[-1].record.entries == {}
    return world


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_no_schedule_overshoots_and_all_the_room_ends_usable(seed):
    holds(seed)


@pytest.mark.soak
def test_nor_does_any_in_two_million_steps():
    checked = sum(holds(seed).seen["checked"] for seed in range(2_000_000 // STEPS))
    assert checked > 20_000


class WithoutWatermark(Ledger):
    def _caught_up(self, record):
        return True


class WithoutLapse(Ledger):
    grant_life = float("inf")

    def lease_renewed(self, until, now):
        super().lease_renewed(float("inf"), float("-inf"))


class WithoutRecharge(Ledger):
    def recharge(self, charges_of):
        pass


class WithoutPlaceholders(Ledger):
    def rebuild(self, lost, holders, now):
        self.peers.entries = {}
        return super().rebuild(lost, [], now)


@pytest.mark.parametrize(
    "broken", [WithoutWatermark, WithoutLapse, WithoutRecharge, WithoutPlaceholders]
)
def test_the_simulation_finds_an_overshoot_when_a_rule_is_removed(broken):
    with pytest.raises(Overshoot):
        for seed in range(400):
            World(seed, broken).run(STEPS)


def test_far_from_the_limit_a_thousand_pods_in_ten_seconds_take_few_writes():
    world = next(world for world in map(World, range(99)) if len(world.replicas) == 3)
    world._scale = 100_000
    world.change_limit()
    world.work(2)
    before = world.seen["writes"]
    for index in range(1000):
        world.submit(world.replicas[index % 3], None, shape(1, LOW))
        world.work(0.01, 0.01)
    assert len(world.pods) == 1000
    assert world.seen["writes"] - before <= 30
