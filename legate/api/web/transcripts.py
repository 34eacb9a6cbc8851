"""Prepare a range of a session for the templates: each turn's messages and step bars."""

from typing import Any, NamedTuple

from legate.api.web.pages import Page
from legate.application.views.browser import Browser, EventRange
from legate.application.views.steps import Label, label_of, took
from legate.application.views.timeline import StepView, TurnView
from legate.application.views.transcript import conversation_of
from legate.domain.session import events as e

_MAX_DEPTH = 8


class Row(NamedTuple):
    """A step's bar. `left` and `width` are percentages of the turn's time."""

    seqs: list[int]
    label: Label
    depth: int
    left: float
    width: float
    took: str

    @property
    def seq(self) -> int:
        return self.seqs[0]


def values(page: Page, browser: Browser, event_range: EventRange) -> dict[str, Any]:
    is_now = event_range.last == browser.session.events
    turns = [_turn_values(turn) for turn in event_range.turns]
    return {
        "browser": browser,
        "event_range": event_range,
        "turns": [turn for turn in turns if turn["said"] or turn["rows"]],
        "queued": _queued(event_range) if is_now and browser.session.queued else [],
        "pending": page.legate.pending.list(session_id=browser.session.id) if is_now else [],
        "usage": browser.usage() if event_range.last == browser.at else [],
    }


def _turn_values(turn: TurnView) -> dict[str, Any]:
    rows = [_row(turn, step) for step in (turn.run, *turn.steps) if step]
    return {
        "first_seq": turn.first_seq,
        "number": turn.number,
        "time": turn.run.times[0] if turn.run and turn.started else None,
        "usage": turn.usage,
        "inherited": bool(turn.run and turn.run.events[0].inherited),
        "said": conversation_of(turn),
        "rows": [row for row in rows if row.label.kind != "minor"],
    }


def _row(turn: TurnView, step: StepView) -> Row:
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


def _queued(event_range: EventRange) -> list[e.RunQueued]:
    """The messages that were queued within the range and have not run yet."""
    events = [r.event for turn in event_range.turns for step in turn.steps for r in step.events]
    taken = {turn.started.run_id for turn in event_range.turns if turn.started}
    taken |= {event.run_id for event in events if isinstance(event, e.RunRefused)}
    return [ev for ev in events if isinstance(ev, e.RunQueued) and ev.run_id not in taken]
