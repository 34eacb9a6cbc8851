"""A session's commands. Each returns the events to append, or raises to refuse."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.requests import RunRequest
from legate.domain.session.state import Change, State, as_changes, check_owned, shared_scope
from legate.domain.values import Json

WITHDRAWN = "the message was cancelled before its turn"

_DECISIONS: dict[e.PendingKind, tuple[tuple[e.Decision, ...], str]] = {
    "approval": (("approved", "denied"), "approve or deny it"),
    "unknown_outcome": (("retried", "resolved"), "retry or resolve it"),
    "question": (("resolved", "denied"), "answer or deny it"),
    "consent": (("granted", "denied"), "open its URL, or deny it"),
    "restored": (("approved", "retried", "denied"), "approve, retry or deny it"),
}


class RequestClosed(ConflictError):
    """The session no longer waits on the request that was to be decided."""


def check_accepts(session: Session, request: RunRequest, team: Blueprint, app_name: str) -> None:
    """Raise unless this application may send the session this message."""
    user_id = request.user_id
    if started := session.started:
        if reason := closed_to_messages(session):
            raise ConflictError(reason)
        if started.app_name != app_name:
            raise ConflictError(
                f"session {started.name!r} belongs to the application {started.app_name!r}; "
                "set app_name or LEGATE_APP_NAME to that"
            )
        if user_id not in (None, started.user_id):
            raise ConflictError(f"session {started.name!r} is not a session of {user_id!r}")
        user_id = started.user_id
    for key in request.state:
        check_owned(key, user_id)
    for name, member in team.members.items():
        check_owned(member.definition.output_key or "", user_id, f"agent {name!r}: output_key")


def check_not_held(session: Session) -> None:
    """Raise if a restore keeps runs from starting. A queued message waits instead."""
    if holds := session.holds:
        raise ConflictError(
            f"session {session.name!r} is held after a restore of the store, and takes no "
            f"message until request {holds[0].id} is decided; see `legate pending list`"
        )


def closed_to_messages(session: Session) -> str | None:
    """Why the session never takes messages, if it is a linked session or a plan's."""
    if session.parent:
        return (
            f"session {session.name!r} is a task or a job of another session, and takes no "
            "messages; a fork of it does"
        )
    if session.host:
        return f"session {session.name!r} is {session.host}'s, and takes no messages"
    return None


def check_unused(session: Session) -> None:
    """Raise if the id that a fork or an import is to have is taken."""
    if session.started:
        raise ConflictError(
            f"there is already a session {session.name!r}; give another id, with --as or new_id"
        )


def start(
    session: Session, request: RunRequest, team: Blueprint, app_name: str, behaviour: int
) -> list[DomainEvent]:
    """Start a run, and the session if it is new. The previous run must have been closed."""
    if session.open_run:
        raise ConflictError(f"session {session.name!r} has an unfinished run")
    agent = team.definition.name
    opening, state = _open(session, request, agent, app_name)
    started = e.RunStarted(
        run_id=request.run_id,
        agent=agent,
        agent_version=team.version,
        blueprint=team.digest,
        behaviour=behaviour,
        input=request.text,
        changes=as_changes(state),
        transfer_to=request.transfer_to,
        above=request.limits,
        queued=request.run_id in session.queue,
    )
    return [*opening, *session.store(team), started]


def enqueue(
    session: Session, request: RunRequest, team: Blueprint, app_name: str, by: str, suspended: bool
) -> list[DomainEvent]:
    """Queue a message. One that is sent to a `suspended` session ends its wait."""
    check_accepts(session, request, team, app_name)
    agent = team.definition.name
    opening, state = _open(session, request, agent, app_name)
    queued = e.RunQueued(
        run_id=request.run_id,
        agent=agent,
        input=request.text,
        by=by,
        state=dict(state),
        transfer_to=request.transfer_to,
        ends_wait=suspended,
    )
    return [*opening, queued]


def withdraw(session: Session, run_id: str) -> list[DomainEvent]:
    """Cancel a message, if it is still queued."""
    is_live = run_id in session.queue and run_id not in session.withdrawn
    return [e.CancelRequested(run_id=run_id)] if is_live else []


def refuse(session: Session, run_id: str, reason: str) -> list[DomainEvent]:
    """Take a message out of the queue without running it."""
    message = session.queue.get(run_id)
    return [e.RunRefused(run_id=run_id, agent=message.agent, error=reason)] if message else []


def resume(session: Session) -> list[DomainEvent]:
    """Claim the open run for a new owner, with the next epoch."""
    run = session.require_open_run()
    return [e.RunResumed(run_id=run.id, epoch=run.epoch + 1)]


def suspend(session: Session, elapsed_ms: int = 0, needs: str | None = None) -> list[DomainEvent]:
    """Let the open run wait: for a person, or for a process that has what it `needs`."""
    run = session.require_open_run()
    suspended = e.RunSuspended(
        run_id=run.id,
        active_ms=run.active_ms + elapsed_ms,
        needs=needs,
        children_ms=tuple(run.children_ms.items()),
    )
    return [suspended]


def cancel(session: Session, run_id: str | None = None) -> list[DomainEvent]:
    """Ask the open run to stop. With a `run_id`, only if it is that one."""
    return [e.CancelRequested(run_id=session.require_open_run(run_id).id)]


def decide(
    session: Session, id: str, decision: e.Decision, given: Mapping[str, Json], now: datetime
) -> list[DomainEvent]:
    """Decide on a pending request. `given` has the `reason`, and any `result` or `error`."""
    if held := next((each for each in session.holds if each.id == id), None):
        _check_decision(id, "restored", decision)
        run_id = held.run_id
        released = e.RunReleased(run_id=run_id, id=id, decision=decision, reason=given["reason"])
        return [released, e.CancelRequested(run_id=run_id)] if decision == "denied" else [released]
    pending = session.open_run.pending if session.open_run else []
    if not (request := next((each for each in pending if each.id == id), None)):
        raise RequestClosed(f"request {id} is closed")
    _check_decision(id, request.kind, decision)
    if request.expires_at and request.expires_at <= now:
        raise ConflictError(
            f"request {id} expired at {request.expires_at:%Y-%m-%d %H:%M:%S} UTC; "
            f"resuming session {session.name!r} tells the model so"
        )
    place = request.model_dump(include={"run_id", "path", "ordinal"})
    return [e.PendingDecided(**place, id=id, decision=decision, **given)]


def hold(session: Session, new_id: Callable[[], str]) -> list[DomainEvent]:
    """Make the open run and each queued message wait for a person, after a restore."""
    run, events = session.open_run, list[DomainEvent]()
    unfinished: list[e.RunStarted | e.RunQueued] = [*session.queue.values()]
    if run and not run.cancel_requested:
        unfinished.insert(0, run.started)
        events = [] if run.suspended else suspend(session)
    spared = session.withdrawn | {each.run_id for each in session.holds}
    return events + [
        e.RunHeld(run_id=each.run_id, id=new_id(), agent=each.agent, input=each.input)
        for each in unfinished
        if each.run_id not in spared
    ]


def set_state(session: Session, changes: Sequence[Change]) -> list[DomainEvent]:
    """Change the state, from the next run on."""
    if session.erased or not session.started:
        raise NotFoundError("the session has been erased")
    for change in changes:
        check_owned(change.key, session.started.user_id)
    return [e.StateChanged(changes=tuple(changes))]


def _open(
    session: Session, request: RunRequest, agent: str, app_name: str
) -> tuple[list[DomainEvent], State]:
    """A new session's first event, and the part of the request's state that it does not hold."""
    if session.started:
        return [], request.state
    parent = request.parent
    shared = {key: value for key, value in request.state.items() if shared_scope(key)}
    started = e.SessionStarted(
        name=request.session_id,
        app_name=parent.app_name if parent else app_name,
        agent=agent,
        user_id=request.user_id,
        state={key: value for key, value in request.state.items() if key not in shared},
        parent=parent.stream_id if parent else None,
        isolated=parent.isolated if parent else False,
        history=request.history,
    )
    return [started], shared


def _check_decision(id: str, kind: e.PendingKind, decision: e.Decision) -> None:
    decisions, advice = _DECISIONS[kind]
    if decision not in decisions:
        raise ConflictError(f"request {id} is of the kind {kind}: {advice}")
