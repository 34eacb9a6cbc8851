"""Whether a thread is moving, and what it waits for if not."""

from typing import Literal

from ag_ui import core as ui

from legate.application.runs.suspension import due_follow_up, is_blocked, result_of, wait_kinds
from legate.domain.session.aggregate import Session
from legate.domain.session.lifecycle import next_in_queue
from legate.domain.values import as_text
from legate.projections.records import Pending
from legate.store.log import Log

QUESTION = "input_required"

Activity = Literal["running", "due", "idle"]
"""A thread is `due` if its wait is over, and no process has taken it up yet."""

# A request's own `why` is for staff: it may quote a rule or an error.
_MESSAGES = {
    "approval": "This is waiting for approval.",
    "consent": "This needs your consent.",
    "sleep": "This will go on later.",
    "operator": "This is waiting for a member of staff.",
}


def activity_of(log: Log, session: Session) -> Activity:
    run = session.open_run
    if run and not (run.suspended or run.held):
        return "running"
    is_stalled = bool(run and run.suspended and run.suspended.needs)
    blocked, due = is_stalled or is_blocked(log, run), due_follow_up(log, session)
    if not next_in_queue(session, blocked, {}, due, wait_kinds(log, run)):
        return "idle"
    return "running" if session.queue else "due"


def interrupts_of(log: Log, session: Session) -> list[ui.Interrupt]:
    """All that the thread waits for, in its delegated tasks and from earlier turns too."""
    if not session.started:
        return []
    result = result_of(log, session)
    found = [_of_request(each) for each in result.pending]
    if wakes_at := result.wakes_at:
        found.append(_interrupt(f"{result.run_id}-sleep", "sleep"))
        found[-1].metadata = {"wakesAt": wakes_at.isoformat()}
    is_suspended = bool(session.open_run and session.open_run.suspended)
    if not found and (is_suspended or session.holds or activity_of(log, session) == "due"):
        return [_interrupt(result.run_id, "operator")]
    return found


def _of_request(request: Pending) -> ui.Interrupt:
    if request.kind == "question":
        found = ui.Interrupt(
            id=request.id,
            reason=QUESTION,
            message=as_text(request.arguments["question"]),
            response_schema={"type": "string"},
        )
    else:
        found = _interrupt(request.id, request.kind if request.kind in _MESSAGES else "operator")
    if request.kind == "consent":
        found.metadata = {"url": request.url}
    found.expires_at = request.expires_at.isoformat() if request.expires_at else None
    return found


def _interrupt(id: str, reason: str) -> ui.Interrupt:
    return ui.Interrupt(id=id, reason=reason, message=_MESSAGES[reason])
