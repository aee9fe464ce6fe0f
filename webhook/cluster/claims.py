"""Keeps the queues' record of claims in a ConfigMap. `decisions.queueing.claims` has the rules."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Final

import msgspec
from msgspec.structs import replace

from webhook.cluster.client import ApiError, Client
from webhook.cluster.mirror import CATCH_UP, Mirror
from webhook.cluster.paths import path_of
from webhook.decisions.queueing.claims import Claim, Record
from webhook.model.names import GROUP
from webhook.model.objects import Resource

NAME: Final = "tierguard-queues"
FENCE_ANNOTATION: Final = f"{GROUP}/fence"
# A write lands within milliseconds of its claim, unless it has failed or its sender is stuck.
FENCE_AFTER: Final = 3.0
FENCES_AT_ONCE: Final = 64

log = logging.getLogger(__name__)


class _ConfigMap(Resource, frozen=True):
    data: dict[str, str] = {}


class Basis(msgspec.Struct):
    """What one decision about a cohort rests on."""

    cohort: str
    turn: tuple[str, int]
    claims: list[Claim]


class Claims:
    """The record is read only when a write shows that it has changed, so it needs no watch."""

    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client, self._mirror, self._view = client, mirror, mirror.view
        self._record = Record()
        self._version = ""
        self._lock = asyncio.Lock()

    async def basis(self, cohort: str) -> Basis:
        """Call it before reading the view. Raises ApiError."""
        if not self._version:
            async with self._lock:
                await self._read()
        record, pods = self._record, self._mirror.pods
        if not await pods.reach(record.horizon, CATCH_UP):
            raise ApiError(0, "this replica's view of the pods lags")
        claims = [
            each
            for each in record.open_claims(self._view, pods.position)
            if (space := self._view.namespaces.get(each.namespace))
            and (space.queue is None or space.queue.cohort == cohort)
        ]
        now = time.time()
        stuck = [each for each in claims if abs(now - each.made) > FENCE_AFTER]
        await asyncio.gather(*map(self._fence, stuck[:FENCES_AT_ONCE]))
        return Basis(cohort, record.turn(cohort), claims)

    async def add(self, basis: Basis, claims: Collection[Claim], seen: int = 0) -> bool:
        """False if someone else has acted in the cohort since the basis. Raises ApiError.

        Whoever acts there next will have seen the pod event `seen`.
        """
        async with self._lock:
            while self._record.turn(basis.cohort) == basis.turn:
                cohorts = {queue.cohort for queue in self._view.queues}
                if await self._write(self._tidy().adding(basis.cohort, claims, seen, cohorts)):
                    basis.turn = self._record.turn(basis.cohort)
                    return True
        return False

    async def withdraw(self, refused: Collection[Claim]) -> None:
        """For claims whose write is known not to have landed. Raises ApiError."""
        async with self._lock:
            await self._write(self._tidy(refused))

    def _tidy(self, refused: Collection[Claim] = ()) -> Record:
        return self._record.without(self._view, self._mirror.pods.position, refused)

    def _path(self, name: str = NAME) -> str:
        return path_of("ConfigMap", self._view.settings.namespace, name)

    async def _read(self) -> None:
        body = await self._client.get(self._path())
        if body is None:
            body = await self._client.call("POST", self._path(""), {"metadata": {"name": NAME}})
        stored = msgspec.json.decode(body, type=_ConfigMap)
        record = Record()
        if "record" in stored.data:
            try:
                record = msgspec.json.decode(stored.data["record"], type=Record)
            except msgspec.DecodeError as error:
                log.warning(
                    "the ConfigMap %s is unreadable, and is started afresh: %s", NAME, error
                )
        uid = stored.metadata.uid
        self._record = record if record.home == uid else replace(Record(), home=uid)
        self._version = stored.metadata.resource_version

    async def _write(self, record: Record) -> bool:
        body = {
            "metadata": {"name": NAME, "resourceVersion": self._version},
            "data": {"record": msgspec.json.encode(record).decode()},
        }
        try:
            stored = await self._client.call("PUT", self._path(), body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self._read()
            return False
        self._record = record
        self._version = msgspec.json.decode(stored, type=Resource).metadata.resource_version
        return True

    async def _fence(self, claim: Claim) -> None:
        version = str(claim.version)
        change = {"resourceVersion": version, "annotations": {FENCE_ANNOTATION: version}}
        path = path_of("Pod", claim.namespace, claim.name, "status")
        # A conflict closes the claim just as well, and any other failure leaves it counted.
        with suppress(ApiError):
            await self._client.patch(path, {"metadata": change})
