"""Print a session as a timeline: the events' descriptions, by turn and by agent."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from legate.application.app import Legate
from legate.application.views.descriptions import Description, Kind, describe_public
from legate.cli.backend import Backend
from legate.cli.remote.options import session_command
from legate.cli.render import layout
from legate.cli.render.pending import print_request
from legate.cli.render.rows import Rows
from legate.cli.render.terminal import Style, out
from legate.cli.render.tree import Place, by_branch, depth_of, place_of
from legate.domain.errors import LegateError
from legate.formatting import wording
from legate.formatting.wording import count, dotted, short_id
from legate.projections.records import Event, Pending, SessionRow

_UNFINISHED = ("interrupted", "suspended")
_INHERITED = "┆"
_STYLES: dict[Kind, Style] = {"agent": "user", "tool": "tool", "plan": "plan", "state": "plan"}
_MAX_LINES = {"user": 6, "answer": 6, "result": 2, "state": 2, "callback": 2}
_LIST_INDENT = re.compile(r"\d+\. | *")
_NO_REPLY = Description("model", "no reply", "model")


def print_timeline(
    app: Backend, session_id: str, *, full: bool = False, hints: bool = True
) -> None:
    session = app.sessions.get(session_id)
    timeline = Timeline(session, full, _cost(app, session))
    timeline.draw(by_branch(app.sessions.events(session.id, limit=session.events)))
    timeline.close()
    if hints:
        timeline.hint(app.pending.list(session_id=session.id), _program(app, session))


def _program(app: Backend, session: SessionRow) -> str | None:
    """The program that must resume an unfinished run, if the CLI lacks the agent's code."""
    if session.status in _UNFINISHED and isinstance(app, Legate):
        with suppress(LegateError):  # A broken project must not hide the record.
            return app.agents.owning_program(app.sessions.runs(session.id)[-1].agent)
    return None


def follow_timeline(app: Backend, session_id: str, *, full: bool = False) -> None:
    session = app.sessions.get(session_id)
    Timeline(session, full, _cost(app, session)).draw(app.sessions.follow(session.id))


def _cost(app: Backend, session: SessionRow) -> str:
    """The session's total cost. A call that used no tokens needs no price."""
    costs = [c.cost for c in app.sessions.usage(session.id) if c.input_tokens or c.output_tokens]
    return wording.cost(None if None in costs else sum(filter(None, costs))) if costs else ""


class Timeline:
    """Prints each event as it arrives, so that it can follow a live session."""

    def __init__(self, session: SessionRow, full: bool, cost: str = "") -> None:
        self._session = session
        self._cost = cost
        self._rows = Rows(len(str(session.events)), full)
        self._turn = 0
        self._just_copied = False
        self._initial_state: Sequence[Description] = ()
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
            if event.type not in ("content.stored", "state.changed"):
                self._just_copied = event.type in ("session.forked", "session.imported")
            self._draw_event(event, describe_public(event))

    def close(self) -> None:
        """Print what is unfinished."""
        self._rows.depth = 0
        if self._session.status in ("running", "interrupted"):
            for seq in self._requests.values():
                self._row(seq, _NO_REPLY)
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
            (
                "To go on:",
                "resume",
                "",
                unfinished and not (pending or program or session.wakes_at),
            ),
            ("To end the run:", "cancel", "", unfinished),
            ("What a model was asked:", "request", f" {first}", first),
            ("With nothing clipped:", "show", " --full", self._rows.clipped),
        ]
        if any(fits for *_, fits in hints):
            out.line()
        if program and not (pending or session.wakes_at):
            out.hint(f"{'To go on:':<24}call agent.resume({session.id!r}) in {program}")
        for purpose, verb, rest, fits in hints:
            if fits:
                out.hint(f"{purpose:<24}{session_command(verb, session.id)}{rest}")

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
            out.hint(line)

    def _draw_event(self, event: Event, described: Description) -> None:
        """Print an event. The cases are the events whose layout depends on others."""
        seq, path = event.seq, tuple(event.path)
        if described.kind != "minor" and event.type != "scope.clashed":
            self._move_to(event)
        match event.type:
            case "session.started":
                self._initial_state = described.remarks
            case "run.started":
                self._begin_turn(event)
                self._rows_of(seq, described)
            case "model.requested":
                self._requests[path] = seq
                self._first_request = self._first_request or seq
            case "model.responded":  # It has its request's number, which `session request` takes.
                self._rows_of(self._requests.pop(path, seq), described)
                self._reply = self._note_calls(event, "reply")
            case "model.failed":
                self._rows_of(self._requests.pop(path, seq), described, remark_seq=seq)
            case "run.stopped":  # The end of the run or the child gives the reason.
                if request := self._requests.pop(path, None):
                    self._row(request, _NO_REPLY)
            case "reply.rejected":
                self._rows_of(seq, described)
                if self._reply.strip():
                    self._rows.add(None, "", f"the reply: {self._reply}", tint="dim", lines=2)
                self._reply = ""
            case "step.started" if not (event.data["error"] or event.data["reused"]):
                self._steps[self._place] = described.label
            case "child.started":
                self._row(seq, described, corner="┌")
            case "child.finished":
                for remark in described.remarks:
                    self._row(None, remark)
                self._row(seq, described, corner="└")
            case _:
                described = self._in_context(event, described)
                if described.kind != "minor":
                    lead = self._branch(event) if described.kind in ("tool", "note") else ""
                    self._rows_of(seq, described, lead)

    def _in_context(self, event: Event, described: Description) -> Description:
        """Note what later rows need of an event, and add what only a timeline shows."""
        match event.type:
            case "session.forked" | "session.imported":
                self._requests.clear()
            case "message.added":
                self._note_calls(event, "message")
            case "plan.made":
                self._reply = ""
            case "tool.requested":
                return replace(described, label=self._steps.pop(self._place, described.label))
            case "tool.started" if linked := event.data["session"]:
                return replace(described, summary=session_command("show", str(linked)))
            case "run.suspended" | "run.resumed":
                return replace(described, note=layout.moment(event.time))
        return described

    def _begin_turn(self, event: Event) -> None:
        self._turn += 1
        agent = f"{event.data['agent']} v{event.data['agent_version']}"
        self._rows.rule(f"Turn {self._turn}", dotted(agent, layout.moment(event.time)))
        for change in self._initial_state:
            self._row(1, change)
        self._initial_state = ()

    def _move_to(self, event: Event) -> None:
        """Indent to the event's agent, and name it again if others' rows came between."""
        before, place = self._place, place_of(event)
        self._place, self._rows.depth = place, depth_of(place)
        if place and before[: len(place)] != place and not event.type.startswith("child."):
            self._rows.add(None, "agent", f"{place[-1]} goes on", "dim", tint="dim", corner="├")

    def _note_calls(self, event: Event, field: str) -> str:
        """Remember how many calls the message in this field makes, and return its text."""
        message = event.data[field]
        assert isinstance(message, dict)
        self._batches[place_of(event)] = len(message["calls"])
        return str(message["text"])

    def _branch(self, event: Event) -> str:
        """The mark, such as `[1/2]`, that pairs one of several parallel calls with its result."""
        calls, branch = self._batches.get(self._place, 0), event.path[len(self._place) :]
        return f"[{int(branch[-1]) + 1}/{calls}] " if calls > 1 and branch else ""

    def _rows_of(
        self, seq: int, described: Description, lead: str = "", remark_seq: int | None = None
    ) -> None:
        self._row(seq, described, lead)
        for remark in described.remarks:
            indent = _LIST_INDENT.match(remark.summary) if not remark.label else None
            lead = indent[0] if indent else ""
            self._row(remark_seq, replace(remark, summary=remark.summary[len(lead) :]), lead)

    def _row(
        self, seq: int | None, described: Description, lead: str = "", corner: str = "│"
    ) -> None:
        style = described.tone or _STYLES.get(described.kind, "dim")
        self._rows.add(
            seq,
            described.label,
            described.summary,
            style,
            tint=style if style in ("warn", "bad", "dim") else "",
            lead=lead,
            note=dotted(described.note, described.took),
            corner=corner,
            lines=2 if corner == "└" else _MAX_LINES.get(described.label, 3),
        )
