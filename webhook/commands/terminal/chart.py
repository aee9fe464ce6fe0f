"""Usage over time, drawn with block characters."""

from collections.abc import Callable
from typing import Final

from webhook.commands.terminal.text import Coloured, say

HEIGHT: Final = 6
_BLOCKS: Final = " ▁▂▃▄▅▆▇█"


def draw(values: list[int], limit: int, text: Callable[[int], str], start: str, end: str) -> None:
    """A column for each value, red if it is above the limit, which is a dashed line."""
    top = max(*values, limit, 1)
    limit_row = max(0, -(-limit * HEIGHT // top) - 1)
    labels = {HEIGHT - 1: text(top)} if top > limit else {}
    labels[limit_row] = ", ".join(filter(None, (labels.get(limit_row), f"limit {text(limit)}")))
    margin = max(map(len, labels.values())) + 2
    for row in reversed(range(HEIGHT)):
        cells = []
        for value in values:
            eighths = min(8, max(0, -(-value * HEIGHT * 8 // top) - 8 * row))
            if eighths:
                cells.append(Coloured(_BLOCKS[eighths], "red" if value > limit else "green"))
            else:
                cells.append(Coloured("╌" if row == limit_row else " "))
        say(f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}", *cells)
    say(f"{'0':>{margin}} └{'─' * len(values)}")
    say(f"{'':>{margin}}  {start} {end:>{max(0, len(values) - len(start) - 1)}}")
