"""Drives the ledger: reads and writes its record, makes its proofs, and answers those who wait."""

import asyncio
import logging
import random
import time
from collections import Counter
from typing import Final

import msgspec

from webhook.cluster.client import ApiError, Client
from webhook.cluster.membership import Membership
from webhook.cluster.mirror import Mirror
from webhook.cluster.paths import path_of
from webhook.cluster.proofs import prove
from webhook.cluster.waking import Alarm
from webhook.cluster.watches import Watch, backoff
from webhook.decisions.namespaces import NamespaceView
from webhook.ledger import record
from webhook.ledger.escrow import Ledger, Outcome, Write
from webhook.ledger.reservations import Claim
from webhook.model.accounts import Charge
from webhook.model.objects import Resource

NAME: Final = "tierguard-ledger"
TICK: Final = 0.2
PROVE_EVERY: Final = 1.0
SETTLE_AT_SHUTDOWN: Final = 2.0
CONFLICT: Final = 409

log = logging.getLogger(__name__)


class ConfigMap(Resource, frozen=True):
    data: dict[str, str] = {}


class Keeper:
    """A claim's `subject` is its namespace, its new and old shape, and its creator."""

    def __init__(
        self, client: Client, mirror: Mirror, membership: Membership, ledger: Ledger
    ) -> None:
        self.ledger = ledger
        self.opened = asyncio.Event()
        # By result: `stored`, `conflict` or `failed`.
        self.writes: Counter[str] = Counter()
        self._client, self._mirror, self._membership = client, mirror, membership
        self._namespace = mirror.view.settings.namespace
        self._path = path_of("ConfigMap", self._namespace, NAME)
        self._answers: dict[Claim, asyncio.Future[Outcome]] = {}
        self._listed_pods: list[tuple[str, int]] = []
        self._to_write, self._to_serve = Alarm(), Alarm()
        self._revision = mirror.view.revision
        query = {"fieldSelector": f"metadata.name={NAME}"}
        self.watch = Watch(client, ConfigMap, self._changed, self._deleted, self._namespace, query)
        mirror.on_pod = self._pod_seen
        mirror.pods.on_progress = self._progressed
        mirror.pods.on_list = self._listed
        mirror.view.rule_listeners.append(self._rules_changed)

    async def run(self) -> None:
        await self._membership.joined.wait()
        async with asyncio.TaskGroup() as tasks:
            for loop in (
                self.watch.run,
                self._keep_writing,
                self._keep_serving,
                self._keep_proving,
            ):
                tasks.create_task(loop())

    async def wait(self, claim: Claim) -> Outcome:
        """For a claim that the grants in hand do not cover."""
        self.ledger.wait(claim, time.monotonic())
        answer = self._answers[claim] = asyncio.Future[Outcome]()
        self._wake()
        try:
            return await answer
        finally:
            self.ledger.waiting.pop(claim, None)
            del self._answers[claim]

    async def hand_back(self) -> bool:
        """Gives up all grants. False if reservations remain, for the others to wait out."""
        ledger = self.ledger
        ledger.closing = True
        deadline = time.monotonic() + SETTLE_AT_SHUTDOWN
        while time.monotonic() < deadline:
            self._wake()
            await asyncio.sleep(0.02)
            if not ledger.entry.size and not any(each.binding() for each in ledger.reservations):
                return True
        return False

    def _wake(self) -> None:
        self._to_serve.set()
        self._to_write.set()

    def _pod_seen(self, uid: str, version: int) -> None:
        if self._mirror.pods.listing:
            # Settling now would raise the watermark past our position, and so stop our own grants.
            if uid in self.ledger.reservations:
                self._listed_pods.append((uid, version))
        elif self.ledger.pod_seen(uid, version) and self.ledger.peers.wanted:
            self._to_write.set()

    def _progressed(self, version: int) -> None:
        self.ledger.position = version
        if self.ledger.waiting:
            self._wake()

    def _listed(self, version: int) -> None:
        self._mirror.newest_pod = min(self._mirror.newest_pod, version)
        self.ledger.listed(version)
        while self._listed_pods:
            self.ledger.pod_seen(*self._listed_pods.pop())
        self._wake()

    def _rules_changed(self, spaces: list[NamespaceView]) -> None:
        affected = set(spaces)

        def charges_of(claim: Claim) -> list[Charge] | None:
            space, *rest = claim.subject
            return space.growth(*rest) if space in affected else None

        self.ledger.recharge(charges_of)
        if self._revision != self._mirror.view.revision:
            self._revision = self._mirror.view.revision
            self.ledger.rules_changed()
            self._wake()

    def _changed(self, stored: ConfigMap) -> None:
        if self.ledger.stored is None or stored.metadata.version > self.ledger.stored.version:
            self.ledger.observe(_read(stored), time.monotonic())
            self._wake()

    def _deleted(self, namespace: str, name: str, last: ConfigMap | None) -> None:
        self._lose(last.metadata.version if last else 0)

    def _lose(self, version: int = 0) -> None:
        self.ledger.observe(record.Stored("", version, None), time.monotonic(), read=not version)
        self._wake()

    async def _keep_serving(self) -> None:
        while True:
            await self._to_serve.sleep(TICK)
            self._answer(self.ledger.serve(time.monotonic()))

    def _answer(self, answers: list[tuple[Claim, Outcome]]) -> None:
        for claim, outcome in answers:
            if not self._answers[claim].done():
                self._answers[claim].set_result(outcome)

    async def _keep_proving(self) -> None:
        while True:
            await asyncio.sleep(PROVE_EVERY)
            if self.ledger.need_proof(time.monotonic()):
                try:
                    await self._prove()
                except ApiError as error:
                    log.warning("cannot free the room of requests that have ended: %s", error)

    async def _prove(self) -> None:
        self.ledger.proved(await prove(self._client, self._mirror), self._mirror.newest_pod)
        while self.ledger.drop_failed():
            await asyncio.sleep(0)
        self._wake()

    async def _keep_writing(self) -> None:
        delays = backoff()
        stale = True
        while True:
            try:
                if stale:
                    await self._fetch()
                covered = self.ledger.covered
                write = await self._next_write()
                stale = write is not None and not await self._store(write)
            except ApiError as error:
                log.warning("keeping the ledger: %s", error)
                stale = True
                await asyncio.sleep(next(delays))
                continue
            delays = backoff()
            if self.ledger.covered and not covered:
                self._membership.alarm.set()
            if write is None:
                self.opened.set()
                await self._to_write.sleep(TICK)

    async def _fetch(self) -> None:
        body = await self._client.get(self._path)
        if body is None:
            self._lose()
        else:
            stored = _read(msgspec.json.decode(body, type=ConfigMap))
            self.ledger.observe(stored, time.monotonic(), read=True)

    async def _next_write(self) -> Write | None:
        while (stored := self.ledger.stored) is None or not stored.uid:
            # The checksum needs the uid, so the ConfigMap is first made empty.
            path = path_of("ConfigMap", self._namespace)
            try:
                await self._client.call("POST", path, {"metadata": {"name": NAME}})
            except ApiError as error:
                if error.status != CONFLICT:
                    raise
            await self._fetch()
        if stored.record is not None:
            return self.ledger.plan(time.monotonic())
        log.info("the ledger has no usable record; building one")
        leases = self._membership.leases
        await leases.read()
        holders = [each.spec.holder_identity for each in leases.replicas]
        await self._prove()
        return self.ledger.rebuild(stored, holders, time.monotonic())

    async def _store(self, write: Write) -> bool:
        """False if another replica wrote first, and the watch has not told us what."""
        uid, version = write.replaces.uid, write.replaces.version
        metadata = {"name": NAME, "uid": uid, "resourceVersion": str(version)}
        body = {"metadata": metadata, "data": record.encode(write.record, uid)}
        try:
            reply = await self._client.call("PUT", self._path, body)
        except ApiError as error:
            conflict = error.status in (CONFLICT, 404)
            self.ledger.failed(conflict=conflict)
            self.writes["conflict" if conflict else "failed"] += 1
            if not conflict:
                raise
            # Jitter, so that replicas do not keep colliding.
            await asyncio.sleep(random.uniform(0, 0.002))
            return self.ledger.stored != write.replaces
        self.writes["stored"] += 1
        version = msgspec.json.decode(reply, type=Resource).metadata.version
        self._answer(self.ledger.wrote(record.Stored(uid, version, write.record), time.monotonic()))
        return True


def _read(stored: ConfigMap) -> record.Stored:
    uid = stored.metadata.uid
    return record.Stored(uid, stored.metadata.version, record.decode(stored.data, uid))
