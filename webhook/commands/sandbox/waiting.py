"""Waiting for a condition, and the errors that the sandbox raises."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class SandboxError(Exception):
    """Something in the sandbox failed. The message is meant for the user."""


class GaveUp(SandboxError):
    """A condition did not hold in time."""


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """The first true value of `condition`. `what` completes "waiting for"."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            last = "" if value is None or value is False else f"; last: {value!r}"
            raise GaveUp(f"gave up after {timeout:g} s waiting for {what}{last}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
