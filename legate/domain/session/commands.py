"""A session's commands. Each returns the events to append, or raises to refuse."""

from collections.abc import Callable, Sequence

from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.messages import NOT_FROM_USER
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.requests import RunRequest
from legate.domain.session.run import Run, Step, edit_of, request_of
from legate.domain.session.state import Change, State, as_changes, check_owned, shared_scope
from legate.domain.values import as_text, digest

WITHDRAWN = "the message was cancelled before its turn"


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
        _check_sender(started, request)
        if request.delivery:
            _check_delivery(started, team.definition.name)
        if request.guest and any(each.kind == "consent" for each in session.pending):
            raise ConflictError(  # The result would give the guest its link.
                f"session {started.name!r} waits for a consent, and a guest cannot continue it"
            )
        user_id = started.user_id or user_id
    for key in request.state:
        check_owned(key, user_id)
    for name, member in team.members.items():
        check_owned(member.definition.output_key or "", user_id, f"agent {name!r}: output_key")


def _check_sender(started: e.SessionStarted, request: RunRequest) -> None:
    if request.guest and started.user_id is not None:
        raise ConflictError(f"session {started.name!r} is a user's, and a guest cannot continue it")
    if request.user_id in (None, started.user_id) or _signs_in(started, request):
        return
    cure = "" if started.user_id else "; it has no user, and `sessions.assign` gives it one"
    raise ConflictError(f"session {started.name!r} is not a session of {request.user_id!r}{cure}")


def _check_delivery(started: e.SessionStarted, agent: str) -> None:
    if started.user_id is not None or started.guest:
        fault = "is a user's or a guest's"
    elif started.agent != agent:
        fault = "was begun by another agent"
    else:
        return
    raise ConflictError(f"session {started.name!r} {fault}, and a delivery cannot continue it")


def _signs_in(started: e.SessionStarted, request: RunRequest) -> bool:
    """True if a user writes to a guest's session, and so takes it over."""
    return started.guest and started.user_id is None and request.user_id is not None


def assign(session: Session, user_id: str, follows_parent: bool = False) -> list[DomainEvent]:
    """Hand a session that has no user to one. A linked one only `follows_parent`."""
    if session.erased or not session.started:
        raise NotFoundError("the session has been erased")
    if session.started.user_id == user_id:
        return []
    if session.started.user_id is not None:
        raise ConflictError(f"session {session.name!r} belongs to another user")
    if not follows_parent and (reason := closed_to_messages(session)):
        raise ConflictError(reason)
    return [e.SessionAssigned(user_id=user_id)]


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
    ended = {} if request.follows else _endings(session, team)
    decisions = (session.deferred[id].decision for id in ended)
    started = e.RunStarted(
        run_id=request.run_id,
        agent=agent,
        agent_version=team.version,
        blueprint=team.digest,
        behaviour=behaviour,
        input=request.text,
        changes=(*(edit for each in decisions if each for edit in each.edits), *as_changes(state)),
        transfer_to=request.transfer_to,
        above=request.limits,
        queued=request.run_id in session.queue,
        instances=request.instances,
        screens=tuple(hook for hook in team.hooks if hook.startswith("after")),
        follows=request.follows,
        reported=tuple(ended),
        notice="\n".join(ended.values()),
        guest=request.guest,
        account=request.account,
        attachments=request.attachments,
        task_attachments=request.task_attachments,
    )
    return [*opening, *session.store(team), started]


def _endings(session: Session, team: Blueprint) -> dict[str, str]:
    """For each deferred call that has ended without a run, what the model is to be told."""
    told = {}
    for id, call in session.deferred.items():
        if ending := call.ending(with_result="after_tool" not in team.hooks):
            made = f"{call.origin.tool} {as_text(call.origin.arguments)}"
            if (edit := edit_of(call.step)) is not None:
                made += f", which a person had changed to {as_text(edit)},"
            told[id] = f"{NOT_FROM_USER} The earlier call {made} {ending}"
    return told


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
        is_resent=request.limits.is_resent,
        message_id=request.message_id,
        guest=request.guest,
        account=request.account,
        attachments=request.attachments,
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


def suspend(
    session: Session, elapsed_ms: int = 0, needs: str | None = None, barred: bool = False
) -> list[DomainEvent]:
    """Let the open run wait: for a person, or for what it `needs`, which the inbox then shows."""
    run = session.require_open_run()
    suspended = e.RunSuspended(
        run_id=run.id,
        active_ms=run.active_ms + elapsed_ms,
        needs=needs,
        barred=barred,
        children_ms=tuple(run.children_ms.items()),
    )
    return [*_stalls(session, run, needs), suspended] if needs else [suspended]


def _stalls(session: Session, run: Run, why: str) -> list[DomainEvent]:
    requests = (request_of(step) for step in run.steps.values() if _is_approved(step))
    calls = [_stall(request, why) for request in requests if request]
    if calls or run.requests or run.awaited:  # Those are in the inbox already.
        return calls
    id, input = digest([session.name, run.id, "stalled"])[:16], {"input": run.started.input}
    return [e.RunStalled(run_id=run.id, id=id, tool=run.started.agent, arguments=input, why=why)]


def _is_approved(step: Step) -> bool:
    return isinstance(step[-1], e.PendingDecided) and step[-1].decision in e.LETS_RUN


def _stall(request: e.PendingOpened, why: str) -> DomainEvent:
    return e.RunStalled(
        **request.model_dump(include={"run_id", "id", "tool", "arguments"}), why=why
    )


def stall_deferred(session: Session, id: str, why: str) -> list[DomainEvent]:
    """Show in the inbox why a deferred call that a person has let run cannot."""
    call = session.deferred.get(id)
    request = request_of(call.step) if call and call.is_approved else None
    return [_stall(request, why)] if request else []


def cancel(session: Session, run_id: str | None = None) -> list[DomainEvent]:
    """Ask the open run to stop. With a `run_id`, only if it is that one."""
    cancel = e.CancelRequested(run_id=session.require_open_run(run_id).id)
    return [cancel] if run_id else [cancel, *cancel_deferred(session)]


def cancel_deferred(session: Session, only: str | None = None) -> list[DomainEvent]:
    """End the deferred calls that may yet run. One whose outcome is unknown stays."""
    return [
        e.ToolCancelled(run_id=call.deferred.run_id, id=id)
        for id, call in session.deferred.items()
        if (call.pending or call.is_approved or call.is_task or call.is_sleep)
        and not (call.cancelled or call.is_unknown)
        and only in (None, id)
    ]


def hold(session: Session, new_id: Callable[[], str]) -> list[DomainEvent]:
    """Make the open run and each queued message wait for a person, after a restore.

    A deferred call may have been made since, so its tool asks before it runs.
    """
    run, events = session.open_run, list[DomainEvent]()
    unfinished: list[e.RunStarted | e.RunQueued] = [*session.queue.values()]
    if run and not run.cancel_requested:
        unfinished.insert(0, run.started)
        events = [] if run.suspended else suspend(session)
    waiting = (call for call in session.deferred.values() if not (call.cancelled or call.is_task))
    events += (e.ToolDoubted(tool=tool) for tool in sorted({c.origin.tool for c in waiting}))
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
        signs_in = _signs_in(session.started, request)
        return [e.SessionAssigned(user_id=request.user_id)] if signs_in else [], request.state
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
        earlier_attachments=request.earlier_attachments,
        guest=request.guest,
    )
    return [started], shared
