"""`tierguard audit`: filters and summarises audit logs."""

import json
import math
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain, islice

import click
from msgspec import Struct

from webhook.commands.logs.ordering import Line, in_order
from webhook.commands.logs.reading import Logs
from webhook.commands.logs.records import Record, decode, stamp
from webhook.commands.logs.summary import GROUPINGS, OUTCOMES, Summary, outcome
from webhook.commands.terminal import options
from webhook.commands.terminal.text import Cell, Coloured, aligned, counted, emit_json, say, table
from webhook.model.quantities import parse_duration

# A listing is aligned a page at a time, so that it need not be held whole.
PAGE = 2000
COLOURS = ("green", "yellow", "red")


class Filter(Struct):
    rules: tuple[str, ...]
    namespaces: tuple[str, ...]
    users: tuple[str, ...]
    outcomes: tuple[str, ...]
    since: float
    until: float
    # The times of the first and the last record that passed.
    start: float = math.inf
    end: float = -math.inf

    def apply(self, logs: Logs) -> Iterator[Line]:
        for when, record, text in logs:
            if record.decision and self.since <= when < self.until and self._passes(record):
                self.start, self.end = min(self.start, when), max(self.end, when)
                yield when, text

    def _passes(self, record: Record) -> bool:
        return (
            (not self.namespaces or _matches(record.namespace, self.namespaces))
            and (not self.users or _matches(record.user, self.users))
            and (not self.outcomes or OUTCOMES[outcome(record)] in self.outcomes)
            and (
                not self.rules or any(_matches(each.title, self.rules) for each in record.findings)
            )
        )


@lru_cache(maxsize=16384)
def _matches(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, each) for each in patterns)


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        if text is None or text.endswith(("s", "m", "h")):
            return None if text is None else time.time() - parse_duration(text)
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise click.BadParameter(
            "give a time such as 2027-01-04T10:00Z, or an age such as 2h"
        ) from None


@click.command()
@click.argument("paths", metavar="FILE|-...", nargs=-1, required=True)
@click.option(
    "--rule", "rules", multiple=True, help="Such as headroom, or PriorityQuota/headroom/low."
)
@click.option("-n", "--namespace", "namespaces", multiple=True, help="Only this namespace.")
@click.option("--user", "users", multiple=True, help="Only this caller.")
@click.option(
    "--decision",
    "outcomes",
    multiple=True,
    type=click.Choice(OUTCOMES),
    help="flag is for what was allowed, but broke a rule in Warn or Audit mode.",
)
@click.option("--since", metavar="TIME", callback=_moment, help="A time in UTC, or an age: 2h.")
@click.option("--until", metavar="TIME", callback=_moment, help="Likewise, and exclusive.")
@click.option("--by", multiple=True, type=click.Choice(GROUPINGS), help="Only this table, in full.")
@click.option("--list", "listing", is_flag=True, help="Print the decisions, in order of time.")
@options.output
def command(
    paths: tuple[str, ...],
    rules: tuple[str, ...],
    namespaces: tuple[str, ...],
    users: tuple[str, ...],
    outcomes: tuple[str, ...],
    since: float | None,
    until: float | None,
    by: tuple[str, ...],
    listing: bool,
    output: str,
) -> None:
    """Filter and summarise audit logs.

    The logs may come from several replicas, gzipped or straight from `kubectl logs`. A filter may
    be repeated, and may hold the wildcards * and ?.

    \b
    Examples:
      kubectl logs -n tierguard-system -l app.kubernetes.io/name=tierguard --tail=-1 |
        tierguard audit -
      tierguard audit logs/*.gz --rule headroom --since 2h --list
    """
    # A rule is named by any run of the parts of Kind/name/rule.
    rules = tuple(form.format(each) for each in rules for form in ("{}", "{}/*", "*/{}", "*/{}/*"))
    chosen = Filter(rules, namespaces, users, outcomes, since or 0, until or math.inf)
    logs = Logs(paths)
    lines = in_order(chosen.apply(logs))
    if listing:
        _list(lines, output)
        return
    first = list(islice(lines, 1))
    summary = Summary(chosen.start, chosen.end) if first else Summary(0, 0)
    for when, text in chain(first, lines):
        summary.add(when, decode(text))
    allowed, flagged, denied = summary.total
    start, end = (stamp(chosen.start), stamp(chosen.end)) if first else (None, None)
    actions = dict(sorted(summary.queue_actions.items()))
    if output == "json":
        emit_json(
            {"from": start, "to": end, "decisions": sum(summary.total)}
            | {"allowed": allowed, "flagged": flagged, "denied": denied}
            | {"queueActions": actions}
            | {"damagedLines": logs.damaged, "droppedRecords": logs.dropped}
            | {"periodSeconds": summary.step}
            | {"by": {each: summary.rows(each) for each in by or GROUPINGS}}
        )
    elif not first:
        say(f"No decision matches, in {counted(logs.records, 'record')}.")
    else:
        say(f"{counted(sum(summary.total), 'decision')} from {start} to {end}:")
        say(f"{allowed:,} allowed, {flagged:,} flagged by a rule on trial, {denied:,} denied")
        if actions:
            say("Queues: " + ", ".join(f"{count:,} {name}" for name, count in actions.items()))
        for grouping in by or GROUPINGS:
            _show(summary, grouping, None if by or grouping == "time" else 10)


def _show(summary: Summary, grouping: str, most: int | None) -> None:
    if rows := summary.rows(grouping):
        say()
        table(
            (grouping.upper(), "ALLOWED", "FLAGGED", "DENIED"),
            [(row.key or "<none>", row.allowed, row.flagged, row.denied) for row in rows[:most]],
        )
        if more := len(rows) - len(rows[:most]):
            say(f"and {more:,} more; --by {grouping} shows all")


def _list(lines: Iterator[Line], output: str) -> None:
    header: list[Iterable[Cell]] = [("TIME", "DECISION", "USER", "REQUEST", "OBJECT", "DETAILS")]
    while page := [text.strip() for _, text in islice(lines, PAGE)]:
        if output == "json":
            plain = (t if t.isascii() and t.isprintable() else _escaped(t) for t in page)
            click.echo("\n".join(plain))
        else:
            click.echo("\n".join(aligned([*map(list, header), *map(_row, map(decode, page))])))
            header = []


def _escaped(text: str) -> str:
    """The same JSON. Outside its strings, the only control characters are white space."""
    return "".join(
        each if " " <= each <= "~" else " " if each < " " else json.dumps(each)[1:-1]
        for each in text
    )


def _row(record: Record) -> list[Cell]:
    index = outcome(record)
    details = [each.message or each.title for each in record.findings]
    if done := record.queue:
        details.append(
            " ".join(filter(None, (f"{done.name}:", done.action, done.flavor, done.message)))
        )
    return [
        stamp(record.time.timestamp()),
        Coloured(OUTCOMES[index], COLOURS[index]),
        record.user,
        f"{record.operation} {record.resource}{' (dry run)' if record.dry_run else ''}",
        f"{record.namespace}/{record.name}".removeprefix("/"),
        " | ".join(details),
    ]
