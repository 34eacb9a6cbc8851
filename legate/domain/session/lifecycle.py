"""What a session does next. `blocked` says that its open run would only wait again."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from legate.domain.errors import ConflictError
from legate.domain.limits import InheritedLimits
from legate.domain.messages import NOT_FROM_USER
from legate.domain.session.aggregate import Session
from legate.domain.session.commands import WITHDRAWN, closed_to_messages
from legate.domain.session.deferred import DeferredCall
from legate.domain.session.events import Stop
from legate.domain.session.requests import RunRequest
from legate.domain.session.run import Run


@dataclass(frozen=True)
class Start:
    """Close the open run, if there is one, and start another."""

    request: RunRequest


@dataclass(frozen=True)
class Resume:
    """Go on with the open run."""


@dataclass(frozen=True)
class Close:
    """End the open run from its record, and run nothing."""

    reason: Stop


@dataclass(frozen=True)
class Refuse:
    """Drop a queued message."""

    run_id: str
    reason: str


Action = Start | Resume | Close | Refuse


def stop_reason(session: Session, request: RunRequest) -> Stop | None:
    """Why the open run ends when this request starts the next."""
    if not (run := session.open_run):
        return None
    if request.replaces:
        return "replaced"
    if request.follows:
        return "preempted"
    return "superseded" if run.suspended else "interrupted"


def follow_up(session: Session, call: DeferredCall, run_id: str) -> RunRequest:
    """The request for a run that carries out a deferred call, and lets the model report."""
    text = f"{NOT_FROM_USER} The wait for {call.origin.tool} is over. Report how the call went."
    if call.is_sleep:
        text = f"{NOT_FROM_USER} The sleep is over. Go on with what was to follow it, if anything."
    if later := ", ".join(call.deferred.later_steps):
        text += f" These steps were to follow it, and have not run: {later}."
    started = call.started
    return RunRequest(text, session.name, run_id, limits=started.above, follows=call.follow_up())


def next_on_resume(
    session: Session,
    blocked: bool,
    run_id: str | None = None,
    agent: str | None = None,
    due: RunRequest | None = None,
) -> Resume | Start | None:
    """Resume the latest run if it can move, or else start the follow-up that is `due`.

    The run must be the `run_id` and the `agent`'s, if given.
    """
    run = session.run
    action: Resume | Start
    if run and not (run.finished or blocked) and _goes_first(run, run_id, due):
        action, started = Resume(), run.started
    elif due and due.follows:
        action, started = Start(due), session.deferred[due.follows.id].started
    elif run and run_id not in (None, run.id):
        raise ConflictError("the session has gone on to another run")
    else:
        return None
    if agent not in (None, started.agent):
        raise ConflictError(f"the run is one of the agent {started.agent!r}")
    return action


def _goes_first(run: Run, run_id: str | None, due: RunRequest | None) -> bool:
    """A follow-up cuts no interrupted run short, and waits for none that is stalled."""
    if due:
        return not (run.suspended and run.suspended.needs)
    return run_id in (None, run.id) or run.has_decisions  # It may have joined the decided call.


def next_in_single_run(
    session: Session, blocked: bool, request: RunRequest | None, blueprint: str | None = None
) -> Action | None:
    """For a task, a job or a plan's step, whose session has one run: start it, or go on with it.

    A run that is not made of the given `blueprint` is closed, as its tools may be gone.
    """
    if not session.run:
        return Start(request) if request else None
    if session.run.finished or blocked:
        return None
    return Resume() if blueprint in (None, session.run.blueprint) else Close("interrupted")


def next_in_queue(
    session: Session,
    blocked: bool,
    failed: Mapping[str, str],
    due: RunRequest | None = None,
    kinds: Set[str] = frozenset(),
) -> Action | None:
    """Resume the open run, start the follow-up that is `due`, or else take the next message.

    `failed` says why some messages cannot start. `kinds` are those of the open run's waits, in
    its delegated tasks too.
    """
    run, queue = session.open_run, list(session.queue.values())
    if session.host:  # The first release queued such messages.
        return Refuse(queue[0].run_id, closed_to_messages(session) or "") if queue else None
    if session.parent and run and not run.stands_alone:
        return None  # A delegated task goes on with its parent.
    is_barred = bool(run and run.suspended and run.suspended.barred)
    if run and run.claimed and not (blocked or is_barred):
        return Resume()
    if due and not is_barred:
        return Start(due)
    for message in queue:
        if message.run_id in session.withdrawn:
            return Refuse(message.run_id, WITHDRAWN)
    waits = run is not None and run.suspended is not None and not run.is_asleep
    # A chat's message need not wait days for staff. But it is no answer to a later question.
    chats_on = bool(kinds) and kinds <= {"approval", "consent", "sleep"} and not is_barred
    goes = (each.ends_wait or not waits or (chats_on and each.message_id) for each in queue)
    if session.holds or not any(goes):
        return None
    first = queue[0]
    if first.run_id in failed:
        return Refuse(first.run_id, failed[first.run_id])
    ids = session.name, first.run_id
    return Start(
        RunRequest(
            first.input,
            *ids,
            state=first.state,
            transfer_to=first.transfer_to,
            guest=first.guest,
            account=first.account,
            attachments=first.attachments,
            limits=InheritedLimits(is_resent=first.is_resent),
        )
    )
