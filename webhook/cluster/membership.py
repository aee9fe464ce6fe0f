"""This replica's Lease, which tells the others that it is there and which rules it enforces."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Final

from webhook.cluster.client import ApiError
from webhook.cluster.leases import LEASE_LIFE, REPLICA_PREFIX, Lease, Leases
from webhook.cluster.mirror import Mirror
from webhook.cluster.waking import Alarm
from webhook.cluster.watches import backoff
from webhook.decisions.view import RULES
from webhook.ledger.escrow import Ledger
from webhook.ledger.peers import ABANDONED
from webhook.model.objects import PriorityClass

RENEW_EVERY: Final = 3.0
READ_EVERY: Final = 1.0

log = logging.getLogger(__name__)


class Membership:
    """A replica holds its Lease before it lists the rules.

    So once a list of the Leases shows them all on one set of rules, no replica can turn up with
    an older set.
    """

    def __init__(self, leases: Leases, mirror: Mirror, ledger: Ledger) -> None:
        self.leases = leases
        self.announced = asyncio.Event()
        self.joined = asyncio.Event()
        self.alarm = Alarm()
        # The view's revision at which every replica was last seen to enforce the same rules.
        self.agreed_revision = -1
        self.on_agreement: list[Callable[[], None]] = []
        self._mirror, self._ledger = mirror, ledger
        self._name = REPLICA_PREFIX + ledger.identity
        self._lease: Lease | None = None
        self._renewed = float("-inf")
        self._digest = (-1, "")
        self._rejoining: asyncio.Task[None] | None = None

    @property
    def live(self) -> list[Lease]:
        return [each for each in self.leases.replicas if not self.leases.lapsed(each)]

    async def run(self) -> None:
        delays = backoff(READ_EVERY)
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    await self._renew(tasks)
                    await self._compare()
                except ApiError as error:
                    log.warning("renewing this replica's Lease: %s", error)
                    self._lease = None
                if self._ledger.agreed and self._lease:
                    await self.alarm.sleep(READ_EVERY)
                    delays = backoff(READ_EVERY)
                else:
                    await self.alarm.sleep(next(delays) / 4)

    async def leave(self) -> None:
        with suppress(ApiError):
            await self.leases.read()
            if lease := self.leases.by_name.get(self._name):
                await self.leases.delete(lease)

    def _rules(self) -> str:
        view = self._mirror.view
        if self._digest[0] != view.revision:
            prints = repr([rule.fingerprint for _, rule in sorted(view.rules.items())])
            self._digest = view.revision, sha256(prints.encode()).hexdigest()[:16]
        return self._digest[1]

    async def _renew(self, tasks: asyncio.TaskGroup) -> None:
        if self._lease is None:
            await self.leases.read()
            self._lease = self.leases.by_name.get(self._name)
        published = self._lease.rules if self._lease else ""
        rules = self._rules() if self.joined.is_set() and self._ledger.covered else published
        sent = time.monotonic()
        if self._lease and rules == published and sent - self._renewed < RENEW_EVERY:
            return
        existed = self._lease is not None
        self._lease = await self.leases.write(self._name, self._ledger.identity, self._lease, rules)
        unbroken = existed and time.monotonic() - self._renewed < LEASE_LIFE
        self._renewed = sent
        if not unbroken:
            self.joined.clear()
            self._ledger.lease_renewed(float("-inf"), sent)
            if self._rejoining:
                self._rejoining.cancel()
            self._rejoining = tasks.create_task(self._join(self.announced.is_set()))
            self.announced.set()
        elif self.joined.is_set():
            self._ledger.lease_renewed(sent + LEASE_LIFE, time.monotonic())

    async def _join(self, again: bool) -> None:
        await self._mirror.synced.wait()
        if again:
            # Quotas may have become Ready without us while the Lease had lapsed.
            await self._mirror.watches[PriorityClass].relist()
            for kind in RULES:
                await self._mirror.watches[kind].relist()
        self._ledger.lease_renewed(self._renewed + LEASE_LIFE, time.monotonic())
        self.joined.set()
        self.alarm.set()

    async def _compare(self) -> None:
        await self.leases.read()
        if self._name not in self.leases.by_name:
            self._lease = None
            return
        live = self.live
        self._ledger.replicas = max(1, len(live))
        revision = self._mirror.view.revision
        comparable = self.joined.is_set() and revision != self.agreed_revision
        if comparable and all(each.rules == self._rules() for each in live):
            self._ledger.agreed, self.agreed_revision = True, revision
            for listener in self.on_agreement:
                listener()
        for each in [x for x in self.leases.replicas if self.leases.unchanged_for(x) > ABANDONED]:
            with suppress(ApiError):
                await self.leases.delete(each)
