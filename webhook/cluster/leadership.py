"""Runs the controllers on one replica at a time."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Final

from webhook.cluster.client import ApiError
from webhook.cluster.leases import LEADER, LEASE_LIFE, Lease, Leases

RENEW_EVERY: Final = 3.0
TRY_EVERY: Final = 0.25
# The leader stops this long after it sent its last renewal. That leaves a call that it has just
# made the client's whole timeout to end in, before another may lead.
TERM: Final = LEASE_LIFE - 5.0

Controller = Callable[[], Coroutine[None, None, None]]

log = logging.getLogger(__name__)


class Leadership:
    """Each controller is started afresh when a term starts, and cancelled when it ends."""

    def __init__(self, leases: Leases, identity: str) -> None:
        self.controllers: list[Controller] = []
        self._leases, self._identity = leases, identity
        self._until = float("-inf")

    @property
    def leading(self) -> bool:
        """Check it just before a write that only the leader may make: a process can be paused."""
        return time.monotonic() < self._until

    async def run(self) -> None:
        # The list of Leases is kept fresh by the membership's loop.
        while True:
            held = self._leases.by_name.get(LEADER)
            ours = held is None or held.spec.holder_identity in ("", self._identity)
            if ours or (held and self._leases.lapsed(held)):
                try:
                    await self._lead(await self._renew(held))
                except* (ApiError, TimeoutError) as errors:
                    log.info("not leading: %s", errors.exceptions[0])
                finally:
                    self._until = float("-inf")
            await asyncio.sleep(TRY_EVERY)

    async def release(self) -> None:
        """Call it once `run` has been cancelled."""
        with suppress(ApiError):
            await self._leases.read()
            held = self._leases.by_name.get(LEADER)
            if held and held.spec.holder_identity == self._identity:
                await self._leases.write(LEADER, "", held)

    async def _renew(self, held: Lease | None) -> Lease:
        sent = time.monotonic()
        held = await self._leases.write(LEADER, self._identity, held)
        self._until = sent + TERM
        return held

    async def _lead(self, held: Lease) -> None:
        log.info("leading")
        async with asyncio.timeout(TERM) as term, asyncio.TaskGroup() as tasks:
            for controller in self.controllers:
                tasks.create_task(_supervised(controller))
            while True:
                term.reschedule(asyncio.get_running_loop().time() + self._until - time.monotonic())
                await asyncio.sleep(RENEW_EVERY)
                held = await self._renew(held)


async def _supervised(controller: Controller) -> None:
    # A controller's bug must not take admission down with it.
    while True:
        try:
            await controller()
        except Exception:
            log.exception("a controller failed, and is started again")
        await asyncio.sleep(RENEW_EVERY)
