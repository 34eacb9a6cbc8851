"""The read model of what is due: sleeps, requests that expire, and each schedule's next tick.

A call's row is `fired` once its wait has ended, and stays until a run has taken that up. So a
crash between the two leaves a row to find.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from legate.domain import schedules
from legate.domain.session import events as e
from legate.domain.values import to_json
from legate.projections.bulk_insert import insert_all
from legate.projections.records import Timer
from legate.projections.tables import sessions, timers
from legate.store.rows import Recorded

_Values = dict[str, Any]

_KINDS = (
    *(e.PendingOpened, e.PendingDecided, e.ToolDeferred, e.ToolJoined, e.ToolCancelled),
    *(e.ToolFinished, e.RunStarted, e.RunFinished),
)
_columns = timers.c
_IS_DUE = (_columns.app_name == bindparam("app_name")) & (_columns.due_at <= bindparam("now"))
_DUE = (
    select(*_columns["kind", "name", "due_at", "fired"], sessions.c.id.label("root"))
    .outerjoin(sessions, sessions.c.stream_id == _columns.root_stream)
    .where(_columns.fired == bindparam("fired"), _IS_DUE)
    .order_by(_columns.due_at)
)


def project_sessions(connection: Connection, events: Sequence[tuple[int, Recorded]]) -> None:
    """Load the rows that the events touch, change them in memory, and write each once."""
    events = [(at, r) for at, r in events if isinstance(r.event, _KINDS) and not r.inherited]
    rows: dict[str, dict[str, _Values]] = {recorded.stream_id: {} for _, recorded in events}
    touched = _columns.stream_id.in_(rows)
    if loaded := connection.execute(select(timers).where(touched)).all():
        connection.execute(timers.delete().where(touched))
    for row in loaded:
        rows[row.stream_id][row.id] = row._asdict()
    for position, (stream_id, _, event, *_) in events:
        if isinstance(event, e.PendingOpened):
            if event.expires_at and (owner := _owner(connection, stream_id)):
                wait = {"kind": event.kind, "id": event.id, "call": _call(event)}
                when = {"position": position, "due_at": event.expires_at, "fired": False}
                rows[stream_id][event.id] = owner | wait | when
        elif own := rows[stream_id]:
            rows[stream_id] = {id: row for id, row in own.items() if _outlasts(row, event)}
    if changed := [row for own in rows.values() for row in own.values()]:
        insert_all(connection, timers, changed)


def _outlasts(row: _Values, event: object) -> bool:
    """Change a row as the event does, and say whether it stays."""
    match event:
        case e.PendingDecided() if event.id == row["id"]:
            row["fired"] = True
            return event.decision in ("expired", "woken")
        case e.ToolDeferred() if event.id == row["id"]:
            row["call"] = None
        case e.ToolJoined() if event.id == row["id"]:
            row["call"] = _call(event)
        case e.ToolCancelled():
            return bool(event.id != row["id"])
        case e.ToolFinished():
            return bool(row["call"] != _call(event))
        case e.RunStarted():
            return row["id"] not in event.reported
        case e.RunFinished():
            return row["call"] is None
    return True


def _call(event: e.StepEvent) -> str:
    return to_json([event.run_id, event.address])


def _owner(connection: Connection, stream_id: str) -> _Values | None:
    query = select(*sessions.c["id", "app_name", "stream_id", "parent_stream"])
    if not (own := connection.execute(query.filter_by(stream_id=stream_id)).first()):
        return None
    root = own
    while root.parent_stream and (
        above := connection.execute(query.filter_by(stream_id=root.parent_stream)).first()
    ):
        root = above
    streams = {"stream_id": stream_id, "root_stream": root.stream_id}
    return streams | {"app_name": own.app_name, "name": own.id}


def project_schedules(connection: Connection, events: Sequence[tuple[int, Recorded]]) -> None:
    for position, (stream_id, _, event, *_) in events:
        own = _columns.stream_id == stream_id
        match event:
            case schedules.ScheduleAdded():
                row = {"position": position, "stream_id": stream_id, "kind": "schedule"}
                row |= event.model_dump(include={"name", "app_name"})
                connection.execute(timers.insert().values(**row, due_at=event.next_at, fired=False))
            case schedules.ScheduleTicked() | schedules.ScheduleSkipped():
                connection.execute(timers.update().where(own).values(due_at=event.next_at))
            case schedules.ScheduleRemoved():
                connection.execute(timers.delete().where(own))


def due(
    connection: Connection, app_name: str, now: datetime, fired: bool, limit: int | None = None
) -> list[Timer]:
    """The timers whose time has come, oldest first."""
    query = _DUE if limit is None else _DUE.limit(limit)
    rows = connection.execute(query, {"app_name": app_name, "now": now, "fired": fired})
    return [Timer(**row._asdict()) for row in rows]


def next_after(connection: Connection, app_name: str, now: datetime) -> datetime | None:
    """When the next timer falls due."""
    query = select(_columns.due_at).filter_by(fired=False, app_name=app_name)
    query = query.where(_columns.due_at > now).order_by(_columns.due_at).limit(1)
    found: datetime | None = connection.scalar(query)
    return found


WAKES_AT = (
    select(func.min(_columns.due_at))
    .where(
        (_columns.stream_id == sessions.c.stream_id)
        | (_columns.root_stream == sessions.c.stream_id),
        _columns.kind == "sleep",
        _columns.fired.is_not(True),
    )
    .scalar_subquery()
    .label("wakes_at")
)
"""For a query of sessions: when the next sleep of each ends, or of one of its tasks."""
