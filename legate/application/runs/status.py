"""The status of one run of a session, from its read model."""

from itertools import chain
from typing import Literal

from legate.application.context import AppContext
from legate.application.repositories.sessions import fold
from legate.application.results import Result
from legate.application.runs.suspension import result_of, with_inbox
from legate.domain.errors import NotFoundError
from legate.domain.session.commands import WITHDRAWN
from legate.domain.session.events import RunHeld, ToolJoined
from legate.projections.records import Pending, RunStatusRow, held_request
from legate.store.log import Log
from legate.store.recorder import StreamRef

RunStatus = Result | Literal["queued", "running"]


def run_status(ctx: AppContext, session: StreamRef, run_id: str) -> RunStatus:
    """Return a run's result with the session's open requests, or why it has none yet.

    It blocks on SQL.
    """
    status = status_of(ctx.log, session, find_run(ctx, session, run_id))
    return status if isinstance(status, str) else with_inbox(ctx, session.stream_id, status)


def find_run(ctx: AppContext, session: StreamRef, run_id: str) -> RunStatusRow:
    """Return a run's row. Raises IntegrityError if a damaged event may hide the run's end."""
    row = ctx.queries.run_status(session.stream_id, run_id)
    if not row or row.status in ("queued", "running"):
        for seq in ctx.queries.unreadable(session.stream_id):
            next(ctx.log.read(session, seq - 1, page=1), None)  # Raises, unless it was mended.
    if not row:
        raise NotFoundError(f"session {session.name!r} has no run {run_id!r}")
    return row


def status_of(log: Log, session: StreamRef, row: RunStatusRow) -> RunStatus:
    if row.status == "queued" or row.status == "running":
        return row.status
    if row.status == "suspended":
        return _suspended(log, session, row)
    ids = session.name, row.run_id, row.agent, row.usage
    if row.status == "withdrawn":
        return Result(None, "cancelled", WITHDRAWN, *ids)
    if row.status == "held":
        hold = RunHeld(run_id=row.run_id, id=row.request_id, agent=row.agent, input=row.input)
        request = Pending(session_id=session.name, **held_request(hold))
        return Result(None, "suspended", None, *ids, pending=[request])
    return Result(row.answer, row.status, row.error, *ids, row.best_effort)


def _suspended(log: Log, session: StreamRef, row: RunStatusRow) -> RunStatus:
    """Find the requests that a run waits on, from its own events unless it joined a call."""
    assert row.started_seq
    first = next(log.read(session, page=1))
    then, _ = fold(chain([first], log.read(session, row.started_seq - 1)), row.last_seq)
    if then.run and any(
        isinstance(e, ToolJoined) for step in then.run.steps.values() for e in step
    ):
        then, _ = fold(log.read(session), row.last_seq)
    # In a copy of the session, the suspension has lapsed.
    return "running" if then.open_run and not then.open_run.suspended else result_of(log, then)
