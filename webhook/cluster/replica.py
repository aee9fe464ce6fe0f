"""One replica's parts that face the cluster, and the order in which they start and stop."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Final

from webhook.cluster.claims import Claims
from webhook.cluster.client import Client
from webhook.cluster.events import Events
from webhook.cluster.keeper import Keeper
from webhook.cluster.leadership import Leadership
from webhook.cluster.leases import Leases
from webhook.cluster.membership import Membership
from webhook.cluster.mirror import Mirror
from webhook.cluster.slices import Slicer
from webhook.cluster.watches import Watch
from webhook.decisions.settings import Settings
from webhook.decisions.view import View
from webhook.ledger.escrow import Ledger
from webhook.telemetry.audit import AuditLog
from webhook.telemetry.metrics import Metrics

# Without a usable record a replica still answers for every pod that no enforced quota covers.
OPEN_LEDGER_WITHIN: Final = 5.0


class Replica:
    def __init__(self, client: Client, settings: Settings, audit: AuditLog) -> None:
        self.client, self.settings, self.audit = client, settings, audit
        # New for each process: a restarted replica knows nothing of its former reservations.
        self.identity = secrets.token_hex(6)
        self.metrics = Metrics()
        self.view = View(settings)
        self.ledger = Ledger(self.identity)
        self.mirror = Mirror(client, self.view)
        leases = Leases(client, settings)
        self.membership = Membership(leases, self.mirror, self.ledger)
        self.keeper = Keeper(client, self.mirror, self.membership, self.ledger)
        self.leadership = Leadership(leases, self.identity)
        self.events = Events(client)
        self.claims = Claims(client, self.mirror)
        self.slicer = Slicer()
        # Loops that run on every replica once it is ready.
        self.services: list[Callable[[], Coroutine[Any, Any, None]]] = [self.events.run]
        # Those that run among the services, so that their age is exported too.
        self.other_watches: list[Watch[Any]] = []
        self.ready = False

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. Then it hands back its grants and its Leases."""
        async with asyncio.TaskGroup() as tasks:
            membership = tasks.create_task(self.membership.run())
            keeper = tasks.create_task(self.keeper.run())
            mirror = tasks.create_task(self._mirror())
            serving = tasks.create_task(self._serve())
            await stop.wait()
            serving.cancel()
            await asyncio.wait([serving])
            await self.leadership.release()
            clean = await self.keeper.hand_back()
            for task in (membership, keeper, mirror):
                task.cancel()
        if clean:
            await self.membership.leave()

    async def _mirror(self) -> None:
        await self.membership.announced.wait()
        await self.mirror.run()

    async def _serve(self) -> None:
        await self.membership.joined.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.keeper.opened.wait(), OPEN_LEDGER_WITHIN)
        self.ready = True
        async with asyncio.TaskGroup() as tasks:
            for service in (self.leadership.run, *self.services):
                tasks.create_task(service())
