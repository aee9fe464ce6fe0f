"""Usage over time, drawn with block characters."""

from typing import Final

from webhook.commands.terminal.text import Coloured, readable, say
from webhook.model.quantities import format_amount

HEIGHT: Final = 6
_BLOCKS: Final = " ▁▂▃▄▅▆▇█"


def draw(values: list[int], limit: int, key: str, start: str, end: str) -> None:
    """A column for each value, red if it is above the limit, which is a dashed line."""
    top = max(*values, limit, 1)
    limit_row = max(0, -(-limit * HEIGHT // top) - 1)
    highest, hard = (readable(format_amount(key, each)) for each in (top, limit))
    labels = {HEIGHT - 1: highest} if top > limit else {}
    labels[limit_row] = ", ".join(filter(None, (labels.get(limit_row), f"limit {hard}")))
    margin = max(map(len, labels.values())) + 2
    for row in reversed(range(HEIGHT)):
        cells = []
        for value in values:
            eighths = min(8, max(0, -(-value * HEIGHT * 8 // top) - 8 * row))
            if eighths:
                cells.append(Coloured(_BLOCKS[eighths], "red" if value > limit else "green"))
            else:
                cells.append(Coloured("╌" if row == limit_row else " "))
        while cells and cells[-1].text == " ":
            cells.pop()
        say(f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}", *cells)
    say(f"{'0':>{margin}} └{'─' * len(values)}")
    say(f"{'':>{margin}}  {start} {end:>{max(0, len(values) - len(start) - 1)}}")
