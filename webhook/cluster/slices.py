"""Runs long computations on the event loop, a little at a time."""

import asyncio
import time
from typing import cast

from webhook.cluster.watches import SLICE
from webhook.model.steps import Result, Steps


class Slicer:
    """However many computations it runs, they take one slice of each turn of the loop."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def finish(self, steps: Steps[Result]) -> Result:
        while True:
            async with self._turn:
                await asyncio.sleep(0)
                ends = time.monotonic() + SLICE
                try:
                    while time.monotonic() < ends:
                        next(steps)
                except StopIteration as done:
                    return cast(Result, done.value)
