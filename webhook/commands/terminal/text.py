"""Text for a terminal. Whatever came from a file, a log or a cluster leaves through here."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any, Final

import click
import msgspec
from msgspec import Struct

BAR_WIDTH: Final = 20


class Failure(click.ClickException):
    """The command cannot do its work. Each argument is one line of the message."""

    exit_code = 2

    def __init__(self, *lines: str) -> None:
        super().__init__("\n".join(map(printable, lines)))

    def show(self, file: IO[Any] | None = None) -> None:
        for line in self.message.splitlines():
            click.echo(f"error: {line}", file, err=True)


class Coloured(Struct, frozen=True):
    text: str
    colour: str | None = None


Cell = str | int | Coloured


def printable(text: str) -> str:
    """With escapes for control characters, and for those that hide or reorder text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shown(cell: Cell, width: int = 0) -> str:
    if not isinstance(cell, Coloured):
        return printable(str(cell)).ljust(width)
    text = printable(cell.text)
    # click takes the colour out again unless it writes to a terminal.
    return (click.style(text, fg=cell.colour) if cell.colour else text) + " " * (width - len(text))


def aligned(rows: Sequence[Sequence[Cell]]) -> list[str]:
    widths = [
        max(len(printable(cell.text if isinstance(cell, Coloured) else str(cell))) for cell in each)
        for each in zip(*rows, strict=True)
    ]
    return ["   ".join(map(shown, row, widths)).rstrip() for row in rows]


def say(*cells: Cell) -> None:
    click.echo("".join(map(shown, cells)))


def warn(message: str, label: str = "warning") -> None:
    click.echo(f"{label}: {printable(message)}", err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    click.echo("\n".join(aligned([header, *rows])))


def emit_json(value: object) -> None:
    """In ASCII, so that no control character is left as it is."""
    text = json.dumps(msgspec.to_builtins(value)).replace("\x7f", "\\u007f")
    click.echo(msgspec.json.format(text, indent=2))


def bar(used: int, limit: int) -> Coloured:
    share = used / limit if limit else float(used > 0)
    filled = min(BAR_WIDTH, max(int(share * BAR_WIDTH), used > 0))
    colour = "red" if share >= 1 else "yellow" if share >= 0.8 else "green"
    percent = f"{100 * used // limit}%" if limit else "-"
    return Coloured(f"{'█' * filled}{'░' * (BAR_WIDTH - filled)} {percent:>4}", colour)


def readable(quantity: str) -> str:
    """`12.5` for `12500m`, which is the same quantity."""
    if quantity.endswith("m") and len(quantity) > 4:
        return f"{quantity[:-4]}.{quantity[-4:-1]}".rstrip("0").rstrip(".")
    return quantity


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def progress(message: str = "") -> None:
    """Replaces the line of progress, on a terminal only. With no message, clears it."""
    if sys.stderr.isatty():
        click.echo(f"\r{printable(message)}\x1b[K\r", err=True, nl=False)
