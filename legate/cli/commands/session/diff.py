"""`legate session diff`."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from legate.cli.app import open_backend
from legate.cli.options import Full, argument
from legate.cli.render.rows import Rows
from legate.cli.render.terminal import out
from legate.cli.render.word_diff import marked
from legate.formatting import wording

if TYPE_CHECKING:
    from legate.application.views.diff import Pair

_CONTEXT = 3
_CHANGED_LINES = 8


def diff(
    a: Annotated[str, argument("A", "A session.")],
    b: Annotated[str, argument("B", "Another, such as a fork of it.")],
    full: Full = False,
) -> None:
    """Align two sessions' messages, calls, results and answers."""
    with open_backend() as app:
        found = app.sessions.diff(a, b)
        if out.as_json:
            out.json(found)
            return
        out.line((f"- session {found.a}", "bad"))
        out.line((f"+ session {found.b}", "good"))
        out.line()
        last = max((side.seq for p in found.pairs for side in (p.a, p.b) if side), default=0)
        rows = Rows(len(str(last)), full)
        for same, pairs in groupby(found.pairs, lambda pair: pair.same):
            (_print_same if same else _print_changed)(rows, list(pairs), full)
        differing = sum(not pair.same for pair in found.pairs)
        steps = wording.count(len(found.pairs), "step")
        out.line()
        out.line(f"Different in {differing:,} of {steps}." if differing else f"The same {steps}.")
        if rows.clipped:
            out.hint("With --full nothing is clipped.")


def _print_same(rows: Rows, pairs: list[Pair], full: bool) -> None:
    hidden = range(0) if full else range(_CONTEXT, len(pairs) - _CONTEXT)
    rows.mark = " "
    for number, pair in enumerate(pairs):
        if number not in hidden and pair.a:
            rows.add(pair.a.seq, pair.a.label, pair.a.text, "dim", tint="dim", lines=1)
        elif number == hidden.start:
            rows.add(None, "", f"… {wording.count(len(hidden), 'more step')} in both", tint="dim")
            rows.clipped = True


def _print_changed(rows: Rows, pairs: list[Pair], full: bool) -> None:
    for pair in pairs:
        a, b = pair.a, pair.b
        old, new = a.text if a else "", b.text if b else ""
        if not full:
            old, new = marked(old, new)
        if a:
            rows.mark = "-"
            rows.add(a.seq, a.label, old, "bad", tint="bad", lines=_CHANGED_LINES)
        if b:
            rows.mark = "+"
            rows.add(b.seq, b.label, new, "good", tint="good", lines=_CHANGED_LINES)
