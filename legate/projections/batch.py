"""What each event adds to the read models, gathered so that a table is written once a batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Table, Update, bindparam, select

from legate.domain.events import (
    InvariantsErased,
    PlanErased,
    PrincipalErased,
    SessionErased,
    UserErased,
)
from legate.domain.messages import ToolCall
from legate.domain.session import events as e
from legate.domain.system_events import ExportMade
from legate.domain.values import as_text, to_json
from legate.projections import agents, credentials, pending, plans, run_statuses, tables, timers
from legate.projections.audit_details import audit_detail
from legate.projections.bulk_insert import insert_all
from legate.projections.search import search_of
from legate.store.recorder import Kind, StreamRef
from legate.store.rows import Recorded

Values = dict[str, Any]

PROJECTIONS: list[tuple[Kind, Callable[[Connection, Sequence[tuple[int, Recorded]]], None]]] = [
    ("agent", agents.project),
    ("auth", credentials.project),
    ("plan", plans.project),
    ("schedule", timers.project_schedules),
    ("session", run_statuses.project),
    ("session", timers.project_sessions),
]
"""A kind of stream, and a function that takes a batch's events, with their log positions.

A new read model is a table in `tables`, a migration, and a module whose `project` is listed here.
"""

_TITLE_CHARS = 200
_UNFINISHED = {"status": "running", "error": None, "duration_ms": None, "finished_seq": None}
_NO_RESULT = {"tool": "", "call_id": "", "is_error": False}


def _update(table: Table, *keys: str) -> Update:
    """Build an update of the rows that have these keys, and precede the event at `of_position`."""
    return table.update().where(
        table.c.position < bindparam("of_position"),
        *(table.c[key] == bindparam(f"of_{key}") for key in ("session", *keys)),
    )


_UPDATE_RUN = _update(tables.runs, "run_id")
_UPDATE_CALL = _update(tables.tool_calls, "run_id", "address")


class Batch:
    def __init__(self, connection: Connection, stream_ids: set[str]) -> None:
        self._connection = connection
        self._search = search_of(connection.dialect.name)
        self._inserts: dict[Table, list[Values]] = defaultdict(list)
        self._updates: dict[Update, list[Values]] = defaultdict(list)
        self._calls: dict[tuple[int, str, e.Path], Values] = {}
        self._events: dict[Kind, list[tuple[int, Recorded]]] = defaultdict(list)
        self._requests: list[tuple[e.RunEvent, Values]] = []
        self._erased: list[tuple[str, int]] = []
        touched = select(tables.sessions).where(tables.sessions.c.stream_id.in_(stream_ids))
        self._sessions = {row.stream_id: row._asdict() for row in connection.execute(touched)}

    def add(self, position: int, recorded: Recorded, name: StreamRef, actor: str) -> None:
        event = recorded.event
        self._events[name.kind].append((position, recorded))
        if not recorded.inherited and (detail := audit_detail(event)) is not None:
            self.audit(position, name, recorded.seq, event.topic, detail, recorded.time, actor)
        if isinstance(event, ExportMade):  # Listed under the stream of its session.
            self._inserts[tables.audit][-1].update(
                kind="session", name=event.stream, seq=event.events
            )
        if isinstance(event, e.SessionStarted):
            self._sessions[recorded.stream_id] = _new_session(position, recorded, event)
        if isinstance(
            event, SessionErased | UserErased | PlanErased | InvariantsErased | PrincipalErased
        ):
            self._erased.append((recorded.stream_id, position))
        if not (session := self._sessions.get(recorded.stream_id)):
            return
        session.update(events=recorded.seq, updated_at=recorded.time)
        if isinstance(event, e.SessionCopied):
            session.update(source=event.source, ancestors=" ".join(event.ancestors))
            session.update(created_at=recorded.time, queued=0)
            if session["status"] == "suspended":  # Its requests have lapsed.
                session["status"] = "running"
        elif isinstance(event, e.SessionAssigned):
            session["user_id"] = event.user_id
        elif isinstance(event, e.RunEvent):
            place = {
                "position": position,
                "session": session["position"],
                "seq": recorded.seq,
                "run_id": event.run_id,
                "time": recorded.time,
                "child": event.child if isinstance(event, e.StepEvent) else None,
            }
            self._add_to_run(event, session, place)
            if not recorded.inherited:
                self._add_own(event, session, place)

    def audit(
        self,
        position: int,
        name: StreamRef,
        seq: int,
        action: str,
        detail: str,
        time: int | None = None,
        actor: str | None = None,
    ) -> None:
        self._inserts[tables.audit].append(
            {"position": position, "time": time, "actor": actor, "action": action, "seq": seq}
            | {"stream_id": name.stream_id, "kind": name.kind, "name": name.name, "detail": detail}
        )

    def write(self, after: int) -> None:
        execute = self._connection.execute
        if self._sessions:
            execute(tables.sessions.delete().where(tables.sessions.c.stream_id.in_(self._sessions)))
            insert_all(self._connection, tables.sessions, list(self._sessions.values()))
        for table, rows in self._inserts.items():
            insert_all(self._connection, table, rows)
        if self._requests:
            pending.project(self._connection, self._requests)
        for update in (_UPDATE_RUN, _UPDATE_CALL):
            for _, alike in groupby(self._updates[update], key=dict.keys):
                execute(update, list(alike))
        self._search.add(self._connection, after)
        for kind, project in PROJECTIONS:
            if events := self._events[kind]:
                project(self._connection, events)
        for stream_id, position in self._erased:
            self._purge(stream_id, position)

    def _purge(self, stream_id: str, tombstone: int) -> None:
        execute = self._connection.execute
        for table in tables.OF_A_STREAM:  # The audit log keeps the tombstone's own row.
            erased = (table.c.stream_id == stream_id) & (table.c.position < tombstone)
            execute(table.delete().where(erased))
        if session := self._sessions.get(stream_id):
            self._search.remove(self._connection, session["position"])
            for table in tables.OF_A_SESSION:
                execute(table.delete().where(table.c.session == session["position"]))

    def _add_to_run(self, event: e.RunEvent, session: Values, place: Values) -> None:
        match event:
            case e.RunQueued():
                title = session["title"] or _title(event)
                session.update(queued=session["queued"] + 1, title=title)
            case e.RunRefused():
                session["queued"] -= 1
                session["status"] = "error" if session["status"] == "new" else session["status"]
                run = {"agent": event.agent, "agent_version": 0, "status": "error"}
                end = {"error": event.error, "finished_at": place["time"]}
                self._inserts[tables.runs].append(place | run | end)
            case e.RunStarted():
                session["queued"] -= event.queued
                title = session["title"] or _title(event)
                session.update(status="running", runs=session["runs"] + 1, title=title)
                run = {"agent": event.agent, "agent_version": event.agent_version}
                self._inserts[tables.runs].append(
                    place | run | {"status": "running", "error": None, "finished_at": None}
                )
                if not event.follows:
                    self._message(place, "user", event.input)
            case e.ModelResponded() if event.reply.calls:
                self._message(place, "assistant", event.reply.text, event.reply.calls)
            case e.MessageAdded():
                self._message(place, "assistant", event.message.text, event.message.calls)
            case e.ChildFinished(status="success"):
                self._message(place | {"child": event.agent}, "assistant", as_text(event.answer))
            case e.ToolRequested():
                call: Values = {
                    "tool": event.tool,
                    "effect": event.effect,
                    "arguments": event.arguments,
                }
                call |= place | _UNFINISHED | {"address": to_json(event.address)}
                self._inserts[tables.tool_calls].append(call)
                self._calls[place["session"], event.run_id, event.address] = call
            case e.PendingOpened() | e.ToolJoined() | e.ToolStarted():
                status = "running" if isinstance(event, e.ToolStarted) else "waiting"
                self._change_call(event, session, place, status=status)
            case e.ToolFinished():
                ended: Values = {"duration_ms": event.duration_ms, "finished_seq": place["seq"]}
                if event.arguments is not None:
                    ended["arguments"] = event.arguments
                self._change_call(
                    event, session, place, status=event.status, error=event.error, **ended
                )
                # Search should find what the tool said, also past where the model's copy ends.
                result: Values = {"tool": event.tool, "call_id": event.call_id}
                self._message(place, "tool", event.text, is_error=event.message.is_error, **result)
            case e.RunSuspended() | e.RunResumed():
                session["status"] = "running" if isinstance(event, e.RunResumed) else "suspended"
                self._change(_UPDATE_RUN, event, place, status=session["status"])
            case e.RunFinished():
                session["status"] = event.status
                outcome = event.model_dump(include={"status", "error", "best_effort"})
                self._change(_UPDATE_RUN, event, place, **outcome, finished_at=place["time"])
                if event.status in e.ANSWERED:
                    self._message(place, "assistant", as_text(event.answer))

    def _add_own(self, event: e.RunEvent, session: Values, place: Values) -> None:
        """Add usage and pending requests, which an event inherited by a copy does not have."""
        match event:
            case e.ModelResponded() | e.ModelFailed():
                session["input_tokens"] += event.usage.input_tokens
                session["output_tokens"] += event.usage.output_tokens
                call = {"model": event.model, "duration_ms": event.duration_ms}
                failed = {"failed": isinstance(event, e.ModelFailed)}
                self._inserts[tables.usage].append(place | call | failed | vars(event.usage))
            case _ if isinstance(event, pending.KINDS):
                self._requests.append((event, place))

    def _change(self, update: Update, event: e.RunEvent, place: Values, **values: Any) -> None:
        keys = {f"of_{key}": place[key] for key in ("position", "session", "run_id")}
        if isinstance(event, e.StepEvent):
            keys["of_address"] = to_json(event.address)
        self._updates[update].append(keys | values)

    def _change_call(
        self, event: e.StepEvent, session: Values, place: Values, **values: Any
    ) -> None:
        """Update a tool call's row: in memory if it began in this batch, as most do."""
        unwritten = self._calls.get((place["session"], event.run_id, event.address))
        if unwritten and not session["source"]:  # A copy may hold a call twice.
            unwritten.update(values)
        else:
            self._change(_UPDATE_CALL, event, place, **values)

    def _message(
        self, place: Values, role: str, text: str, calls: Sequence[ToolCall] = (), **result: Any
    ) -> None:
        said = {"role": role, "text": text, "calls": [vars(call) for call in calls]}
        key = {"search_key": place["session"] * tables.KEYS_A_SESSION + place["seq"]}
        self._inserts[tables.messages].append(place | key | said | _NO_RESULT | result)


def _new_session(position: int, recorded: Recorded, event: e.SessionStarted) -> Values:
    return {
        "position": position,
        "era": position // tables.ERA,
        "stream_id": recorded.stream_id,
        "parent_stream": None if recorded.inherited else event.parent,
        "id": event.name,
        "agent": event.agent,
        "app_name": event.app_name,
        "user_id": event.user_id,
        "status": "new",
        "title": "",
        "source": None,
        "ancestors": "",
        "created_at": recorded.time,
        "runs": 0,
        "queued": 0,
        "input_tokens": 0,
        "output_tokens": 0,
    }


def _title(event: e.RunQueued | e.RunStarted) -> str:
    names = (each.name or each.media_type for each in event.attachments)
    return (event.input or ", ".join(names))[:_TITLE_CHARS]
