"""`tierguard explain`: one pod's priority, charges, waiting and protection."""

import time
from functools import partial

import click

from webhook.commands.live import explanation
from webhook.commands.live.explanation import Explanation
from webhook.commands.live.session import Denied, Session, visit
from webhook.commands.terminal import options
from webhook.commands.terminal.text import Failure, aligned, emit_json, readable, say, warn
from webhook.decisions.view import RULES
from webhook.model.objects import Namespace, Node, PriorityClass, Resource, ResourceQuota
from webhook.model.pods import Pod
from webhook.model.quantities import quote


@click.command()
@click.argument("name", metavar="POD")
@click.option("-n", "--namespace", help="The pod's namespace.  [default: that of the context]")
@options.kubeconfig
@options.context
@options.output
def command(
    name: str, namespace: str | None, kubeconfig: str | None, context: str | None, output: str
) -> None:
    """Explain a pod's priority, charges and protection.

    Says how its priority was resolved, what it is charged to, why it waits, what may preempt or
    evict it, and whether its class has since changed. POD is a name, or pod/NAME.

    \b
    Example:
      tierguard explain train-7 -n ml
    """
    kind, _, name = name.rpartition("/")
    if kind not in ("", "po", "pod", "pods") or name in ("", ".", ".."):
        raise click.UsageError("POD is a pod's name, or pod/NAME; give its namespace with -n")
    found = visit(kubeconfig, context, namespace, partial(_read, name))
    if output == "json":
        emit_json(found)
    else:
        _show(found)


async def _read(name: str, session: Session) -> Explanation:
    namespace = session.namespace
    pod = await session.get(Pod, namespace, name)
    if pod is None:
        raise Failure(
            f"pod {quote(name)} not found in namespace {quote(namespace)}",
            "if it was refused, `tierguard audit --list` shows why",
        )
    view = await session.empty_view()
    lacking: list[str] = []
    statuses = {}

    async def read(kind: type[Resource], namespace: str = "", name: str = "") -> None:
        try:
            if not name:
                view.load([each async for each in session.each(kind, namespace)])
            elif found := await session.get(kind, namespace, name):
                view.put(found)
        except Denied as denied:
            lacking.append(denied.message)

    await read(Namespace, name=namespace)
    await read(PriorityClass)
    for kind in RULES:
        await read(kind)
    await read(ResourceQuota, namespace)
    await read(Pod, namespace)
    view.put(pod)
    if view.namespace(namespace).queue and pod.spec.node_name:
        await read(Node, name=pod.spec.node_name)
    if view.quotas:
        quotas = session.each(explanation.PriorityQuota)
        statuses = {each.metadata.name: each.status async for each in quotas}
    session.notes += [f"this is incomplete: {each}" for each in lacking]
    result = explanation.explain(view, pod, statuses, time.time(), complete=not lacking)
    result.notes = session.notes
    return result


def _show(found: Explanation) -> None:
    for note in found.notes:
        warn(note)
    say(f"Pod {found.namespace}/{found.name}: {found.state}")
    named = f"class {quote(found.priority_class_name)}" if found.priority_class_name else "no class"
    _section(f"Priority {found.priority} ({named}, {found.preemption_policy})", found.resolution)
    _section("Charged to", [found.uncharged] if found.uncharged else [], always=True)
    if found.charges:
        rows = [
            (
                each.source,
                each.part,
                each.key,
                *(readable(x or "-") for x in (each.amount, each.used, each.hard)),
            )
            for each in found.charges
        ]
        for line in aligned([("OBJECT", "PART", "RESOURCE", "THIS POD", "USED", "LIMIT"), *rows]):
            say(f"  {line}")
    _section("Waiting", found.waiting)
    _section("Preemption", found.preemption)
    _section("Eviction", found.eviction)


def _section(title: str, lines: list[str], *, always: bool = False) -> None:
    if lines or always:
        say()
        say(title)
        for line in lines:
            say(f"  {line}")
