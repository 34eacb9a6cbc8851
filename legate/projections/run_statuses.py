"""The read model of where each run stands, from its queued message to its result."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from legate.domain.limits import Spend
from legate.domain.messages import NO_USAGE, total_of
from legate.domain.session import events as e
from legate.projections.bulk_insert import insert_all
from legate.projections.records import RunStatusRow
from legate.projections.tables import run_statuses
from legate.store.rows import Recorded

_Values = dict[str, Any]

_columns = run_statuses.c


def project(connection: Connection, events: Sequence[tuple[int, Recorded]]) -> None:
    """Load the rows that the events touch, change them in memory, and write each once."""
    query = select(run_statuses).where(_columns.stream_id.in_({r.stream_id for _, r in events}))
    if not any(isinstance(r.event, e.SessionCopied) for _, r in events):
        run_ids = {r.event.run_id for _, r in events if isinstance(r.event, e.RunEvent)}
        query = query.where(_columns.run_id.in_(run_ids))
    rows = {(row.stream_id, row.run_id): row._asdict() for row in connection.execute(query)}
    if loaded := [row["position"] for row in rows.values()]:
        connection.execute(run_statuses.delete().where(_columns.position.in_(loaded)))
    for position, (stream_id, seq, event, time, *_) in events:
        if isinstance(event, e.RunQueued | e.RunStarted):
            rows.setdefault((stream_id, event.run_id), _new_row(position, stream_id, event))
        if isinstance(event, e.RunEvent) and (row := rows.get((stream_id, event.run_id))):
            row.update(_changes(row, event, seq), last_seq=seq, updated_at=time)
        elif isinstance(event, e.SessionCopied):  # A run that goes on in a copy counts afresh.
            for row in rows.values():
                if row["stream_id"] == stream_id and row["status"] in ("running", "suspended"):
                    row["usages"] = []
    if rows:
        insert_all(connection, run_statuses, list(rows.values()))


def _new_row(position: int, stream_id: str, event: e.RunQueued | e.RunStarted) -> _Values:
    return dict.fromkeys(_columns.keys()) | {
        "position": position,
        "stream_id": stream_id,
        "run_id": event.run_id,
        "status": "queued",
        "agent": event.agent,
        "input": event.input,
        "usages": [],
    }


def _changes(row: _Values, event: e.RunEvent, seq: int) -> _Values:
    match event:
        case e.ModelResponded() | e.ModelFailed() | e.ToolFinished(spent=Spend()):
            # Kept apart, since a running sum of costs would round differently from the run's own.
            return {"usages": [*row["usages"], list(vars(event.usage).values())]}
        case e.PendingDecided():
            return {"has_decisions": True}
        case e.StepEvent():  # Most events are, so they come early.
            return {}
        case e.RunStarted():
            return {"status": "running", "agent": event.agent, "started_seq": seq}
        case e.RunResumed():
            return {"status": "running", "has_decisions": False}
        case e.RunSuspended():
            return {"status": "suspended"}
        case e.RunFinished():
            outcome = event.model_dump(include={"status", "error", "best_effort"})
            return outcome | {"answer": json.dumps(event.answer)}
        case e.RunReleased() | e.CancelRequested() if row["started_seq"]:
            return {"has_decisions": True}
        case _ if row["started_seq"] or row["status"] == "withdrawn":
            return {}
        case e.CancelRequested():
            return {"status": "withdrawn"}
        case e.RunHeld():
            return {"status": "held", "request_id": event.id}
        case e.RunReleased():
            return {"status": "queued"}
        case e.RunRefused():
            return {"status": "error", "agent": event.agent, "error": event.error}
    return {}


def read(connection: Connection, stream_id: str, run_id: str) -> RunStatusRow | None:
    query = select(run_statuses).filter_by(stream_id=stream_id, run_id=run_id)
    if not (row := connection.execute(query).first()):
        return None
    usages = (dict(zip(vars(NO_USAGE), each, strict=True)) for each in row.usages)
    usage = total_of(NO_USAGE.model_copy(update=each) for each in usages)
    fields = {name: getattr(row, name) for name in RunStatusRow.model_fields if name != "usage"}
    return RunStatusRow(usage=usage, **fields | {"answer": json.loads(row.answer or "null")})


def updated_at(connection: Connection, stream_id: str) -> dict[str, datetime]:
    """Return when each run of a session last changed, by the run's id, oldest run first."""
    query = select(_columns.run_id, _columns.updated_at).where(_columns.stream_id == stream_id)
    rows = connection.execute(query.order_by(_columns.position))
    return {row.run_id: row.updated_at for row in rows}
