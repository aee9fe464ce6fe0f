"""`tierguard replay`: what proposed objects would have made of the pods in some audit logs."""

import gc
import re

import click

from webhook.commands.files import reader
from webhook.commands.logs.reading import Logs
from webhook.commands.replaying.run import Report, replay
from webhook.commands.replaying.world import World
from webhook.commands.terminal import chart, options
from webhook.commands.terminal.text import Failure, counted, emit_json, readable, say, table, warn
from webhook.commands.trial.run import Trial
from webhook.decisions.changes import translate_class
from webhook.decisions.scoped import ScopedQuota
from webhook.decisions.view import View
from webhook.model.objects import (
    ENFORCE,
    Namespace,
    Node,
    PriorityClass,
    PriorityPolicy,
    PriorityQuota,
    Resource,
    ResourceQuota,
)
from webhook.model.quantities import parse_duration, parse_quantity

REPLAYED = (PriorityQuota, PriorityPolicy, ResourceQuota, PriorityClass, Namespace, Node)
NAMESPACES_SHOWN = 10


@click.command()
@click.argument("paths", metavar="FILE|-...", nargs=-1, required=True)
@click.option(
    "--with",
    "proposals",
    metavar="FILE|DIR",
    multiple=True,
    required=True,
    help="Objects to replay against. Each replaces the recorded one of its kind and name.",
)
@click.option(
    "--without", metavar="KIND/NAME", multiple=True, help="Lift the refusals of this recorded rule."
)
@click.option(
    "--runtime",
    type=parse_duration,
    metavar="DURATION",
    default="10m",
    show_default=True,
    help="How long a pod that was refused at the time would have run.",
)
@click.option(
    "--show",
    type=click.IntRange(0),
    metavar="N",
    help="List this many pods.  [default: 20, and 10000 in JSON]",
)
@click.option("-n", "--namespace", default="default", help="For a ResourceQuota that names none.")
@options.output
def command(
    paths: tuple[str, ...],
    proposals: tuple[str, ...],
    without: tuple[str, ...],
    runtime: float,
    show: int | None,
    namespace: str,
    output: str,
) -> None:
    """Replay audit logs against proposed quotas and policies.

    Says which recorded pods they would have refused, each tier's peak, and the smallest limits
    that would have refused none. Give the logs of all replicas.

    \b
    Example:
      tierguard replay logs/*.gz --with proposed.yaml
    """
    if "-" in paths and "-" in proposals:
        raise click.UsageError("standard input cannot hold both the logs and the proposal")
    for each in without:
        if not re.fullmatch("(PriorityQuota|PriorityPolicy|ResourceQuota)/.+", each):
            raise click.UsageError(f"--without takes, say, PriorityQuota/headroom, not {each!r}")
    proposed = _proposed(proposals, namespace)
    replaced = {
        f"{each.metadata.namespace}/{type(each).__name__}/{each.metadata.name}".removeprefix("/")
        for each in proposed
        if not isinstance(each, PriorityClass)
    }
    world = World(View(), proposed, replaced.union(without), runtime)
    world.verdicts.max_cases = (10_000 if output == "json" else 20) if show is None else show
    # What a replay keeps is long-lived, and what it drops holds no cycles.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    report = replay(Logs(paths), world)
    if output == "json":
        emit_json(report)
    else:
        _show_verdicts(report)
        _show_limits(report)
        if report.estimates:
            say()
            say("This is an estimate:")
            for each in report.estimates:
                say(f"  {each}")


def _proposed(paths: tuple[str, ...], namespace: str) -> list[Resource]:
    entries = []
    for entry in reader.read(paths).entries:
        new = entry.object
        unscoped = isinstance(new, ResourceQuota) and not ScopedQuota(new, ENFORCE).charged
        if isinstance(new, REPLAYED) and not unscoped:
            entries.append(entry)
        else:
            why = " with no PriorityClass scope" if unscoped else ""
            warn(f"{entry.file}:{entry.line}: a {entry.kind}{why} is not replayed")
    if not entries:
        raise Failure("--with holds nothing to replay against, such as a PriorityQuota")
    # It refuses what is invalid, and fills in the namespaces.
    Trial(View(), namespace).run(entries)
    objects = (entry.object for entry in entries)
    return [translate_class(new)[0] if isinstance(new, PriorityClass) else new for new in objects]


def _show_verdicts(report: Report) -> None:
    counts = report.counts
    say(f"Replayed {counted(counts['judged'], 'request')} from {report.start} to {report.end}.")
    say(f"{counts['refused']:,} would be refused, of which {counts['newlyRefused']:,} got in then.")
    for key, text in (
        ("flagged", "would be admitted with a finding in Warn or Audit mode"),
        ("newlyAdmitted", "that met a refusal then would be admitted"),
        ("refusedByOtherRules", "more would still be refused by other rules; see --without"),
    ):
        if counts[key]:
            say(f"{counts[key]:,} {text}.")
    for grouping, most in (("rule", None), ("namespace", NAMESPACES_SHOWN)):
        if rows := list(report.by[grouping].items())[:most]:
            say()
            table((grouping.upper(), "PODS"), rows)
    if report.cases:
        say()
        table(
            ("TIME", "POD", "RECORDED", "REPLAYED", "WHY"),
            [
                (
                    each.time,
                    f"{each.namespace}/{each.name}",
                    each.recorded,
                    each.decision,
                    " | ".join(finding.message for finding in each.findings),
                )
                for each in report.cases
            ],
        )
        if more := sum(report.by["namespace"].values()) - sum(
            bool(c.findings) for c in report.cases
        ):
            say(f"and {more:,} more with findings; --show lists more")


def _show_limits(report: Report) -> None:
    if not report.limits:
        return
    say()
    table(
        ("QUOTA", "TIER", "RESOURCE", "LIMIT", "PEAK", "DEMAND", "AT", "SMALLEST LIMIT"),
        [
            (
                *(each.source, each.tier, each.key),
                *map(readable, (each.hard, each.peak, each.demand)),
                (each.demand_time or "-") + (f" in {ns}" if (ns := each.demand_namespace) else ""),
                readable(each.smallest)
                + (f" ({share})" if (share := each.smallest_percentage) else ""),
            )
            for each in report.limits
        ],
    )
    for each in report.limits:
        if each.demand_time and each.series:
            say()
            fullest = " in the fullest namespace" if each.demand_namespace else ""
            say(f"{each.source}, {each.tier}: demand for {each.key}{fullest}")
            series, hard = list(map(parse_quantity, each.series)), parse_quantity(each.hard)
            chart.draw(series, hard, each.key, report.start, report.end)
