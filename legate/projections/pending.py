"""The read model of the requests for a person, which the inbox lists while they are open."""

from typing import Any

from sqlalchemy import Connection, select

from legate.domain.session import events as e
from legate.domain.session.run import endorsed
from legate.domain.values import to_json
from legate.projections.bulk_insert import insert_all
from legate.projections.records import held_request
from legate.projections.tables import pending

Values = dict[str, Any]

KINDS = (
    *(e.PendingOpened, e.PendingDecided, e.ToolDeferred, e.ToolJoined, e.ToolCancelled),
    *(e.RunHeld, e.RunReleased, e.RunStalled, e.RunResumed, e.CancelRequested),
    *(e.RunStarted, e.RunFinished, e.PendingEndorsed),
)
"""The events that can change a request."""

_NOT_YET = "it has been approved, and has yet to be carried out"
_IDS_AT_ONCE = 500
_DETAILS = {"original_arguments", "attachments", "approvers", "approved_by", "revision"}


def project(connection: Connection, events: list[tuple[e.RunEvent, Values]]) -> None:
    """Load the sessions' rows that can still change, change them in memory, and write each once."""
    rows: dict[int, dict[str, Values]] = {place["session"]: {} for _, place in events}
    query = select(pending).where(pending.c.session.in_(rows), pending.c.is_live)
    loaded = [row._asdict() for row in connection.execute(query)]
    for row in loaded:
        rows[row["session"]][row["id"]] = row
    for start in range(0, len(loaded), _IDS_AT_ONCE):
        positions = [row["position"] for row in loaded[start : start + _IDS_AT_ONCE]]
        connection.execute(pending.delete().where(pending.c.position.in_(positions)))
    for event, place in events:
        _apply(rows[place["session"]], event, place)
    if changed := [row for own in rows.values() for row in own.values()]:
        insert_all(connection, pending, changed)


def _apply(rows: dict[str, Values], event: e.RunEvent, place: Values) -> None:
    row = rows.get(getattr(event, "id", ""))
    match event:
        case e.PendingOpened() if event.kind != "sleep":
            rows[event.id] = _new_row(
                place, event.model_dump() | {"address": to_json(event.address)}
            )
            rows[event.id]["details"] = _details(event)
        case e.PendingEndorsed() if row and row["status"] == "open":
            _endorse(row, event)
        case e.RunHeld():
            rows[event.id] = _new_row(place, held_request(event))
        case e.RunStalled() if not row:
            rows[event.id] = _new_row(place, event.model_dump() | {"kind": "stalled"})
        case e.RunStalled() if row:
            _stall(row, event.why)
        case e.PendingDecided() | e.RunReleased() if row and row["status"] == "open":
            row.update(status=event.decision, decision=event.decision)
            if isinstance(event, e.PendingDecided) and event.by:
                _endorse(row, event)
            if row["deferred"] and event.decision in e.LETS_RUN:
                _stall(row, _NOT_YET)
        case e.ToolDeferred() if row:
            row["deferred"] = True
            if row["status"] in e.LETS_RUN:
                _stall(row, _NOT_YET)
        case e.ToolJoined() if row:
            row.update(run_id=event.run_id, address=to_json(event.address), deferred=False)
            if row["kind"] == "stalled":
                _close(row)
        case e.ToolCancelled() if row:
            row.update(status="closed", deferred=False)
        case e.RunStarted():
            for id in rows.keys() & event.reported:
                _close(rows[id], deferred=False, is_live=False)
        case e.RunResumed() | e.CancelRequested() | e.RunFinished():
            for each in rows.values():
                if each["run_id"] == event.run_id and not each["deferred"]:
                    _end_with_run(each, event)


def _details(request: e.PendingOpened) -> Values | None:
    """None if there are none, as in the rows from before the column."""
    return request.model_dump(mode="json", include=_DETAILS, exclude_defaults=True) or None


def _endorse(row: Values, event: e.PendingEndorsed | e.PendingDecided) -> None:
    stored = {name: row[name] for name in ("run_id", "id", "kind", "tool", "arguments", "why")}
    request = e.PendingOpened.model_validate(stored | {"ordinal": 0} | (row["details"] or {}))
    request = endorsed(request, event.by or "", event.arguments)
    row.update(arguments=request.arguments, details=_details(request))


def _end_with_run(row: Values, event: e.RunEvent) -> None:
    if isinstance(event, e.RunFinished):
        _close(row, is_live=False)
    elif row["kind"] == ("stalled" if isinstance(event, e.RunResumed) else "restored"):
        _close(row)


def _new_row(place: Values, request: Values) -> Values:
    state = {"status": "open", "deferred": False, "is_live": True}
    return {column: (request | place | state).get(column) for column in pending.c.keys()}  # noqa: SIM118


def _stall(row: Values, why: str) -> None:
    row.update(kind="stalled", status="open", why=why, expires_at=None, credential=None, url=None)


def _close(row: Values, **state: bool) -> None:
    if row["status"] == "open":
        row["status"] = row["decision"] or "closed"
    row.update(state)
