"""The stored record: its format, and its size."""

import itertools

import pytest

from tests.pure.simulation import LOW, NAMESPACE, World, shape
from webhook.ledger import record
from webhook.ledger.escrow import Outcome
from webhook.ledger.record import MAX_AMOUNTS, Entry, Record, Stored
from webhook.ledger.reservations import Claim
from webhook.model.accounts import Limit
from webhook.model.quantities import LARGEST

CONFIG_MAP_BYTES = 1024 * 1024
FORMAT_1 = {
    "record": '{"v":1,"counter":41,"watermark":37,"entries":{"4f2a":{"counter":41,'
    '"amounts":{"9c1d0e5b7a3f2c48":16000},"wanted":["9c1d0e5b7a3f2c48"]},'
    '"b7e1":{"counter":30,"everything":true}}}',
    "checksum": "f3612f2be5ced10b76f93a25cd04e94da0ee8e9e4b293403d2581a8220b20086",
}


def test_a_record_in_format_1_opens_whole():
    account = "9c1d0e5b7a3f2c48"
    entries = {"4f2a": Entry(41, {account: 16000}, (account,)), "b7e1": Entry(30, everything=True)}
    assert record.decode(FORMAT_1, "uid") == Record(1, 41, 37, entries)


def test_an_edited_a_restored_or_a_newer_record_is_not_trusted():
    edited = FORMAT_1 | {"record": FORMAT_1["record"].replace("16000", "1")}
    assert record.decode(edited, "uid") is None
    assert record.decode(FORMAT_1, "the uid of a restored copy") is None
    assert record.decode(record.encode(Record(2, 1, 1, {}), "uid"), "uid") is None
    assert record.decode({}, "uid") is None


def test_the_largest_record_fits_a_config_map():
    amounts = {f"{index:016x}": LARGEST for index in range(MAX_AMOUNTS)}
    data = record.encode(Record(1, 1, 1, {"replica": Entry(1, amounts)}), "uid")
    assert len(data["record"]) < CONFIG_MAP_BYTES


def test_ten_thousand_busy_namespaces_all_get_in_and_the_record_stays_small():
    world = World(0)
    world.work(2)
    ledger = world.replicas[0].ledger
    limits = [Limit(key, key, key, 10**9, True) for key in ("cpu", "memory", "pods")]
    for index in range(10_000):
        charges = [(limit.account(f"team-{index}"), 1000, True) for limit in limits]
        ledger.wait(Claim(f"pod-{index}", 0, "", False, charges), world.now)
    sizes, outcomes = [], []
    for version in itertools.count(world.version + 1):
        if (write := ledger.plan(world.now)) is None:
            break
        sizes.append(len(record.encode(write.record, "uid")["record"]))
        for claim, outcome in ledger.wrote(Stored("uid", version, write.record), world.now):
            outcomes.append(outcome)
            ledger.pod_seen(claim.uid, ledger.position)
    assert outcomes == [Outcome.ADMITTED] * 10_000
    assert max(sizes) < CONFIG_MAP_BYTES / 3


def test_a_replica_that_lags_refuses_and_says_why():
    world = next(world for world in map(World, range(99)) if len(world.replicas) == 2)
    world.work(2)
    quick, slow = world.replicas
    slow.watch_pods = lambda count: None
    world.submit(quick, None, shape(1, LOW))
    world.work(12)
    request = world.submit(slow, None, shape(1, LOW))
    world.work(5)
    assert request.outcome is Outcome.WATCH_LAGS
    assert not slow.view.namespaces[NAMESPACE].pods


@pytest.mark.parametrize(("pods", "topped_up"), [(1000, True), (30, False)])
def test_near_the_limit_no_write_is_made_for_a_top_up_that_nobody_waits_for(pods, topped_up):
    world = next(world for world in map(World, range(99)) if len(world.replicas) == 2)
    world.work(2)
    ledger, account = world.replicas[0].ledger, Limit("x", "pods", "pods", pods, True).account("")
    claims = (Claim(str(n), 0, str(n), False, [(account, 1, True)]) for n in itertools.count())
    ledger.wait(next(claims), world.now)
    ledger.wrote(Stored("uid", world.version + 1, ledger.plan(world.now).record), world.now)
    assert account.unspent > 1
    while account.unspent > 1:
        assert ledger.spend(next(claims), world.now)
    assert bool(ledger.plan(world.now + 0.1)) == topped_up
