"""What the demo shows. Every verdict and figure that it prints is read from the API server."""

import textwrap
from collections import Counter

import click
import yaml

from webhook.commands.sandbox.client import Client, Json, Reply
from webhook.commands.sandbox.provision import provide
from webhook.commands.sandbox.replica import Replica
from webhook.commands.sandbox.waiting import SandboxError, wait_until
from webhook.data import EXAMPLES

TRAINING_PODS = 10
# What the files in examples/demo must come to: 60% of ten CPUs, in pods of one CPU.
FITTING_PODS = 6
WIDTH = 96


class Story:
    def __init__(self, api: Client, replica: Replica) -> None:
        self._api = api
        self._replica = replica
        self._step = 0

    def play(self) -> None:
        """Raises SandboxError if the cluster does not do what the story says."""
        self._set_up()
        self._fill_the_tier()
        self._jump_the_queue()
        self._start_production()
        self._free_room()
        self._read_the_audit_log()

    def _set_up(self) -> None:
        self._heading("A cluster of 10 CPUs, with three priority classes", "demo/1-cluster.yaml")
        objects = [*load("demo/1-cluster.yaml"), *load("priority-classes.yaml")]
        for kind in dict.fromkeys(obj["kind"] for obj in objects):
            stored = [provide(self._api, obj) for obj in objects if obj["kind"] == kind]
            say(f"{kind:<14} {', '.join(obj['metadata']['name'] for obj in stored)}")

        self._heading("Batch gets at most 60%, and tenants get only batch", "demo/2-rules.yaml")
        for obj in load("demo/2-rules.yaml"):
            provide(self._api, obj)
            say(f"{obj['kind']} {obj['metadata']['name']} is Ready")
            spec = yaml.safe_dump(obj["spec"], default_flow_style=None, sort_keys=False)
            click.secho(textwrap.indent(spec.rstrip(), " " * 5), dim=True)

    def _fill_the_tier(self) -> None:
        self._heading("A tenant starts ten 1-CPU pods that name no class", "demo/3-training.yaml")
        told = ""
        for number in range(1, TRAINING_PODS + 1):
            pod = training_pod(number)
            reply = self._api.create(pod)
            report(pod, reply, explain=reply.message != told)
            expect(reply, admitted=number <= FITTING_PODS)
            told = reply.message
        self._show_nodes(FITTING_PODS)

    def _jump_the_queue(self) -> None:
        self._heading("The tenant tries the class prod", "demo/4-queue-jumper.yaml")
        [pod] = load("demo/4-queue-jumper.yaml")
        report(pod, reply := self._api.create(pod))
        expect(reply, admitted=False)

    def _start_production(self) -> None:
        self._heading("Production finds room, with no preemption", "demo/5-production.yaml")
        [deployment] = load("demo/5-production.yaml")
        provide(self._api, deployment)
        total = FITTING_PODS + deployment["spec"]["replicas"]
        for pod in self._running(total):
            if pod["metadata"]["namespace"] == deployment["metadata"]["namespace"]:
                say(f"{label(pod)}  {resolved(pod)}, scheduled on {pod['spec']['nodeName']}")
        self._show_nodes(total)

    def _free_room(self) -> None:
        self._heading("A batch pod finishes, and its room goes to the next")
        done, pod = training_pod(1), training_pod(FITTING_PODS + 1)
        self._api.patch(done, {"status": {"phase": "Succeeded"}}, "status").check()
        say(f"{label(done):<12} finished")
        wait_until(lambda: self._api.create(pod, dry_run=True), "the room to be free")
        report(pod, reply := self._api.create(pod))
        expect(reply, admitted=True)

    def _read_the_audit_log(self) -> None:
        self._heading("Every decision is in the audit log. The first refusal:")
        records = self._replica.audit_records
        record = wait_until(
            lambda: next((each for each in records() if each.get("decision") == "deny"), None),
            "the refusal's audit record",
        )
        shown = {key: record[key] for key in ("time", "user", "namespace", "name", "decision")}
        for key, value in (shown | record["findings"][0]).items():
            if isinstance(value, dict):
                say(f"{key:<11}{', '.join(f'{name}={amount}' for name, amount in value.items())}")
            elif key != "message":
                say(f"{key:<11}{value}")

    def _running(self, count: int) -> list[Json]:
        def pods() -> list[Json] | None:
            found = self._api.list("Pod", everywhere=True, fieldSelector="status.phase=Running")
            return found if len(found) == count else None

        return wait_until(pods, f"{count} pods to be scheduled")

    def _show_nodes(self, count: int) -> None:
        """One cell for each CPU, which is what each of the story's pods requests."""
        specs = [pod["spec"] for pod in self._running(count)]
        taken = Counter((spec["nodeName"], spec["priorityClassName"]) for spec in specs)
        click.echo()
        for node in self._api.list("Node"):
            name, cpus = node["metadata"]["name"], int(node["status"]["allocatable"]["cpu"])
            cells = [click.style("[batch]", fg="yellow")] * taken[name, "batch"]
            cells += [click.style("[prod ]", fg="cyan")] * taken[name, "prod"]
            say(f"{name}  {''.join(cells)}{'[     ]' * (cpus - len(cells))}")

    def _heading(self, text: str, file: str = "") -> None:
        self._step += 1
        source = click.style(f"  (examples/{file})", dim=True) if file else ""
        click.echo("\n" + click.style(f"{self._step}. {text}", bold=True) + source)


def load(file: str) -> list[Json]:
    return list(yaml.safe_load_all((EXAMPLES / file).read_bytes()))


def training_pod(number: int) -> Json:
    [pod] = load("demo/3-training.yaml")
    pod["metadata"]["name"] = f"{pod['metadata'].pop('generateName')}{number}"
    return pod


def expect(reply: Reply, *, admitted: bool) -> None:
    if reply.status != (201 if admitted else 403):
        wanted = "admitted" if admitted else "refused"
        raise SandboxError(f"this pod should have been {wanted}, but got HTTP {reply.status}")


def report(pod: Json, reply: Reply, *, explain: bool = True) -> None:
    if reply.ok:
        say(f"{label(pod):<12} {click.style('admitted', fg='green')}  {resolved(reply.body)}")
        return
    say(f"{label(pod):<12} {click.style('refused', fg='red')}")
    if explain:
        reason = reply.message.split("denied the request: ", 1)[-1]
        click.echo(textwrap.indent(textwrap.fill(reason, WIDTH - 5), " " * 5))


def label(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def resolved(pod: Json) -> str:
    return f"class {pod['spec'].get('priorityClassName')}, priority {pod['spec']['priority']}"


def say(line: str) -> None:
    click.echo(f"   {line}")
