"""A session as a timeline.

An event of type `a.b` is drawn by the method `_on_a_b`. One with no method is drawn as its data.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from legate.cli import layout
from legate.cli.common import session_command
from legate.cli.remote import choice
from legate.cli.rows import Rows
from legate.cli.terminal import Style, out
from legate.cli.tree import Place, by_branch, depth_of, place_of
from legate.cli.waiting import print_request
from legate.domain import wording
from legate.domain.errors import LegateError
from legate.domain.wording import call_text, count, dotted, duration, literal, short_id, text_of

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.projections.records import Event, Pending, SessionRow

_MESSAGE_LINES = 6
_RESULT_LINES = 2

_UNFINISHED = ("interrupted", "suspended")
_INHERITED = "┆"
_UNDRAWN = ("content.stored", "output.validated")


def print_timeline(app: Legate, session_id: str, *, full: bool = False, hints: bool = True) -> None:
    session = app.sessions.get(session_id)
    timeline = Timeline(session, full, _cost(app, session))
    timeline.draw(by_branch(app.sessions.events(session.id, limit=session.events)))
    timeline.close()
    if hints:
        timeline.hint(app.pending.list(session_id=session.id), _program(app, session))


def _program(app: Legate, session: SessionRow) -> str | None:
    """Where an unfinished run has to be resumed, if the command line lacks what it needs."""
    from legate.application.agents import only_program
    from legate.application.app import core_of

    if session.status in _UNFINISHED and not choice.url:
        with suppress(LegateError):  # A broken project must not hide the record.
            return only_program(core_of(app), app.sessions.runs(session.id)[-1].agent)
    return None


def follow_timeline(app: Legate, session_id: str, *, full: bool = False) -> None:
    session = app.sessions.get(session_id)
    Timeline(session, full, _cost(app, session)).draw(app.sessions.follow(session.id))


def _cost(app: Legate, session: SessionRow) -> str:
    """A call that used no tokens has no price to know."""
    costs = [c.cost for c in app.sessions.usage(session.id) if c.input_tokens or c.output_tokens]
    return wording.cost(None if None in costs else sum(filter(None, costs))) if costs else ""


class Timeline:
    """Draws each event as it comes, knowing only those before it."""

    def __init__(self, session: SessionRow, full: bool, cost: str = "") -> None:
        self._session = session
        self._cost = cost
        self._rows = Rows(len(str(session.events)), full)
        self._turn = 0
        self._just_copied = False
        self._initial_state: list[dict[str, Any]] = []
        self._requests: dict[tuple[int | str, ...], int] = {}  # Awaiting a reply, by path.
        self._first_request: int | None = None
        self._reply = ""
        self._place: Place = ()
        self._batches: dict[Place, int] = {}  # How many calls each agent's latest message made.
        self._steps: dict[Place, str] = {}  # The label of the plan's step whose call comes next.

    def draw(self, events: Iterable[Event]) -> None:
        self._header()
        for event in events:
            self._rows.mark = _INHERITED if event.inherited else " "
            if event.type not in _UNDRAWN:
                self._just_copied = event.type in ("session.forked", "session.imported")
                self._move_to(event)
                getattr(self, f"_on_{event.type.replace('.', '_')}", self._on_other)(event)

    def close(self) -> None:
        """Say what is unfinished."""
        self._rows.depth = 0
        if self._session.status in ("running", "interrupted"):
            self._unanswered()
        if self._session.status == "running":
            self._rows.add(None, "running", "the run is still going on", "warn")
        elif self._session.status == "interrupted":
            why = "it was copied unfinished" if self._just_copied else "its process died"
            text = f"interrupted: {why}. Resume it, or the next message closes it."
            self._rows.add(None, "stopped", text, "warn", tint="warn")
        if queued := self._session.queued:
            self._rows.add(None, "queued", f"{count(queued, 'message')}, for a server", "warn")

    def hint(self, pending: Sequence[Pending], program: str | None) -> None:
        for request in pending:
            out.line()
            print_request(request, out)
        session, first = self._session, self._first_request
        unfinished = session.status in _UNFINISHED
        hints = [
            ("To go on:", "resume", "", unfinished and not (pending or program)),
            ("To end the run:", "cancel", "", unfinished),
            ("What a model was asked:", "request", f" {first}", first),
            ("With nothing clipped:", "show", " --full", self._rows.clipped),
        ]
        if any(fits for *_, fits in hints):
            out.line()
        if program and not pending:
            out.line((f"{'To go on:':<24}call agent.resume({session.id!r}) in {program}", "dim"))
        for purpose, verb, rest, fits in hints:
            if fits:
                out.line((f"{purpose:<24}{session_command(verb, session.id)}{rest}", "dim"))

    def _header(self) -> None:
        session = self._session
        status = (session.status, layout.STATUS_STYLES.get(session.status, ""))
        out.line((f"Session {session.id}", "bold"), " · ", status)
        facts = dotted(
            f"agent {session.agent}",
            session.user_id and f"user {session.user_id}",
            session.parent and f"linked to {short_id(session.parent)}",
            count(session.runs, "turn"),
            wording.tokens(session.input_tokens, session.output_tokens),
            self._cost,
        )
        if session.source:
            facts += f"\nEvents marked {_INHERITED} are inherited from {short_id(session.source)}."
        for line in layout.wrap(facts, self._rows.width):
            out.line((line, "dim"))

    def _move_to(self, event: Event) -> None:
        """Name the agent again where its rows go on after others'."""
        if event.type in ("scope.clashed", "run.queued"):
            return
        before, place = self._place, place_of(event)
        self._place, self._rows.depth = place, depth_of(place)
        if place and before[: len(place)] != place and not event.type.startswith("child."):
            self._rows.add(None, "agent", f"{place[-1]} goes on", "dim", tint="dim", corner="├")

    def _on_child_started(self, event: Event) -> None:
        data = event.data
        label = "" if data["agent"].split(".")[-1] == data["label"] else data["label"]
        self._rows.add(
            event.seq, "agent", data["agent"], "user", tint="bold", note=label, corner="┌"
        )

    def _on_child_finished(self, event: Event) -> None:
        data = event.data
        if data["status"] == "success":
            self._best_effort(data)
            text, agent = text_of(data["answer"]), data["agent"]
            self._rows.add(
                event.seq, "answer", text, "good", note=agent, corner="└", lines=_RESULT_LINES
            )
        else:
            self._failure(event, note=data["agent"], corner="└")

    def _on_template_evaluated(self, event: Event) -> None:
        key, value, error = (event.data[name] for name in ("key", "value", "error"))
        if error is not None:
            self._rows.add(event.seq, "error", f"{key}: {error}", "bad", tint="bad")
        elif condition := event.data["condition"]:
            self._rows.add(event.seq, "check", f"{'yes' if value else 'no'}: {condition}", "plan")

    def _on_context_assembled(self, event: Event) -> None:
        sources, left_out = (
            ", ".join(f["source"] for f in event.data[key]) for key in ("fragments", "left_out")
        )
        text = (sources or "none") + f"; left out: {left_out}" * bool(left_out)
        self._rows.add(event.seq, "context", text, "dim", tint="dim", lead=self._branch(event))

    def _on_history_compacted(self, event: Event) -> None:
        text = f"of the first {event.data['upto']:,} messages: {event.data['summary']}"
        self._rows.add(event.seq, "summary", text, "warn", lead=self._branch(event))

    def _on_callback_finished(self, event: Event) -> None:
        data, lead = event.data, self._branch(event)
        if data["error"] is not None:
            text = f"{data['hook']} failed: {data['error']}"
            self._rows.add(event.seq, "callback", text, "bad", tint="bad", lead=lead)
            return
        given = data["reply"]["text"] or "calls of its own" if data["reply"] else data["value"]
        given = "another request" if data["system"] is not None else given
        text = data["hook"] + ("" if given is None else f" gave {text_of(given)}")
        tint: Style = "dim" if given is None else "warn"
        self._rows.add(event.seq, "callback", text, tint, tint=tint, lead=lead, lines=_RESULT_LINES)
        self._changes(None, data["changes"])

    def _on_output_stored(self, event: Event) -> None:
        self._changes(event.seq, event.data["changes"])

    def _on_state_clashed(self, event: Event, whose: str = "another branch") -> None:
        text = f"{', '.join(event.data['keys'])}: the unseen change of {whose} is overwritten"
        self._rows.add(event.seq, "clash", text, "warn", tint="warn")

    def _on_scope_clashed(self, event: Event) -> None:
        self._on_state_clashed(event, "another session")

    def _on_session_started(self, event: Event) -> None:
        state = event.data["state"].items()
        self._initial_state = [{"op": "set", "key": key, "value": value} for key, value in state]

    def _on_session_forked(self, event: Event) -> None:
        data = event.data
        self._requests.clear()
        text = dotted(
            f"from {short_id(data['source'])} at event {data['at']}, by {event.actor}",
            "writes are allowed" if data["allow_writes"] else "writes need approval",
            "identical calls are answered from the source" if data["recorded_tools"] else None,
        )
        self._rows.add(event.seq, "forked", text, "plan")

    def _on_session_imported(self, event: Event) -> None:
        self._requests.clear()
        text = f"by {event.actor}, from an export signed by {event.data['signer'][:16]}…"
        self._rows.add(event.seq, "imported", text, "plan")

    def _on_session_erased(self, event: Event) -> None:
        self._rows.add(event.seq, "erased", f"by {event.actor}", "bad")

    def _on_state_changed(self, event: Event) -> None:
        self._changes(event.seq, event.data["changes"], f"set by {event.actor}")

    def _on_run_queued(self, event: Event) -> None:
        """It is drawn when its turn comes."""

    def _on_run_refused(self, event: Event) -> None:
        text = f"a message for {event.data['agent']}: {event.data['error']}"
        self._rows.add(event.seq, "refused", text, "bad", tint="bad")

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
        self._reply, self._batches[self._place] = reply["text"], len(reply["calls"])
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
        self._batches[self._place] = calls = len(event.data["message"]["calls"])
        if event.data["recovered"]:
            text = f"recovered {count(calls, 'call')} that the model wrote as text"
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
            self._steps[self._place] = label

    def _on_tool_requested(self, event: Event) -> None:
        data = event.data
        label = self._steps.pop(self._place, "call")
        text = call_text(data["tool"], data["arguments"])
        note = dotted(data["server"], "" if data["effect"] == "read" else data["effect"])
        self._rows.add(event.seq, label, text, "tool", lead=self._branch(event), note=note)

    def _on_tool_started(self, event: Event) -> None:
        linked = event.data["session"]
        label, text = (
            ("linked", session_command("show", linked)) if linked else ("started", "the tool runs")
        )
        self._rows.add(event.seq, label, text, "dim", tint="dim", lead=self._branch(event))

    def _on_pending_opened(self, event: Event) -> None:
        data = event.data
        text = "the outcome is unknown: " * (data["kind"] == "unknown_outcome") + data["why"]
        self._rows.add(event.seq, "waits", text, "warn", tint="warn", lead=self._branch(event))

    def _on_pending_decided(self, event: Event) -> None:
        data, decision = event.data, event.data["decision"]
        text = f"by {event.actor}" + (f": {data['reason']}" if data["reason"] else "")
        if decision == "expired":  # Its actor only came upon that.
            text = "no one decided in time"
        style: Style = "bad" if decision in ("denied", "expired") else "good"
        self._rows.add(event.seq, decision, text, style, lead=self._branch(event))

    def _on_tool_finished(self, event: Event) -> None:
        data, lead = event.data, self._branch(event)
        timed = data["status"] == "success" or data["duration_ms"]  # A stopped call has no time.
        took = duration(data["duration_ms"]) if timed else ""
        used = ", ".join(data["credentials"])
        took = dotted(used and f"with {used}", wording.GIVEN_BY.get(data["given_by"], took))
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

    def _on_run_suspended(self, event: Event) -> None:
        text = event.data["needs"] or "the run is suspended"
        self._rows.add(event.seq, "paused", text, "warn", note=layout.moment(event.time))

    def _on_run_resumed(self, event: Event) -> None:
        text = f"by {event.actor}"
        self._rows.add(
            event.seq, "resumed", text, "dim", tint="dim", note=layout.moment(event.time)
        )

    def _on_run_cancel_requested(self, event: Event) -> None:
        self._rows.add(event.seq, "cancel", f"requested by {event.actor}", "warn")

    def _on_run_stopped(self, event: Event) -> None:
        """The reason is left to the end of the run or the child, which gives it once."""
        if seq := self._requests.pop(tuple(event.path), None):
            self._rows.add(seq, "model", "no reply", "dim", tint="dim")

    def _on_run_finished(self, event: Event) -> None:
        data = event.data
        if data["status"] != "success":
            self._failure(event)
            return
        self._rows.add(event.seq, "answer", text_of(data["answer"]), "good", lines=_MESSAGE_LINES)
        self._best_effort(data)

    def _failure(self, end: Event, note: str = "", corner: str = "") -> None:
        status = end.data["status"]
        label, style = "failed" if status == "error" else "stopped", layout.STATUS_STYLES[status]
        text = end.data["error"] or status
        self._rows.add(end.seq, label, text, style, tint=style, note=note, corner=corner)

    def _best_effort(self, end: dict[str, Any]) -> None:
        if reason := end["best_effort"]:
            self._rows.add(None, "", f"best effort: {wording.BEST_EFFORT[reason]}", tint="warn")

    def _on_other(self, event: Event) -> None:
        self._rows.add(event.seq, "event", f"{event.type} {literal(event.data)}", "dim")

    def _model(self, outcome: Event, usage: dict[str, Any]) -> None:
        """A call has the number of its request, which is what `session request` takes."""
        seq = self._requests.pop(tuple(outcome.path), outcome.seq)
        used = wording.tokens(usage["input_tokens"], usage["output_tokens"])
        cost = None if usage["cost"] is None else wording.cost(usage["cost"])
        note = dotted(used, cost, duration(outcome.data["duration_ms"]))
        self._rows.add(seq, "model", outcome.data["model"], "dim", tint="dim", note=note)

    def _unanswered(self) -> None:
        for seq in self._requests.values():
            self._rows.add(seq, "model", "no reply", "dim", tint="dim")
        self._requests.clear()

    def _branch(self, event: Event) -> str:
        """Parallel calls end in any order, so a call and its result bear the same mark."""
        calls, branch = self._batches.get(self._place, 0), event.path[len(self._place) :]
        return f"[{int(branch[-1]) + 1}/{calls}] " if calls > 1 and branch else ""

    def _changes(self, seq: int | None, changes: list[dict[str, Any]], note: str = "") -> None:
        for change in changes:
            text = wording.change_text(change)
            self._rows.add(seq, "state", text, "plan", note=note, lines=_RESULT_LINES)
