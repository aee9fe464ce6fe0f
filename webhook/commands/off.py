"""`tierguard off`: takes Tierguard out of every pod's way, with no help from a replica."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from typing import Final

import click
import yaml

from webhook.cluster.client import APPLY_PATCH, STRATEGIC_PATCH, ApiError, Client
from webhook.cluster.lists import list_all
from webhook.cluster.paths import path_of
from webhook.cluster.steering import OUR_BUDGETS, PodDisruptionBudget
from webhook.data import MANIFESTS
from webhook.model.names import QUEUE_GATE
from webhook.model.pods import Gate, Pod

CONFIGURATIONS: Final = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
UNBOUND: Final = {"fieldSelector": "spec.nodeName="}
UNGATE: Final = {"spec": {"schedulingGates": [{"name": QUEUE_GATE, "$patch": "delete"}]}}
# API servers learn of a change to admission by a watch, in about this many seconds.
TAKES_EFFECT: Final = 1.0
PATIENCE: Final = 15.0
AT_ONCE: Final = 16
NOT_FOUND: Final = 404


class Sweep:
    """Removes our budgets and gates. One that resists does not keep the others in place."""

    def __init__(self, client: Client) -> None:
        self.removed = {"PodDisruptionBudget": 0, "Pod": 0}
        self.failures: list[str] = []
        self._client = client
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def run(self) -> bool:
        """True if there was nothing to remove."""
        self.failures.clear()
        found = [each async for each in self._holds()]
        await asyncio.gather(*(self._remove(*each) for each in found))
        return not found

    async def _holds(self) -> AsyncIterator[tuple[str, str, str]]:
        async for budget in list_all(self._client, PodDisruptionBudget, query=OUR_BUDGETS):
            yield "PodDisruptionBudget", budget.metadata.namespace, budget.metadata.name
        async for pod in list_all(self._client, Pod, query=UNBOUND):
            if Gate(QUEUE_GATE) in pod.spec.scheduling_gates:
                yield "Pod", pod.metadata.namespace, pod.metadata.name

    async def _remove(self, kind: str, namespace: str, name: str) -> None:
        client, path = self._client, path_of(kind, namespace, name)
        async with self._turns:
            try:
                self.removed[kind] += await _existed(
                    client.patch(path, UNGATE, STRATEGIC_PATCH)
                    if kind == "Pod"
                    else client.call("DELETE", path)
                )
            except ApiError as error:
                self.failures.append(f"{kind} {namespace}/{name}: {str(error)!r}")


async def switch_off(kubeconfig: str | None, context: str | None, stay_off: bool) -> None:
    async with await Client.connect(kubeconfig, context) as client:
        click.echo(f"Switching Tierguard off at {client.host}")
        if stay_off:
            await _bar_registration(client)
        for kind in CONFIGURATIONS:
            deleted = await _existed(client.call("DELETE", path_of(kind, "", "tierguard")))
            click.echo(f"{kind}: {'deleted' if deleted else 'was not there'}")
        # Until the deletion takes effect, a hook may gate a new pod or refuse a gate's removal.
        sweep, deadline, clean = Sweep(client), time.monotonic() + PATIENCE, False
        while not clean and time.monotonic() < deadline:
            await asyncio.sleep(TAKES_EFFECT)
            clean = await sweep.run()
        click.echo(f"Budgets deleted: {sweep.removed['PodDisruptionBudget']}")
        click.echo(f"Pods released: {sweep.removed['Pod']}")
        if sweep.failures:
            count, first = len(sweep.failures), sweep.failures[0]
            raise click.ClickException(f"{count} could not be removed. The first is {first}")
        for kind in CONFIGURATIONS:
            if await client.get(path_of(kind, "", "tierguard")):
                raise click.ClickException(f"something has put the {kind} back; use --stay-off")


async def _bar_registration(client: Client) -> None:
    for each in yaml.safe_load_all((MANIFESTS / "stay-off.yaml").read_bytes()):
        path = path_of(each["kind"], "", each["metadata"]["name"])
        owner = {"fieldManager": "tierguard", "force": "true"}
        await client.call("PATCH", path, each, query=owner, content_type=APPLY_PATCH)
    probe, deadline = {"metadata": {"name": "tierguard"}}, time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            await client.call("POST", path_of(CONFIGURATIONS[0]), probe, query={"dryRun": "All"})
        except ApiError as error:
            if "tierguard-stay-off" in str(error):
                click.echo("ValidatingAdmissionPolicy tierguard-stay-off: in force")
                return
        await asyncio.sleep(TAKES_EFFECT / 10)
    click.echo("The policy tierguard-stay-off is not in force yet; going on without it", err=True)


async def _existed(change: Awaitable[bytes]) -> bool:
    try:
        await change
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        return False
    return True


@click.command()
@click.option("--kubeconfig", type=click.Path(exists=True, dir_okay=False), help="Credentials.")
@click.option("--context", help="The kubeconfig's context to use.")
@click.option("--stay-off", is_flag=True, help="Also keep a GitOps tool from switching it on.")
def command(kubeconfig: str | None, context: str | None, stay_off: bool) -> None:
    """Switch Tierguard off, even with all its replicas dead.

    Deletes both webhook configurations and Tierguard's disruption budgets, and releases every
    queued pod. Policies, quotas and queues stay. To switch it on, apply the install again.
    """
    try:
        asyncio.run(switch_off(kubeconfig, context, stay_off))
    except ApiError as error:
        raise click.ClickException(str(error)) from None
