"""A stretch of a session as the pages draw it: each turn's conversation beside its waterfall."""

from typing import Any, NamedTuple

from legate.api.web.pages import Page
from legate.application.browsing import Browser, Stretch
from legate.application.conversations import conversation_of
from legate.application.step_details import took
from legate.application.step_labels import Label, label_of
from legate.application.turns import Step, Turn
from legate.domain import events as e
from legate.store.rows import to_datetime

_MAX_DEPTH = 8


class Row(NamedTuple):
    """`left` and `width` are shares of the turn's time, in per cent."""

    seqs: list[int]
    label: Label
    depth: int
    left: float
    width: float
    took: str

    @property
    def seq(self) -> int:
        return self.seqs[0]


def values(page: Page, browser: Browser, stretch: Stretch) -> dict[str, Any]:
    is_now = stretch.last == browser.session.events
    turns = [_drawn(turn) for turn in stretch.turns]
    return {
        "browser": browser,
        "stretch": stretch,
        "turns": [turn for turn in turns if turn["said"] or turn["rows"]],
        "queued": _queued(stretch) if is_now and browser.session.queued else [],
        "pending": page.legate.pending.list(session_id=browser.session.id) if is_now else [],
        "usage": browser.usage() if stretch.last == browser.at else [],
    }


def _drawn(turn: Turn) -> dict[str, Any]:
    rows = [_row(turn, step) for step in (turn.run, *turn.steps) if step]
    return {
        "first_seq": turn.first_seq,
        "number": turn.number,
        "time": to_datetime(turn.run.events[0].time) if turn.run and turn.started else None,
        "usage": turn.usage,
        "inherited": bool(turn.run and turn.run.events[0].inherited),
        "said": conversation_of(turn),
        "rows": [row for row in rows if row.label.kind != "minor"],
    }


def _row(turn: Turn, step: Step) -> Row:
    label, whole = label_of(step), turn.busy_ms or 1
    end = turn.busy_ms if label.tone == "open" and not turn.finished else step.end_ms
    left, width = 100 * step.start_ms / whole, 100 * (end - step.start_ms) / whole
    return Row(
        [recorded.seq for recorded in step.events],
        label,
        0 if step is turn.run else min(step.depth + 1, _MAX_DEPTH),
        round(min(left, 98), 2),
        round(max(width, 2), 2),  # Even an instant must be seen.
        took(step),
    )


def _queued(stretch: Stretch) -> list[str]:
    """The messages that were accepted within the stretch, and still wait."""
    events = [r.event for turn in stretch.turns for step in turn.steps for r in step.events]
    taken = {turn.started.run_id for turn in stretch.turns if turn.started}
    taken |= {event.run_id for event in events if isinstance(event, e.RunRefused)}
    return [ev.input for ev in events if isinstance(ev, e.RunQueued) and ev.run_id not in taken]
