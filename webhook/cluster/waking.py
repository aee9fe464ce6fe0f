"""A loop's way to sleep until there is work."""

import asyncio
from contextlib import suppress


class Alarm(asyncio.Event):
    async def sleep(self, at_most: float) -> None:
        """Returns when the alarm is set or the time is up, and leaves it clear."""
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self.wait()
        self.clear()
