"""`make bench`. Run it on an otherwise idle Linux machine with at least two cores."""

import sys
from pathlib import Path

import click

from tests.benchmarks import commands, creates, queues, reactions, reviews, scale
from tests.benchmarks.report import Report

CHART = Path(__file__).parents[2] / "docs" / "performance.svg"
BENCHMARKS = {
    "reviews": reviews.run,
    "latency": creates.latency,
    "throughput": creates.throughput,
    "limit": creates.near_the_limit,
    "scale": scale.run,
    "queues": queues.run,
    "reactions": reactions.run,
    "commands": commands.run,
    "real-scale": scale.real,
}
CHARTED = {"reviews", "latency", "throughput"}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--seed", default=1, help="For the generated inputs.")
def main(names, seed):
    """Runs the named benchmarks, or all. Exits with 1 if a target is missed."""
    sys.stdout.reconfigure(line_buffering=True)
    report, names = Report(), names or list(BENCHMARKS)
    for name in names:
        print(f"\n== {name}")
        BENCHMARKS[name](report, seed)
    if CHARTED.issubset(names):
        CHART.write_text(report.chart())
    sys.exit(bool(report.missed))


main()
