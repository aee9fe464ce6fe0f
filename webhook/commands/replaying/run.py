"""A replay from end to end, and its report, which is also the JSON output."""

import math
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from webhook.commands.logs.ordering import Line, in_order
from webhook.commands.logs.reading import Logs
from webhook.commands.logs.records import decode, stamp
from webhook.commands.replaying.gauges import PERIODS, Track
from webhook.commands.replaying.verdicts import Case
from webhook.commands.replaying.world import World
from webhook.commands.terminal.text import Failure, progress
from webhook.decisions.changes import missing_classes
from webhook.model.quantities import format_amount

DOUBTS: Final = {
    "early": "decisions before the first whole snapshot were left out",
    "shapeless": "pods were left out, because their records do not say what they use",
    "imagined": "pods were refused at the time, so how long they would have run is a guess "
    "(--runtime); the attempts of one name or one controller count as one pod",
    "retried": "pods that would be refused are not tried again here, as their controllers would",
    "defaulted": "pods that named no class were given the proposal's default, ahead of any other",
    "unseen": "admitted pods were never seen stored, and count for 40 s",
    "vanished": "pods went at an unknown time, and count until the next snapshot",
    "lost": "records were dropped by a replica, or are damaged",
}


class LimitReport(Struct, rename="camel"):
    source: str
    tier: str
    key: str
    # At the end of the log.
    hard: str
    # The most that would have been used with the proposal in force, and if it had refused none.
    peak: str
    demand: str
    demand_time: str | None
    # Under a limit for each namespace, the one that the demand is of.
    demand_namespace: str | None
    # The smallest limit that would have refused none. For a percentage, as one too.
    smallest: str
    smallest_percentage: str | None
    # The highest demand in each of the equal periods between `from` and `to`.
    series: list[str]


class Report(Struct, rename={"start": "from", "end": "to"}.get):
    start: str
    end: str
    counts: dict[str, int]
    by: dict[str, dict[str, int]]
    limits: list[LimitReport]
    cases: list[Case]
    estimates: list[str]


class _Span:
    """Picks the records that matter, and finds the period in which they can be judged."""

    start, end = math.inf, -math.inf

    def lines(self, logs: Logs) -> Iterator[Line]:
        starts, ends = set(), []
        for time, record, text in logs:
            if record.event == "snapshotStart":
                starts.add(record.time)
            elif record.event == "snapshotEnd":
                ends.append((time, record.started))
            if record.event or record.resource.startswith("pods"):
                if time > self.end:
                    self.end = time
                yield time, text
        self.whole = {started for _, started in ends} & starts
        self.start = min((time for time, started in ends if started in starts), default=math.inf)
        if not self.whole:
            raise Failure(
                "the logs hold no whole snapshot, so what was running is not known",
                "a replica writes one when it starts, and at least hourly; give older logs too",
            )


def replay(logs: Logs, world: World) -> Report:
    span, groups = _Span(), world.groups
    period, next_period = 0, math.inf
    for count, (time, text) in enumerate(in_order(span.lines(logs)), 1):
        record = decode(text)
        while time >= next_period and period < PERIODS:
            for track in groups.tracks.values():
                track.series.append(0)
                track.level(next_period)
            period += 1
            next_period = span.start + period * (span.end - span.start) / PERIODS
        begun = world.snapshots > 0
        if record.event == "snapshotEnd" and record.started not in span.whole:
            continue
        if record.shape and not begun:
            world.doubts["early"] += 1
        try:
            world.apply(time, record, begun)
        except (ValueError, RecursionError):
            world.doubts["lost"] += 1
        if world.snapshots and not begun:
            next_period = time
            groups.follow()
            for track in groups.tracks.values():
                track.peak = track.demand = 0
                track.level(time)
        if not count % 50_000:
            progress(f"replayed up to {stamp(time)}")
    progress()
    return _report(logs, world, span)


def _report(logs: Logs, world: World, span: _Span) -> Report:
    verdicts, doubts = world.verdicts, world.doubts
    world.groups.follow()
    for track in world.groups.tracks.values():
        track.level(span.end)
    doubts.update(lost=logs.damaged + logs.dropped, retried=verdicts.newly_refused)
    estimates = [f"{text}: {doubts[key]:,}" for key, text in DOUBTS.items() if doubts[key]]
    for source, rule in sorted(world.view.rules.items()):
        estimates += [f"{source}: {each}" for each in missing_classes(rule)]
    counts = {
        "judged": verdicts.judged,
        "refused": verdicts.refused,
        "flagged": verdicts.flagged,
        "newlyRefused": verdicts.newly_refused,
        "newlyAdmitted": verdicts.newly_admitted,
        "refusedByOtherRules": verdicts.standing,
    }
    by = {"rule": verdicts.by_rule, "namespace": verdicts.by_namespace}
    return Report(
        stamp(span.start),
        stamp(span.end),
        counts,
        {key: dict(each.most_common()) for key, each in by.items()},
        [_limit_report(track) for track in world.groups.tracks.values()],
        verdicts.cases,
        estimates,
    )


def _limit_report(track: Track) -> LimitReport:
    def text(amount: int) -> str:
        return format_amount(track.limit.key, amount)

    percentage = None
    needed, capacity = track.needed_share
    if track.capacity is not None and capacity:
        percentage = f"{-(-1000 * needed // capacity) / 10:g}%"
    return LimitReport(
        track.source,
        track.tier,
        track.limit.label,
        text(track.limit.hard),
        text(track.peak),
        text(track.demand),
        stamp(track.demand_time) if track.demand else None,
        track.demand_namespace or None,
        text(track.needed),
        percentage,
        [text(each) for each in track.series],
    )
