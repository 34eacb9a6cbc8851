"""`legate session replay`."""

from __future__ import annotations

import os
import re
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_backend, session_named
from legate.cli.options import argument, flag
from legate.cli.render import layout
from legate.cli.render.terminal import Style, err, fail, out
from legate.cli.render.word_diff import marked
from legate.formatting import wording
from legate.formatting.wording import short_id

if TYPE_CHECKING:
    from legate.cli.backend import Backend
    from legate.domain.verification import Divergence

_NAMED_SESSIONS = 10
_HEADER = re.compile(r"--- recorded |\+\+\+ now |@@ ")


def replay(
    sessions: Annotated[
        list[str] | None, argument("ID|FILE", "Sessions, or exported files.")
    ] = None,
    everything: Annotated[bool, flag("--all", "Replay every session.")] = False,
    current: Annotated[
        bool, flag("--current", "Use today's definitions, tool schemas and prompts.")
    ] = False,
    rules: Annotated[
        bool, flag("--rules", "As --current, and run today's approval rules and callbacks.")
    ] = False,
) -> None:
    """Run sessions again from their record, calling no model or tool."""
    if bool(sessions) == everything:
        fail("give either sessions' ids or files, or --all", 2)
    with open_backend() as app:
        wanted = [Path(each) if _means_file(app, each) else each for each in sessions or ()]
        with err.progress() as show:
            result = app.sessions.replay(
                *wanted,
                current=current,
                rules=rules,
                on_progress=lambda done, total: show(f"Replayed {done:,} of {total:,}"),
            )
        if out.as_json:
            out.json(result)
        else:
            causes: dict[str, list[Divergence]] = {}
            for each in result.divergences:
                causes.setdefault(each.cause, []).append(each)
            for alike in sorted(causes.values(), key=len, reverse=True):
                _print_cause(alike)
            for reason in result.unchecked:
                out.line(f"Not checked: {reason}.")
            replayed = f"Replayed {wording.count(result.sessions, 'session')}"
            diverged = f", {len(result.divergences):,} diverged" if result.divergences else ""
            out.line(f"{replayed}: {result.identical:,} identical{diverged}.")
    raise typer.Exit(0 if result.ok else 1)


def _means_file(app: Backend, given: str) -> bool:
    """True if an argument names a file, even a missing one. Asking never creates a store."""
    from legate.application.app import Legate

    if os.path.isfile(given):  # noqa: PTH113  Path raises on an id too long for a file's name.
        return True
    named_so = given.lower().endswith((".json", ".html"))
    no_store = named_so and isinstance(app, Legate) and app.db.status().state == "missing"
    return named_so and (no_store or not session_named(app, given))


def _print_cause(alike: list[Divergence]) -> None:
    first, *others = alike
    _print_wrapped("", f"{wording.count(len(alike), 'session')} · {first.cause}", "bold")
    out.line((f"  Session {short_id(first.session_id)} diverges at event {first.seq}:", "bad"))
    _print_diff(first.diff)
    if others:
        places = [f"{short_id(each.session_id)} at {each.seq}" for each in others[:_NAMED_SESSIONS]]
        if (unnamed := len(others) - len(places)) > 0:
            places.append(f"and {unnamed:,} more, which --json lists")
        _print_wrapped("  ", f"Likewise: {', '.join(places)}", "dim")
    out.line()


def _print_diff(diff: str) -> None:
    def is_edit(line: str) -> bool:
        return line.startswith(("-", "+")) and not _HEADER.match(line)

    for edits, group in groupby(diff.split("\n"), is_edit):
        lines = list(group)
        if not edits:
            for line in lines:
                out.line("    ", (layout.clip(line, layout.width() - 4), "dim"))
            continue
        old, new = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
        before, after = marked("\n".join(old), "\n".join(new))
        if old:
            _print_wrapped("    -", before, "bad")
        if new:
            _print_wrapped("    +", after, "good")


def _print_wrapped(lead: str, text: str, style: Style) -> None:
    for line in layout.wrap(text, layout.width() - len(lead)):
        out.line((lead + line, style))
