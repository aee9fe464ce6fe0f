"""Replays of logs that the server's own code wrote."""

import asyncio
import json
import random

import pytest

from tests.builders import (
    classes,
    container,
    namespace,
    node,
    pod,
    policy,
    priority_class,
    quota,
    resource_quota,
    tier,
)
from tests.commands import as_yaml, run, run_json
from tests.recorder import Recorder
from webhook.commands.logs import ordering
from webhook.commands.replaying import groups
from webhook.model.objects import Node
from webhook.telemetry import history


@pytest.fixture
def replay(tmp_path):
    def replay(lines, *proposed, flags=(), runner=run_json):
        (file := tmp_path / "proposed.yaml").write_text(as_yaml(*proposed))
        return runner("replay", "-", "--with", file, *flags, stdin="".join(lines))

    return replay


def cpus(limit, **spec):
    return quota("q", tier(up_to="batch", cpu=limit), **spec)


def batch(name, cpu=1, **spec):
    return pod(name, "batch", cpu=cpu, **spec)


def refused(report):
    return [each["name"] for each in report["cases"] if each["decision"] == "deny"]


@pytest.fixture
def rush():
    """One CPU from before the log, five at the peak, and three at the end."""
    log = Recorder(*classes(), node(cpu=20), batch("old", priority=100))
    for name in "abcd":
        log.create(batch(name))
    log.create(pod("urgent", "prod", cpu=9))
    log.create(batch("trial", 9), dry_run=True)
    for name in "abc":
        log.delete(name)
    log.create(batch("late"))
    return log


def test_it_names_the_refused_pods_the_peak_and_the_smallest_limit(rush, replay):
    report = replay(rush.lines, cpus("15%"))
    [limit] = report["limits"]
    assert refused(report) == ["c", "d"] and report["counts"]["newlyRefused"] == 2
    assert "needs 1 requests.cpu, 0 of 3 is free" in report["cases"][0]["findings"][0]["message"]
    assert [limit[key] for key in ("hard", "peak", "demand", "smallest")] == ["3", "3", "5", "5"]
    assert (limit["smallestPercentage"], limit["demandTime"]) == ("25%", "2027-01-04T10:00:04Z")
    steps = [
        each
        for before, each in zip([None, *limit["series"]], limit["series"], strict=False)
        if each != before
    ]
    assert steps == ["1", "2", "3", "4", "5", "4", "3", "2", "3"]


def test_the_text_has_a_chart_and_says_what_is_an_estimate(rush, replay):
    shown = replay(rush.lines, cpus(3), runner=run).stdout
    assert "2 would be refused" in shown and "limit 3 ┤" in shown and "█" in shown
    assert "limit 2.5 ┤" in replay(rush.lines, cpus("2500m"), runner=run).stdout
    assert "not tried again" in shown.partition("This is an estimate")[2]
    assert "estimate" not in replay(rush.lines, cpus(5), runner=run).stdout


def test_a_rule_on_trial_flags_and_refuses_nothing(rush, replay):
    counts = replay(rush.lines, cpus(3, mode="Audit"))["counts"]
    assert (counts["flagged"], counts["refused"]) == (2, 0)


def test_a_looser_limit_admits_what_was_refused_and_counts_retries_once(replay):
    log = Recorder(*classes(), cpus(1))
    assert [log.create(batch(name)) for name in "abbbc"] == [True, *[False] * 4]
    report = replay(log.lines, cpus(2))
    assert refused(report) == ["c"] and report["limits"][0]["smallest"] == "3"
    assert "is a guess" in report["estimates"][0]
    assert not refused(replay(log.lines, cpus(2), flags=["--runtime", "0"]))


def test_another_rules_refusal_stands_unless_it_is_lifted(replay):
    log = Recorder(*classes(), policy("ceiling", maxPriority=0))
    log.create(batch("a"))
    assert replay(log.lines, cpus(1))["counts"]["refusedByOtherRules"] == 1
    lifted = replay(log.lines, cpus(1), flags=["--without", "PriorityPolicy/ceiling"])
    assert lifted["counts"]["newlyAdmitted"] == 1


def test_a_proposed_default_or_class_moves_pods_into_a_tier(replay):
    log = Recorder(*classes())
    log.create(pod("unnamed", cpu=2))
    log.create(pod("named", "standard", cpu=2))
    middle = quota("q", tier(from_=50, up_to=500, cpu=1))
    assert not refused(replay(log.lines, middle))
    assert refused(replay(log.lines, middle, policy(defaultClassName="batch"))) == ["unnamed"]
    assert refused(replay(log.lines, middle, priority_class("standard", 200))) == ["named"]


def test_a_pod_that_was_never_stored_stops_counting(replay):
    log = Recorder(*classes())
    log.create(batch("lost"), stored=False)
    log.time += 60
    log.create(batch("next"))
    report = replay(log.lines, cpus(1))
    assert not refused(report) and "never seen stored" in report["estimates"][0]


def test_a_later_snapshot_ends_what_went_unrecorded(replay):
    log = Recorder(*classes())
    log.create(batch("a"))
    log.delete("a")
    log.lines.pop()
    log.snapshot()
    log.create(batch("b"))
    assert not refused(replay(log.lines, cpus(1)))


def test_a_rotated_log_is_replayed_from_its_first_whole_snapshot(rush, replay):
    rush.time += 1
    rush.snapshot()
    rush.create(batch("last"))
    report = replay(rush.lines[1:], cpus(3))
    assert refused(report) == ["last"] and report["limits"][0]["demand"] == "4"
    assert "before the first whole snapshot" in report["estimates"][0]
    result = replay(rush.lines[1:10], cpus(3), runner=run)
    assert result.exit_code == 2 and "no whole snapshot" in result.stderr


def test_a_replica_that_lags_does_not_bring_a_pod_back(replay):
    log = Recorder(*classes())
    log.create(batch("a"))
    appeared = json.loads(log.lines[-1])
    log.delete("a")
    log.time += 0.5
    late = json.dumps(appeared | {"time": log.now()}) + "\n"
    log.create(batch("b"))
    assert not refused(replay([*log.lines, late], cpus(1)))


def test_a_pod_that_is_seen_before_its_decision_is_judged_alike(rush, replay):
    """As when the clock of the replica that decides is ahead."""
    lines = rush.lines.copy()
    for index, line in enumerate(rush.lines[:-1]):
        if '"decision"' in line and '"event":"pod"' in lines[index + 1]:
            lines[index : index + 2] = lines[index + 1], line
    assert lines != rush.lines and replay(lines, cpus(3)) == replay(rush.lines, cpus(3))


def test_a_snapshot_is_in_short_lines_and_holds_no_annotation():
    secret = {"note": "hunter2"}
    pods = [pod() for _ in range(2 * history.PODS_IN_A_LINE + 1)]
    log = Recorder(namespace() | {"metadata": {"name": "a", "annotations": secret}}, *pods)
    listed = [each["pods"][0]["uids"] for each in map(json.loads, log.lines) if "pods" in each]
    assert list(map(len, listed)) == [history.PODS_IN_A_LINE] * 2 + [1]
    assert "hunter2" not in "".join(log.lines)


@pytest.mark.parametrize("cause", [None, "dropped", "written"])
def test_a_gap_or_a_long_log_brings_another_snapshot(cause, monkeypatch):
    monkeypatch.setattr(history, "LOOK_EVERY", 0)
    log = Recorder()
    log.lines.clear()

    async def live():
        running = asyncio.create_task(log.history.run())
        for step in range(20):
            await asyncio.sleep(0)
            if cause and step == 10:
                setattr(log, cause, history.SNAPSHOT_EVERY_LINES)
        running.cancel()

    asyncio.run(live())
    assert "".join(log.lines).count("snapshotEnd") == (2 if cause else 1)


def test_a_heartbeat_is_not_a_line():
    log = Recorder(node("n"))
    before = len(log.lines)
    log.put(node("n", annotations={"beat": "2"}))
    log.put(node("n", ready=False))
    assert len(log.lines) == before + 1


def test_the_format_of_a_pods_facts():
    log = Recorder(*classes())
    both = [container(limits={"cpu": 1}), container("other", cpu="500m")]
    log.create(pod("a", "batch", containers=both, nodeSelector={"pool": "x"}))
    decision, event = map(json.loads, log.lines[-2:])
    shape = {
        "className": "batch",
        "priority": 100,
        "preemptionPolicy": "PreemptLowerPriority",
        "usage": {"requests.cpu": 1500, "limits.cpu": 1000, "pods": 1000, "count/pods": 1000},
        "placement": [[{"key": "pool", "operator": "In", "values": ["x"]}]],
    }
    assert (decision["classNamed"], decision["partlySet"]) == (True, ["limits.cpu"])
    assert decision["shape"] == shape
    assert event["pod"] == {
        "namespace": "default",
        "uid": decision["podUid"],
        "version": 4,
        "shape": shape,
    }


def random_history(seed, rules):
    chance = random.Random(seed)
    log = Recorder(*classes(), node("n0"), *rules)
    for step in range(400):
        roll, place = chance.random(), chance.choice(["a", "b", "default"])
        some = chance.choice([*log.pods, None])
        cpu = chance.choice(["250m", 1, 2])
        resources = chance.choice([{"cpu": cpu}, {"limits": {"cpu": cpu}}])
        parts = [container(**resources), *[container("idle")] * (chance.random() < 0.1)]
        if roll < 0.5:
            gates = ["wait"] * (chance.random() < 0.2)
            name = chance.choice(["batch", "standard", "prod", None])
            selector = chance.choice([None, None, {"pool": "other"}])
            log.create(
                pod(
                    f"p{step}",
                    name,
                    containers=parts,
                    namespace=place,
                    gates=gates,
                    nodeSelector=selector,
                )
            )
        elif roll < 0.62 and some:
            log.update(pod(some, containers=parts))
        elif roll < 0.9 and some:
            log.delete(some)
        elif roll < 0.93:
            log.put(namespace(place, {"tenant": chance.choice(["true", "false"])}))
        elif roll < 0.96:
            log.put(node(f"n{chance.randrange(3)}", ready=chance.random() < 0.8))
        elif roll < 0.97:
            log.view.remove(Node, "", "n1")
        elif roll < 0.98:
            log.put(priority_class("batch", chance.choice([50, 100, 2000])))
        else:
            log.time += 50
            log.snapshot()
    return log


@pytest.mark.parametrize("seed", range(12))
def test_the_rules_that_were_in_force_give_the_recorded_verdicts(seed, replay, monkeypatch):
    monkeypatch.setattr(ordering, "RUN_CHARACTERS", 20_000)
    monkeypatch.setattr(groups, "MAX_IDLE", 10)
    tenants = {"tenant": "true"}
    pool = {"nodeSelector": {"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]}}
    rules = [
        policy(select=tenants, defaultClassName="batch", maxPriority="standard"),
        quota(
            "all",
            tier(up_to="batch", cpu="30%"),
            tier("room", refuse_up_to=1000, cpu=9),
            capacity=pool,
        ),
        quota("each", tier(hard={"limits.cpu": 3}), select=tenants, per="Namespace"),
        policy("tried", defaultClassName="standard", maxPriority=500, mode="Warn"),
        quota("trial", tier(pods=3), mode="Audit"),
        resource_quota("scoped", {"cpu": 2}, ["prod"]),
    ]
    log = random_history(seed, rules)
    recorded = [
        (each["name"], each["decision"], {f"{x['source']}/{x['rule']}" for x in each["findings"]})
        for each in map(json.loads, log.lines)
        if each.get("findings")
    ]
    replayed = [
        (each["name"], each["decision"], {f"{x['source']}/{x['rule']}" for x in each["findings"]})
        for each in replay(log.lines, *rules)["cases"]
    ]
    assert replayed == recorded and len(recorded) > 30


@pytest.mark.parametrize("seed", range(6))
def test_the_smallest_limit_refuses_none_and_any_less_refuses_some(seed, replay):
    lines = random_history(seed, []).lines
    spec = {"per": "Namespace"} if seed % 2 else {}
    smallest = replay(lines, cpus(1, **spec))["limits"][0]["smallest"]
    millis = int(smallest[:-1]) if smallest.endswith("m") else int(smallest) * 1000
    assert not refused(replay(lines, cpus(f"{millis}m", **spec)))
    assert refused(replay(lines, cpus(f"{millis - 1}m", **spec)))


def test_a_bad_proposal_is_refused_with_its_line(rush, replay):
    result = replay(rush.lines, cpus("1K"), runner=run)
    assert result.exit_code == 2 and "proposed.yaml:9: " in result.stderr
    assert "nothing to replay against" in replay(rush.lines, pod(), runner=run).stderr


def test_no_wrong_value_in_a_record_gives_a_traceback(rush, replay):
    chance = random.Random(0)
    odd = ["null", "[]", "{}", '"x"', "-1", "1.5", "1" + "0" * 30, '{"usage":{"a":"b"}}']
    codes = set()
    for _ in range(150):
        lines = rush.lines.copy()
        index = chance.randrange(len(lines))
        record = json.loads(lines[index])
        inner = chance.choice(
            [record, *(each for each in record.values() if isinstance(each, dict))]
        )
        inner[chance.choice(list(inner))] = json.loads(chance.choice(odd))
        lines[index] = json.dumps(record) + "\n"
        codes.add(replay(lines, cpus("15%"), runner=run).exit_code)
    assert codes == {0, 2}
