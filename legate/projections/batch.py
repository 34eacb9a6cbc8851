"""What each event adds to the read models, gathered so that a table is written once a batch."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, Table, bindparam, select, text

from legate.domain import events as e
from legate.domain.messages import Message, Usage
from legate.domain.values import as_text, to_json
from legate.projections import tables
from legate.store.recorder import Name
from legate.store.rows import Recorded

Values = dict[str, Any]

_TITLE_CHARS = 200
_FINISH_RUN = tables.runs.update().where(
    tables.runs.c.session == bindparam("of_session"), tables.runs.c.run_id == bindparam("of_run")
)
_FINISH_CALL = tables.tool_calls.update().where(
    tables.tool_calls.c.session == bindparam("of_session"),
    tables.tool_calls.c.run_id == bindparam("of_run"),
    tables.tool_calls.c.address == bindparam("of_address"),
)
_INDEX_MESSAGES = text(
    "INSERT INTO message_search (rowid, text, calls) "
    "SELECT position, text, calls FROM messages WHERE position > :after"
)


class Batch:
    def __init__(self, connection: Connection, stream_ids: set[str]) -> None:
        self._connection = connection
        self._inserts: dict[Table, list[Values]] = defaultdict(list)
        self._finished_runs: list[Values] = []
        self._finished_calls: list[Values] = []
        touched = select(tables.sessions).where(tables.sessions.c.stream_id.in_(stream_ids))
        self._sessions = {row.stream_id: row._asdict() for row in connection.execute(touched)}

    def add(self, position: int, recorded: Recorded, name: Name, actor: str) -> None:
        event = recorded.event
        if (detail := _audit_detail(event)) is not None:
            self.audit(position, name, recorded.seq, event.topic, detail, recorded.time, actor)
        if isinstance(event, e.SessionStarted):
            self._sessions[recorded.stream_id] = _new_session(position, recorded, event)
        if session := self._sessions.get(recorded.stream_id):
            session.update(events=recorded.seq, updated_at=recorded.time)
            if isinstance(event, e.RunEvent):
                place = {
                    "position": position,
                    "session": session["position"],
                    "seq": recorded.seq,
                    "run_id": event.run_id,
                    "time": recorded.time,
                }
                self._add_to_run(event, session, place)

    def audit(
        self,
        position: int,
        name: Name,
        seq: int,
        action: str,
        detail: str,
        time: int | None = None,
        actor: str | None = None,
    ) -> None:
        self._inserts[tables.audit].append(
            {"position": position, "time": time, "actor": actor, "action": action}
            | {"kind": name.kind, "name": name.name, "seq": seq, "detail": detail}
        )

    def write(self, after: int) -> None:
        execute = self._connection.execute
        if self._sessions:
            execute(tables.sessions.delete().where(tables.sessions.c.stream_id.in_(self._sessions)))
            execute(tables.sessions.insert(), list(self._sessions.values()))
        for table, rows in self._inserts.items():
            execute(table.insert(), rows)
        if self._finished_runs:
            execute(_FINISH_RUN, self._finished_runs)
        if self._finished_calls:
            execute(_FINISH_CALL, self._finished_calls)
        execute(_INDEX_MESSAGES, {"after": after})

    def _add_to_run(self, event: e.DomainEvent, session: Values, place: Values) -> None:
        of_run = {"of_session": place["session"], "of_run": place["run_id"]}
        match event:
            case e.RunStarted():
                title = session["title"] or event.input[:_TITLE_CHARS]
                session.update(status="running", runs=session["runs"] + 1, title=title)
                run = {"agent": event.agent, "agent_version": event.agent_version}
                self._inserts[tables.runs].append(place | run | {"status": "running"})
                self._message(place, Message(role="user", text=event.input))
            case e.ModelResponded():
                self._usage(session, place, event, event.reply.usage)
                if event.reply.calls:
                    self._message(place, event.message)
            case e.ModelFailed():
                self._usage(session, place, event, event.usage)
            case e.MessageAdded():
                self._message(place, event.message)
            case e.ToolRequested():
                call = {"tool": event.tool, "effect": event.effect, "arguments": event.arguments}
                self._inserts[tables.tool_calls].append(
                    place | call | {"address": to_json(event.address), "status": "running"}
                )
            case e.ToolFinished():
                self._finished_calls.append(
                    of_run
                    | {"of_address": to_json(event.address), "finished_seq": place["seq"]}
                    | event.model_dump(include={"status", "error", "duration_ms"})
                )
                # Search should find what the tool said, also past where the model's copy ends.
                self._message(place, event.message.model_copy(update={"text": event.text}))
            case e.RunFinished():
                session["status"] = event.status
                self._finished_runs.append(
                    of_run
                    | {"finished_at": place["time"]}
                    | event.model_dump(include={"status", "error", "best_effort"})
                )
                if event.status == "success":
                    self._message(place, Message(role="assistant", text=as_text(event.answer)))

    def _message(self, place: Values, message: Message) -> None:
        self._inserts[tables.messages].append(place | message.model_dump(exclude={"opaque"}))

    def _usage(
        self, session: Values, place: Values, event: e.ModelResponded | e.ModelFailed, used: Usage
    ) -> None:
        session["input_tokens"] += used.input_tokens
        session["output_tokens"] += used.output_tokens
        call = {"model": event.model, "duration_ms": event.duration_ms}
        failed = {"failed": isinstance(event, e.ModelFailed)}
        self._inserts[tables.usage].append(place | call | failed | used.model_dump())


def _new_session(position: int, recorded: Recorded, event: e.SessionStarted) -> Values:
    return {
        "position": position,
        "stream_id": recorded.stream_id,
        "id": event.name,
        "agent": event.agent,
        "app_name": event.app_name,
        "user_id": event.user_id,
        "status": "running",
        "title": "",
        "created_at": recorded.time,
        "runs": 0,
        "input_tokens": 0,
        "output_tokens": 0,
    }


def _audit_detail(event: e.DomainEvent) -> str | None:
    """What the audit log says of an event, or None for one that it leaves out."""
    match event:
        case e.AgentDefined(restored_from=int(source)):
            return f"version {event.version}, restored from {source}"
        case e.AgentDefined():
            return f"version {event.version}" + (f", from {event.owner}" if event.owner else "")
        case e.AgentEvent():
            return ""
        case e.SessionStarted():
            return f"for user {event.user_id}" if event.user_id else ""
        case e.RunStarted():
            return f"{event.agent}, version {event.agent_version}"
        case e.ToolRequested(effect="write" | "idempotent"):
            return f"{event.tool} ({event.effect})"
        case e.RunFinished():
            return event.status + (" (best effort)" if event.best_effort else "")
    return None
