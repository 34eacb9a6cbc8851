"""Commands that decide a session's requests."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from legate.domain.errors import ConflictError
from legate.domain.events import DomainEvent
from legate.domain.session import approvals
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.run import request_of
from legate.domain.values import Json

_DECISIONS: dict[e.PendingKind, tuple[tuple[e.Decision, ...], str]] = {
    "approval": (("approved", "denied"), "approve or deny it"),
    "unknown_outcome": (("retried", "resolved", "settled"), "retry or resolve it"),
    "question": (("resolved", "denied"), "answer or deny it"),
    "consent": (("granted", "denied"), "open its URL, or deny it"),
    "restored": (("approved", "retried", "denied"), "approve, retry or deny it"),
    "stalled": (("approved", "retried", "denied"), "retry or deny it"),
    "sleep": ((), "wait for it, or cancel its session"),
}


class RequestClosed(ConflictError):
    """The session no longer waits on the request that was to be decided."""


def decide(
    session: Session,
    id: str,
    decision: e.Decision,
    given: Mapping[str, Json],
    now: datetime,
    approval: approvals.Approval | None = None,
) -> list[DomainEvent]:
    """Decide on a pending request. `given` has the `reason`, and any `result` or `error`.

    A decision to approve or retry a call comes with the person's `approval`.
    """
    if held := next((each for each in session.holds if each.id == id), None):
        _check(id, "restored", decision)
        run_id = held.run_id
        released = e.RunReleased(run_id=run_id, id=id, decision=decision, reason=given["reason"])
        return [released, e.CancelRequested(run_id=run_id)] if decision == "denied" else [released]
    if not (request := next((each for each in session.pending if each.id == id), None)):
        raise RequestClosed(f"request {id} is closed")
    _check(id, request.kind, decision)
    if request.expires_at and request.expires_at <= now:
        raise ConflictError(
            f"request {id} expired at {request.expires_at:%Y-%m-%d %H:%M:%S} UTC; "
            f"resuming session {session.name!r} tells the model so"
        )
    if session.host and id in session.deferred and decision in e.LETS_RUN:
        raise ConflictError(f"the step of {session.host} that made this call has ended; resolve it")
    if approval:
        return [approvals.count(session, request, decision, approval, str(given["reason"]))]
    return [_decided(request, decision, **given)]


def decide_stalled(
    session: Session, id: str, decision: e.Decision, reason: str
) -> list[DomainEvent]:
    """Deny a call that was let run and could not, or cancel a stalled run.

    A retry records nothing, since the earlier decision stands.
    """
    run, deferred = session.open_run, session.deferred.get(id)
    if deferred and deferred.is_approved:
        steps = [deferred.step]
    elif run and id in run.stalls:
        steps = list(run.steps.values())
    else:
        raise RequestClosed(f"request {id} is closed")
    _check(id, "stalled", decision)
    if decision != "denied":
        return []
    for request in map(request_of, steps):
        if request and request.id == id:
            return [_decided(request, decision, reason=reason)]
    return [e.CancelRequested(run_id=session.require_open_run().id)]


def expire(session: Session, now: datetime) -> list[DomainEvent]:
    """End the waits whose time has come: sleeps, and requests that no one decided."""
    return [
        each.elapsed() for each in session.pending if each.expires_at and each.expires_at <= now
    ]


def _decided(request: e.PendingOpened, decision: e.Decision, **given: Any) -> DomainEvent:
    place = request.model_dump(include={"run_id", "path", "ordinal", "id"})
    return e.PendingDecided(**place, decision=decision, **given)


def _check(id: str, kind: e.PendingKind, decision: e.Decision) -> None:
    decisions, advice = _DECISIONS[kind]
    if decision not in decisions:
        raise ConflictError(f"request {id} is of the kind {kind}: {advice}")
