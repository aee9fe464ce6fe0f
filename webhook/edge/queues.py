"""The queues' usage for the ops port. Counting it walks their pods, so it is done sparingly."""

import asyncio
import time
from typing import Final

from webhook.cluster.replica import Replica
from webhook.decisions.queueing.usage import QueueUsage, queue_usage

# However often the port is asked, counting takes no more than this share of a replica's time.
DUTY: Final = 0.05


class QueueReadings:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._last: list[QueueUsage] = []
        self._good_until = float("-inf")
        self._lock = asyncio.Lock()

    async def read(self) -> list[QueueUsage]:
        async with self._lock:
            if (started := time.monotonic()) >= self._good_until:
                steps = queue_usage(self._replica.view, time.time())
                self._last = await self._replica.slicer.finish(steps)
                self._good_until = started + (time.monotonic() - started) / DUTY
            return self._last
