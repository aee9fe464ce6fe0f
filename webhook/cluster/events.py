"""Kubernetes Events, sent in the background and at a bounded rate."""

import asyncio
import logging
import time
from datetime import UTC, datetime
from typing import Final

from msgspec import Struct

from webhook.cluster.client import ApiError, Client
from webhook.cluster.paths import path_of

REPEAT_AFTER: Final = 60.0
PER_SECOND: Final = 20
MAX_WAITING: Final = 1000
MAX_REMEMBERED: Final = 10_000
MAX_MESSAGE: Final = 1024

log = logging.getLogger(__name__)


class Reference(Struct, frozen=True, rename="camel", omit_defaults=True):
    api_version: str
    kind: str
    name: str
    uid: str = ""
    namespace: str = ""


class Events:
    def __init__(self, client: Client) -> None:
        self.dropped = 0
        self._client = client
        self._waiting: asyncio.Queue[tuple[Reference, str, str, str]] = asyncio.Queue(MAX_WAITING)
        self._sent: dict[tuple[Reference, str], float] = {}

    def send(self, about: Reference, reason: str, message: str, level: str = "Warning") -> None:
        """At most one Event a minute for an object and a reason."""
        now, key = time.monotonic(), (about, reason)
        if now - self._sent.get(key, -REPEAT_AFTER) < REPEAT_AFTER:
            return
        if self._waiting.full():
            self.dropped += 1
            return
        if len(self._sent) >= MAX_REMEMBERED:
            self._sent.clear()
        self._sent[key] = now
        self._waiting.put_nowait((about, reason, message[:MAX_MESSAGE], level))

    async def run(self) -> None:
        while True:
            about, reason, message, level = await self._waiting.get()
            now = datetime.now(UTC).replace(microsecond=0)
            event = {
                "metadata": {"generateName": "tierguard-"},
                "involvedObject": about,
                "type": level,
                "reason": reason,
                "message": message,
                "source": {"component": "tierguard"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
            try:
                await self._client.call(
                    "POST", path_of("Event", about.namespace or "default"), event
                )
            except ApiError as error:
                self.dropped += 1
                log.warning("cannot record an Event: %s", error)
            await asyncio.sleep(1 / PER_SECOND)
