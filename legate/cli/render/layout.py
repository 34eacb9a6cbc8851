"""Fit text to the terminal."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from legate.cli.render.terminal import Span, Style, one_line, out
from legate.formatting.text import safe
from legate.formatting.wording import text_of

if TYPE_CHECKING:
    from rich.console import Console

STATUS_STYLES: dict[str, Style] = {
    "success": "good",
    "error": "bad",
    **dict.fromkeys(("incomplete", "cancelled", "interrupted", "suspended", "stopped"), "warn"),
}
_MAX_COLUMN = 40


def width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def cells(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def clip(text: str, room: int) -> str:
    """`text` as one line of at most `room` columns."""
    from rich.cells import set_cell_size

    line = one_line(text[: room * 4])
    fits = len(text) <= room * 4 and cells(line) <= room
    return line if fits else set_cell_size(line, room - 1).rstrip() + "…"


def wrap(text: str, room: int) -> list[str]:
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(safe(text)).wrap(_console(), room, tab_size=4)]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. The last is clipped to a terminal's width, but not in a pipe."""
    lines = [list(headings), *([one_line(_cell(value)) for value in row] for row in rows)]
    # One long name must not push every other row's last column off the screen.
    widths = [min(max(map(cells, column)), _MAX_COLUMN) for column in zip(*lines, strict=True)]
    for line in lines:
        spans: list[Span] = []
        room = width()
        for heading, text, size in zip(headings, line[:-1], widths, strict=False):
            padded = text + " " * (max(size - cells(text), 0) + 2)
            spans.append((padded, STATUS_STYLES.get(text, "") if heading == "STATUS" else ""))
            room -= cells(padded)
        spans.append(clip(line[-1], max(room, 10)) if out.stream.isatty() else line[-1])
        if line is lines[0]:
            spans = [("".join(s if isinstance(s, str) else s[0] for s in spans), "dim")]
        out.line(*spans)


def fields(values: Mapping[str, object]) -> None:
    """Print names and their values, one under another."""
    indent = max(map(len, values)) + 2
    for name, value in values.items():
        for number, line in enumerate(safe(_cell(value)).split("\n")):
            out.line((("" if number else name).ljust(indent), "dim"), line)


def print_fields(value: object, values: Mapping[str, object]) -> None:
    """Print `value` with --json, and else the names and `values`."""
    if out.as_json:
        out.json(value)
    else:
        fields(values)


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def _cell(value: object) -> str:
    match value:
        case None | "" | []:
            return "-"
        case datetime():
            return moment(value)
        case [*items]:
            return ", ".join(map(text_of, items))
    return text_of(value)


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console()
