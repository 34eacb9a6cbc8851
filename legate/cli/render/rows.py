"""The columns in which timelines and diffs are drawn."""

from legate.cli.render import layout
from legate.cli.render.terminal import Style, out

_MAX_WIDTH = 120
_LABEL_WIDTH = 8
_MIN_TEXT_WIDTH = 24
_DETAIL_LINES = 3


class Rows:
    """Prints rows of a number, a `mark`, a label, text, and a note at the right edge.

    `depth` is how many agents deep the rows are, each drawn as a line before the label.
    """

    def __init__(self, digits: int, full: bool) -> None:
        self.width = min(layout.width(), _MAX_WIDTH)
        self.clipped = False
        self.mark = " "
        self.depth = 0
        self._digits = max(digits, 3)
        self._full = full

    def rule(self, title: str, note: str) -> None:
        note = layout.clip(note, self.width - len(title) - 4)
        bar = "─" * (self.width - len(title) - layout.cells(note) - 2)
        out.line()
        out.line((title, "bold"), (f" {bar} {note}", "dim"))

    def add(
        self,
        seq: int | None,
        label: str,
        text: str,
        style: Style = "",
        *,
        tint: Style = "",
        lead: str = "",
        note: str = "",
        corner: str = "│",
        lines: int = _DETAIL_LINES,
    ) -> None:
        """Print a row. `style` colours the label and `tint` the text, which wraps after `lead`."""
        number, label = self._gutter(seq, corner), f"{label:<{_LABEL_WIDTH}} "
        margin = len(number + label + lead)
        room = self.width - margin
        fits = room - len(note) - 2 >= min(max(len(text), 8), _MIN_TEXT_WIDTH)
        beside = len(note) + 2 if note and fits else 0
        first, *rest = self._fit(text, room - beside, lines)
        aligned = note.rjust(room - layout.cells(first)) if beside else ""
        out.line((number, "dim"), (label, style), (lead, "dim"), (first, tint), (aligned, "dim"))
        gutter = self._gutter(None, " " if corner == "└" else "│").rstrip()
        for line in rest:
            out.line((gutter.ljust(margin if line else 0), "dim"), (line, tint))
        if note and not beside:
            out.hint(gutter + note.rjust(self.width - len(gutter)))

    def _gutter(self, seq: int | None, corner: str) -> str:
        depth = min(self.depth, self.width // 10)
        tree = "│ " * (depth - 1) + f"{corner} " if depth else ""
        return f"{seq or '':>{self._digits}}{self.mark} {tree}"

    def _fit(self, text: str, room: int, most: int) -> list[str]:
        if self._full:
            return layout.wrap(text, room)
        start = text[: room * most * 4]  # Wrapping megabytes takes seconds.
        lines = [line for line in layout.wrap(start, room) if line] or [""]
        if len(lines) > most or len(start) < len(text):
            self.clipped = True
            lines = lines[:most]
            lines[-1] = layout.clip(lines[-1] + " …", room)
        return lines
