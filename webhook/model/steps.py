"""Long computations that their caller can pause, so that an event loop goes on answering."""

from collections.abc import Generator
from typing import TypeVar, cast

Result = TypeVar("Result")
# Yields after each small piece of work.
Steps = Generator[None, None, Result]


def finish(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as done:
        return cast(Result, done.value)
