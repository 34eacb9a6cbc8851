"""A session as a timeline.

An event of type `a.b` is drawn by the method `_on_a_b`. One with no method is drawn as its data.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from legate.cli import layout
from legate.cli.common import short_id
from legate.cli.layout import call_text, count, dotted, duration, literal, text_of
from legate.cli.terminal import Style, out

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.projections.records import Event, SessionRow

_MAX_WIDTH = 120
_LABEL_WIDTH = 8
_MIN_TEXT_WIDTH = 24
_MESSAGE_LINES = 6
_DETAIL_LINES = 3
_RESULT_LINES = 2

_UNDRAWN = ("content.stored", "output.validated")
_CHANGES = {
    "set": "{key} = {value}",
    "add": "{key} += {value}",
    "append": "{key} gains {value}",
    "delete": "{key} is deleted",
}


def print_timeline(app: Legate, session_id: str, *, full: bool = False, hints: bool = True) -> None:
    session = app.sessions.get(session_id)
    timeline = Timeline(session, full)
    timeline.draw(app.sessions.events(session.id, limit=session.events))
    timeline.close()
    if hints:
        timeline.hint()


def follow_timeline(app: Legate, session_id: str, *, full: bool = False) -> None:
    session = app.sessions.get(session_id)
    Timeline(session, full).draw(app.sessions.follow(session.id))


class Timeline:
    """Draws each event as it comes, knowing only those before it."""

    def __init__(self, session: SessionRow, full: bool) -> None:
        self._session = session
        self._rows = _Rows(len(str(session.events)), full)
        self._turn = 0
        self._initial_state: list[dict[str, Any]] = []
        self._requests: dict[tuple[int | str, ...], int] = {}  # Awaiting a reply, by path.
        self._first_request: int | None = None
        self._reply = ""
        self._batch = 0  # How many calls the latest message made.
        self._step = ""  # The label of the plan's step whose call comes next.

    def draw(self, events: Iterable[Event]) -> None:
        self._header()
        for event in events:
            if event.type not in _UNDRAWN:
                getattr(self, f"_on_{event.type.replace('.', '_')}", self._on_other)(event)

    def close(self) -> None:
        """Say what is unfinished."""
        if self._session.status in ("running", "interrupted"):
            self._unanswered()
        if self._session.status == "running":
            self._rows.add(None, "running", "the run is still going on", "warn")
        elif self._session.status == "interrupted":
            text = "interrupted: its process died. The next message closes this run."
            self._rows.add(None, "stopped", text, "warn", tint="warn")

    def hint(self) -> None:
        name = shlex.quote(short_id(self._session.id))
        hints = {
            f"What a model was asked: legate session request {name} {self._first_request}": (
                self._first_request
            ),
            f"With nothing clipped:   legate session show {name} --full": self._rows.clipped,
        }
        if any(hints.values()):
            out.line()
        for hint in filter(hints.get, hints):
            out.line((hint, "dim"))

    def _header(self) -> None:
        session = self._session
        status = (session.status, layout.STATUS_STYLES.get(session.status, ""))
        out.line((f"Session {session.id}", "bold"), " · ", status)
        facts = dotted(
            f"agent {session.agent}",
            session.user_id and f"user {session.user_id}",
            count(session.runs, "turn"),
            layout.tokens(session.input_tokens, session.output_tokens),
        )
        for line in layout.wrap(facts, self._rows.width):
            out.line((line, "dim"))

    def _on_session_started(self, event: Event) -> None:
        state = event.data["state"].items()
        self._initial_state = [{"op": "set", "key": key, "value": value} for key, value in state]

    def _on_run_started(self, event: Event) -> None:
        data = event.data
        self._turn += 1
        agent = f"{data['agent']} v{data['agent_version']}"
        self._rows.rule(f"Turn {self._turn}", dotted(agent, layout.moment(event.time)))
        self._changes(1, self._initial_state)
        self._initial_state = []
        self._rows.add(event.seq, "user", data["input"], "user", lines=_MESSAGE_LINES)
        self._changes(None, data["changes"])

    def _on_model_requested(self, event: Event) -> None:
        self._requests[tuple(event.path)] = event.seq
        self._first_request = self._first_request or event.seq

    def _on_model_responded(self, event: Event) -> None:
        reply = event.data["reply"]
        self._reply, self._batch = reply["text"], len(reply["calls"])
        self._model(event, reply["usage"])
        if reply["calls"] and reply["text"].strip():
            self._rows.add(None, "says", reply["text"], "dim")
        if reply["truncated"]:
            self._rows.add(None, "", "cut off at the model's output limit", tint="warn")

    def _on_model_failed(self, event: Event) -> None:
        data = event.data
        self._model(event, data["usage"])
        if data["retry_in"] is None:
            self._rows.add(event.seq, "error", data["error"], "bad", tint="bad")
        else:
            wait = f"waits {duration(data['retry_in'] * 1000)}" if data["retry_in"] else ""
            self._rows.add(event.seq, "retry", data["error"], "warn", tint="warn", note=wait)

    def _on_reply_rejected(self, event: Event) -> None:
        self._rows.add(event.seq, "rejected", event.data["reason"], "warn", tint="warn")
        if self._reply.strip():
            self._rows.add(None, "", f"the reply: {self._reply}", tint="dim", lines=_RESULT_LINES)
        self._reply = ""

    def _on_message_added(self, event: Event) -> None:
        self._batch = len(event.data["message"]["calls"])
        if event.data["recovered"]:
            text = f"recovered {count(self._batch, 'call')} that the model wrote as text"
            self._rows.add(event.seq, "note", text, "warn")

    def _on_plan_made(self, event: Event) -> None:
        plan, self._reply = event.data["plan"], ""
        summary = count(len(plan["steps"]), "step") if plan["steps"] else "answer with no steps"
        self._rows.add(event.seq, "plan", summary + ", then plan again" * plan["more"], "plan")
        for number, step in enumerate(plan["steps"], 1):
            self._rows.add(None, "", call_text(step["tool"], step["arguments"]), lead=f"{number}. ")
            if step["reason"]:
                self._rows.add(None, "", step["reason"], tint="dim", lead=" " * len(f"{number}. "))

    def _on_step_started(self, event: Event) -> None:
        data, label = event.data, f"step {event.data['number']}"
        if data["error"]:
            self._rows.add(event.seq, label, f"{data['tool']}: {data['error']}", "bad", tint="bad")
        elif data["reused"]:
            text = f"{data['tool']} is not run again: an earlier plan made this call"
            self._rows.add(event.seq, label, text, "tool", tint="dim")
        else:
            self._step = label

    def _on_tool_requested(self, event: Event) -> None:
        data = event.data
        label, self._step = self._step or "call", ""
        text = call_text(data["tool"], data["arguments"])
        note = "" if data["effect"] in ("read", None) else data["effect"]
        self._rows.add(event.seq, label, text, "tool", lead=self._branch(event), note=note)

    def _on_tool_finished(self, event: Event) -> None:
        data, lead = event.data, self._branch(event)
        timed = data["status"] == "success" or data["duration_ms"]  # A stopped call has no time.
        took = duration(data["duration_ms"]) if timed else ""
        if data["status"] == "success":
            text = text_of(data["result"])
            text = text if text.strip() else literal(text)
            self._rows.add(event.seq, "result", text, "", lead=lead, note=took, lines=_RESULT_LINES)
        else:
            label, text = data["status"], data["error"]
            self._rows.add(event.seq, label, text, "bad", tint="bad", lead=lead, note=took)
        if data["shown"]:
            text = f"shortened to {count(len(data['shown']), 'character')} for the model"
            self._rows.add(None, "", text, tint="dim")
        self._changes(None, data["changes"])

    def _on_run_stopped(self, event: Event) -> None:
        self._unanswered()

    def _on_run_finished(self, event: Event) -> None:
        data = event.data
        if data["status"] != "success":
            label = "failed" if data["status"] == "error" else "stopped"
            style = layout.STATUS_STYLES[data["status"]]
            self._rows.add(event.seq, label, data["error"] or data["status"], style, tint=style)
            return
        self._rows.add(event.seq, "answer", text_of(data["answer"]), "good", lines=_MESSAGE_LINES)
        if reason := data["best_effort"]:
            self._rows.add(None, "", f"best effort: {layout.BEST_EFFORT[reason]}", tint="warn")

    def _on_other(self, event: Event) -> None:
        self._rows.add(event.seq, "event", f"{event.type} {literal(event.data)}", "dim")

    def _model(self, outcome: Event, usage: dict[str, int]) -> None:
        """A call has the number of its request, which is what `session request` takes."""
        seq = self._requests.pop(tuple(outcome.path), outcome.seq)
        used = layout.tokens(usage["input_tokens"], usage["output_tokens"])
        note = dotted(used, duration(outcome.data["duration_ms"]))
        self._rows.add(seq, "model", outcome.data["model"], "dim", tint="dim", note=note)

    def _unanswered(self) -> None:
        for seq in self._requests.values():
            self._rows.add(seq, "model", "no reply", "dim", tint="dim")
        self._requests.clear()

    def _branch(self, event: Event) -> str:
        """Parallel calls end in any order, so a call and its result bear the same mark."""
        parallel = self._batch > 1 and event.path
        return f"[{int(event.path[-1]) + 1}/{self._batch}] " if parallel else ""

    def _changes(self, seq: int | None, changes: list[dict[str, Any]]) -> None:
        for change in changes:
            text = _CHANGES[change["op"]].format(key=change["key"], value=literal(change["value"]))
            self._rows.add(seq, "state", text, "plan", lines=_RESULT_LINES)


class _Rows:
    """The timeline's columns: a number, a label, text, and a note at the right edge."""

    def __init__(self, digits: int, full: bool) -> None:
        self.width = min(layout.width(), _MAX_WIDTH)
        self.clipped = False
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
        lines: int = _DETAIL_LINES,
    ) -> None:
        """`style` is the label's and `tint` the text's. Later lines are indented past `lead`."""
        number, label = f"{seq or '':>{self._digits}}  ", f"{label:<{_LABEL_WIDTH}} "
        margin = len(number + label + lead)
        room = self.width - margin
        fits = room - len(note) - 2 >= min(max(len(text), 8), _MIN_TEXT_WIDTH)
        beside = len(note) + 2 if note and fits else 0
        first, *rest = self._fit(text, room - beside, lines)
        aligned = note.rjust(room - layout.cells(first)) if beside else ""
        out.line((number, "dim"), (label, style), (lead, "dim"), (first, tint), (aligned, "dim"))
        for line in rest:
            out.line(" " * margin if line else "", (line, tint))
        if note and not beside:
            out.line((note.rjust(self.width), "dim"))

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
