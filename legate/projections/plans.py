"""The read model of change plans: one row a plan, with its status."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from legate.domain.change_plan.aggregate import error_after, status_after
from legate.domain.change_plan.events import PlanCreated
from legate.projections.bulk_insert import insert_all
from legate.projections.tables import plans
from legate.store.rows import Recorded


def project(connection: Connection, events: Sequence[tuple[int, Recorded]]) -> None:
    """Load the rows that the events touch, change them in memory, and write each once."""
    touched = plans.c.stream_id.in_({recorded.stream_id for _, recorded in events})
    rows = {
        row.stream_id: row._asdict() for row in connection.execute(select(plans).where(touched))
    }
    connection.execute(plans.delete().where(touched))
    for position, (stream_id, _, event, time, *_) in events:
        if isinstance(event, PlanCreated):
            rows[stream_id] = {
                **event.order.model_dump(include={"goal", "agent", "resources", "read_only"}),
                "position": position,
                "stream_id": stream_id,
                "id": event.name,
                "status": "created",
                "error": None,
                "created_at": time,
            }
        if row := rows.get(stream_id):
            status = status_after(event, row["status"], row["read_only"])
            row.update(status=status, error=error_after(event, row["error"]), updated_at=time)
    if rows:
        insert_all(connection, plans, list(rows.values()))
