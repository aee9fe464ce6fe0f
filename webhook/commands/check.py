"""`tierguard check`: what the API server and Tierguard would make of some manifests."""

import gc

import click

from webhook.commands.files import reader
from webhook.commands.terminal import options
from webhook.commands.terminal.text import Cell, Coloured, counted, emit_json, say, table
from webhook.commands.trial.results import Result
from webhook.commands.trial.run import Trial
from webhook.decisions.settings import Settings
from webhook.decisions.view import View
from webhook.model.names import EXEMPT_NAMESPACES
from webhook.model.objects import ENFORCE


@click.command()
@click.argument("paths", metavar="FILE|DIR|-...", nargs=-1, required=True)
@click.option("-R", "--recursive", is_flag=True, help="Read the folders inside a folder too.")
@click.option("--cluster", is_flag=True, help="Check the files against a cluster as it is now.")
@click.option(
    "-n", "--namespace", help="For objects that name none.  [default: default, or the context's]"
)
@click.option(
    "--exempt-namespaces",
    metavar="A,B",
    help=f"As the server has them.  [default: {','.join(EXEMPT_NAMESPACES)}]",
)
@options.kubeconfig
@options.context
@options.output
def command(
    paths: tuple[str, ...],
    recursive: bool,
    cluster: bool,
    namespace: str | None,
    exempt_namespaces: str | None,
    kubeconfig: str | None,
    context: str | None,
    output: str,
) -> None:
    """Say whether the pods in some manifests would be admitted.

    The files may hold classes, namespaces, nodes, quotas, policies, queues, pods and workloads,
    in any order. Nothing is applied. Exits 0 when all is admitted, 1 on a refusal and 2 on bad
    input.

    \b
    Examples:
      tierguard check rules/ app.yaml
      helm template ./chart | tierguard check - --cluster -n shop
    """
    if (kubeconfig or context) and not cluster:
        raise click.UsageError("--kubeconfig and --context need --cluster")
    if cluster and exempt_namespaces is not None:
        raise click.UsageError("with --cluster, the exempt namespaces are the server's own")
    # All that is read stays in use until the end, and collecting would double the time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    manifests = reader.read(paths, recursive=recursive)
    if cluster:
        # The Kubernetes client takes longer to import than a check of files takes to run.
        from webhook.commands.live.trial import trial_in_cluster

        trial = trial_in_cluster(kubeconfig, context, namespace)
    else:
        exempt = EXEMPT_NAMESPACES if exempt_namespaces is None else exempt_namespaces.split(",")
        settings = Settings(exempt_namespaces=tuple(map(str.strip, exempt)))
        trial = Trial(View(settings), namespace or "default")
    results = trial.run(manifests.entries)
    refused = sum(each.decision == "deny" for each in results)
    if output == "json":
        ignored = dict(manifests.ignored)
        emit_json(
            {"refused": refused, "results": results, "ignored": ignored, "notes": trial.notes}
        )
    else:
        _show(results)
        if manifests.ignored:
            kinds = ", ".join(
                f"{count} {kind}" for kind, count in sorted(manifests.ignored.items())
            )
            say(f"note: not checked: {kinds}")
        for note in trial.notes:
            say(f"note: {note}")
        say(f"{counted(len(results), 'object')} checked, {refused or 'none'} refused.")
    raise SystemExit(1 if refused else 0)


def _show(results: list[Result]) -> None:
    if rows := [_row(each) for each in results if each.pods is not None]:
        table(("SOURCE", "NAMESPACE", "OBJECT", "CLASS", "PRIORITY", "PODS", "VERDICT"), rows)
        say()
    for each in results:
        remarks = [
            (
                Coloured("refused", "red")
                if finding.mode == ENFORCE
                else Coloured(f"would be refused ({finding.mode} mode)", "yellow"),
                finding.message,
            )
            for finding in each.findings
        ]
        remarks += [(Coloured("warning", "yellow"), warning) for warning in each.warnings]
        for label, message in remarks:
            say(f"{each.file}:{each.line}: ", label, f": {each.kind}/{each.name}: {message}")


def _row(result: Result) -> list[Cell]:
    verdict = Coloured("admitted", "green")
    if result.decision == "deny":
        verdict = Coloured("partly refused" if result.admitted else "refused", "red")
    elif result.queue:
        verdict = Coloured(f"queued in {result.queue}", "green")
    elif result.findings:
        verdict = Coloured("admitted, with findings", "yellow")
    return [
        f"{result.file}:{result.line}",
        result.namespace,
        f"{result.kind}/{result.name}",
        "-" if result.priority is None else result.priority_class_name or "<none>",
        "-" if result.priority is None else result.priority,
        f"{result.admitted}/{result.pods}",
        verdict,
    ]
