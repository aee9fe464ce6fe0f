"""`tierguard usage`: how full each tier and queue is, and who fills it."""

import time

import click

from webhook.commands.live.session import Session, visit
from webhook.commands.live.shares import Block, Line, blocks
from webhook.commands.terminal import options
from webhook.commands.terminal.text import Cell, Failure, bar, emit_json, readable, say, table, warn
from webhook.decisions.changes import missing_classes
from webhook.decisions.view import KINDS, RULES, View
from webhook.model.quantities import parse_quantity, quote


@click.command()
@click.option("-n", "--namespace", help="Only what applies to this namespace.  [default: all]")
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    default=3,
    show_default=True,
    help="How many namespaces to name behind each number.",
)
@options.kubeconfig
@options.context
@options.output
def command(
    namespace: str | None, top: int, kubeconfig: str | None, context: str | None, output: str
) -> None:
    """Show how full each tier and queue is.

    It counts the cluster's pods itself, so it needs the right to list them all.

    \b
    Example:
      tierguard usage --context production --top 5
    """
    view, session = visit(kubeconfig, context, namespace, _read)
    if len(session.undefined) == len(RULES):
        raise Failure(session.notes[-1])
    if namespace and not view.namespace(namespace).known:
        raise Failure(f"namespace {quote(namespace)} not found")
    notes = session.notes + [
        f"{source}: {each}" for source, rule in view.rules.items() for each in missing_classes(rule)
    ]
    found = blocks(view, time.time(), top, namespace)
    if output == "json":
        emit_json({"items": found, "notes": notes})
        return
    for note in notes:
        warn(note)
    if not found:
        say("No PriorityQuota, PodQueue or ResourceQuota with a PriorityClass scope applies.")
    for index, block in enumerate(found):
        if index:
            say()
        say(_title(block, namespace))
        part, hard = ("FLAVOR", "NOMINAL") if block.kind == "PodQueue" else ("TIER", "LIMIT")
        header = (
            part,
            "RESOURCE",
            "USED",
            hard,
            "",
            "NAMESPACE" if namespace else "TOP NAMESPACES",
        )
        columns = slice(1, -1) if block.namespace else slice(None)
        table(header[columns], [_row(line)[columns] for line in block.lines])


async def _read(session: Session) -> tuple[View, Session]:
    view = await session.empty_view()
    for kind in KINDS:
        async for item in session.each(kind):
            view.put(item)
    return view, session


def _title(block: Block, namespace: str | None) -> str:
    name = f"{block.namespace}/{block.name}" if block.namespace else block.name
    facts = [f"{block.mode} mode"]
    if block.kind == "PodQueue":
        facts = [f"cohort {block.cohort}"] if block.cohort else []
        facts += [f"{block.pending} pending, {block.reserved} reserved, {block.admitted} admitted"]
    elif block.per == "Namespace":
        facts.append("for each namespace" + ("" if namespace else ", showing the fullest"))
    return f"{block.kind} {name} ({'; '.join(facts)})"


def _row(line: Line) -> list[Cell]:
    fullness = bar(parse_quantity(line.used), parse_quantity(line.hard))
    behind = ", ".join(f"{name} {readable(amount)}" for name, amount in line.top_namespaces.items())
    return [line.part, line.key, readable(line.used), readable(line.hard), fullness, behind]
