"""`tierguard audit`, on logs as they reach an operator."""

import gzip
import json
import random

import pytest

from tests.builders import classes, pod, policy, quota, tier
from tests.commands import run, run_json
from tests.recorder import Recorder
from webhook.commands.logs import ordering, reading


def recorded():
    log = Recorder(
        *classes(), quota("headroom", tier(cpu=1)), policy("low", maxPriority=100, mode="Warn")
    )
    log.create(pod("a", "batch", cpu=1, namespace="ml"))
    log.create(pod("b", "batch", cpu=1, namespace="ml"))
    log.time += 7200
    log.create(pod("c", "prod", namespace="shop"), user="bob")
    log.create(pod("d", "prod", cpu=1, namespace="shop"), user="bob")
    return log.lines


LINES = recorded()
TEXT = "".join(LINES)
NOISE = '2027-01-04 10:00:00,000 INFO replica {"v":1} is starting\n\n{"level":"info"}\n'
FORMS = {
    "plain": TEXT,
    "gzipped": gzip.compress(TEXT.encode()),
    "gzipped in parts": b"".join(gzip.compress(each.encode()) for each in LINES),
    "among the server's messages": NOISE + TEXT + NOISE,
    "with prefixes": "".join(f"[pod/tierguard-5d/server] {each}" for each in LINES),
    "with prefixes and times": "".join(f"[pod/a/b] 2027-01-04T11:00:00.1+01:00 {x}" for x in LINES),
    "from a node": "".join(f"2027-01-04T10:00:00.123456789Z stdout F {each}" for each in LINES),
    "one replica after another": "".join(LINES[1::2] + LINES[::2]),
    "overlapping": TEXT + "".join(LINES[-4:]),
    "from PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "with a BOM and no last newline": "\ufeff" + TEXT.strip(),
}


def names(*flags, stdin=TEXT):
    result = run("audit", "-", "--list", "-o", "json", *flags, stdin=stdin)
    assert (result.exit_code, result.stderr) == (0, "")
    return "".join(json.loads(line)["name"] for line in result.stdout.splitlines())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_each_decision_once_and_in_order(form):
    assert names(stdin=FORMS[form]) == "abcd"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rule headroom", "bd"),
        ("--rule PriorityPolicy", "cd"),
        ("--rule PriorityQuota/headroom/low", "bd"),
        ("--rule maxPriority --rule nothing", "cd"),
        ("--rule head", ""),
        ("-n ml", "ab"),
        ("-n s* --decision deny", "d"),
        ("--user bob --decision flag", "c"),
        ("--since 2027-01-04T11:00", "cd"),
        ("--until 2027-01-04T11:00:02+01:00", "a"),
        ("--since 1000000h", "abcd"),
    ],
)
def test_filters(flags, expected):
    assert names(*flags.split()) == expected


def test_a_summary_of_several_files(tmp_path):
    (tmp_path / "one").write_text("".join(LINES[::2]))
    (tmp_path / "two.gz").write_bytes(gzip.compress("".join(LINES[1::2]).encode()))
    summary = run_json("audit", *tmp_path.iterdir())
    assert [summary[key] for key in ("decisions", "allowed", "flagged", "denied")] == [4, 1, 1, 2]
    assert {key: [tuple(row.values()) for row in rows] for key, rows in summary["by"].items()} == {
        "rule": [
            ("PriorityQuota/headroom/low", 0, 0, 2),
            ("PriorityPolicy/low/maxPriority", 0, 2, 0),
        ],
        "namespace": [("shop", 0, 1, 1), ("ml", 1, 0, 1)],
        "user": [("bob", 0, 1, 1), ("alice", 1, 0, 1)],
        "time": [("2027-01-04T10:00:00Z", 1, 0, 1), ("2027-01-04T12:00:00Z", 0, 1, 1)],
    }
    assert "shop        0         1         1" in run("audit", *tmp_path.iterdir()).stdout


def test_what_queues_did_is_counted_apart_from_the_verdicts():
    line = {"v": 1, "time": "2027-01-04T11:00:00Z", "operation": "QUEUE", "decision": "allow"}
    text = TEXT + "".join(
        json.dumps(line | {"name": str(index), "queue": {"name": "a", "action": action}}) + "\n"
        for index, action in enumerate(["evict", "admit", "admit"])
    )
    summary = json.loads(run("audit", "-", "-o", "json", stdin=text).stdout)
    assert (summary["decisions"], summary["allowed"]) == (4, 1)
    assert summary["queueActions"] == {"admit": 2, "evict": 1}
    assert "Queues: 2 admit, 1 evict" in run("audit", "-", stdin=text).stdout


@pytest.mark.parametrize(
    ("text", "count", "warning"),
    [
        (TEXT[:-20], 3, f"<stdin>:{len(LINES)}: skipped the last line, which is torn"),
        (LINES[-1][:50] + "\n" + TEXT, 4, "<stdin>:1: skipped a damaged line"),
        ("{" + '"a":{' * 10_000 + "\n" + TEXT, 4, "<stdin>:1: skipped a damaged line"),
        (gzip.compress(TEXT.encode())[:-6], 4, "compressed data is cut short"),
        (TEXT + '{"v":1,"time":"2027-01-04T13:00:00Z","dropped":9}\n', 4, "dropped 9 records"),
    ],
    ids=["torn", "damaged", "deep", "cut", "gap"],
)
def test_damage_is_reported_and_the_rest_is_read(text, count, warning):
    result = run("audit", "-", "-o", "json", stdin=text)
    assert (result.exit_code, json.loads(result.stdout)["decisions"]) == (0, count)
    assert warning in result.stderr


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["-"], "kind: Pod\n", "found no audit record"),
        (["-"], TEXT.replace('"v":1', '"v":2'), "<stdin>:1: format 2"),
        (["-"], "x" * 5000, "<stdin>:1: a line is longer than"),
        (["absent.log"], "", "absent.log: No such file"),
        (["-", "--since", "noon"], TEXT, "give a time such as"),
    ],
    ids=range(5),
)
def test_bad_input_gets_exit_2_and_its_cause(arguments, text, cause, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE", 4000)
    result = run("audit", *arguments, stdin=text)
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize("flags", ["", "--list", "-o json", "--list -o json"])
def test_control_characters_never_reach_the_terminal(flags):
    log = Recorder()
    log.create(pod("a"), user=(evil := "eve\x1b[2J\x9b\x7f\u202e\u2028\n"))
    shown = run("audit", "-", *flags.split(), stdin="".join(log.lines)).output
    assert "eve" in shown and shown.replace("\n", "").isprintable()
    if flags == "--list -o json":
        assert json.loads(shown)["user"] == evil


def test_more_than_fits_in_memory_is_sorted_alike(monkeypatch):
    monkeypatch.setattr(ordering, "RUN_CHARACTERS", 2000)
    chance = random.Random(1)
    lines = [(float(chance.randrange(100)), str(index)) for index in range(5000)]
    assert list(ordering.in_order(lines)) == sorted(lines, key=lambda line: line[0])
