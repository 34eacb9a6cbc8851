"""What a run waits for, in its own session and in those of its delegated tasks."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from legate.application.context import AppContext
from legate.application.repositories.sessions import find_session, fold, parent_of, read_session
from legate.application.results import ExactId, Result, earliest, latest_result, new_run_id
from legate.domain.errors import NotFoundError
from legate.domain.session.aggregate import Session
from legate.domain.session.deferred import DeferredCall
from legate.domain.session.events import RunFinished, ToolDeferred, ToolJoined
from legate.domain.session.lifecycle import follow_up
from legate.domain.session.requests import RunRequest
from legate.domain.session.run import Run
from legate.runtime.effects.requests import has_expired
from legate.store.log import Log


def result_of(log: Log, session: Session) -> Result:
    """The latest run's result, with the requests of the linked sessions that are waited on."""
    result, awaited = latest_result(session), session.open_run.awaited if session.open_run else {}
    deferred = [id for id, call in session.deferred.items() if call.is_task and not call.cancelled]
    for name in (*awaited, *deferred):
        if (linked := read_session(log, name)).started:
            theirs = result_of(log, linked)
            usage = result.usage + theirs.usage if name in awaited else result.usage
            result = replace(result, pending=result.pending + theirs.pending, usage=usage)
            result = replace(result, wakes_at=earliest([result.wakes_at, theirs.wakes_at]))
    return result


def with_inbox(ctx: AppContext, stream_id: str, result: Result) -> Result:
    """The result, with all the open requests of a session and its linked ones. It blocks on SQL."""
    own = {each.id for each in result.pending}
    waiting = ctx.queries.pending(stream_id, None, None, None)
    others = [each for each in waiting if each.id not in own and each.kind != "stalled"]
    return replace(result, pending=result.pending + others)


def result_of_run(log: Log, session_id: str, run_id: str) -> Result:
    """The result of a run, or of the latest one that has taken up a call which it deferred."""
    events, deferred, last = list(log.read(find_session(log, ExactId(session_id)))), set(), 0
    has_ended = False
    for recorded in events:
        match event := recorded.event:
            case ToolDeferred() if event.run_id == run_id:
                deferred.add(event.id)
            case ToolJoined() if event.id in deferred:
                run_id, deferred, has_ended = event.run_id, set(), False
        if getattr(event, "run_id", None) == run_id and not has_ended:
            last, has_ended = recorded.seq, isinstance(event, RunFinished)
    if not last:
        raise NotFoundError(f"session {session_id!r} has been erased")
    return result_of(log, fold(events, last)[0])


def expired_tasks(log: Log, session: Session, now: datetime) -> list[str]:
    """The deferred tasks that wait only on requests which have expired."""

    def has_lapsed(task: Session) -> bool:
        result = result_of(log, task)
        ends = [each.expires_at for each in result.pending]
        is_decided = result.wakes_at or (task.open_run and task.open_run.has_decisions)
        return bool(ends) and not is_decided and all(end and end <= now for end in ends)

    tasks = (id for id, call in session.deferred.items() if call.is_task and not call.cancelled)
    return [id for id in tasks if has_lapsed(read_session(log, id))]


def is_blocked(log: Log, run: Run | None) -> bool:
    """True if the run is suspended or held, and nothing has unblocked it."""
    if run and run.held:
        return True
    if not (run and run.suspended) or run.suspended.needs or run.cancel_requested:
        return False
    if run.has_decisions or any(map(has_expired, run.pending)):
        return False
    return all(is_blocked(log, read_session(log, name).run) for name in run.awaited)


def wait_kinds(log: Log, run: Run | None) -> set[str]:
    """The kinds of the run's open requests and sleeps, with those of the tasks that it waits on."""
    if not run:
        return set()
    below = (wait_kinds(log, read_session(log, name).open_run) for name in run.awaited)
    own: set[str] = {each.kind for each in run.pending}
    return own.union(*below)


def due_follow_up(log: Log, session: Session) -> RunRequest | None:
    """The run for the first deferred call whose wait is over. Only a plan runs its sessions."""
    if not session.deferred or session.host or session.holds:
        return None
    call = next((call for call in session.deferred.values() if _is_due(log, call)), None)
    return follow_up(session, call, new_run_id()) if call else None


def _is_due(log: Log, call: DeferredCall) -> bool:
    if call.is_task and not call.cancelled:
        return not is_blocked(log, read_session(log, call.id).run)
    return call.decision is not None or call.has_expired(datetime.now(UTC))


def leader_of(log: Log, session_id: str) -> tuple[str, str | None] | None:
    """The session to resume so that this one goes on, and its run if it is another session.

    A delegated task goes on only under the limits of those above it. None says that they no
    longer wait for it.
    """
    name, run_id = log.find("session", session_id), None
    while name and (stream_id := parent_of(log, name)):
        run = read_session(log, name.name).open_run
        if not run or run.stands_alone:
            break
        parent = log.recorder.name_of(stream_id)
        if not (parent and (run_id := _waiting_run(read_session(log, parent.name), name.name))):
            return None
        name, session_id = parent, parent.name
    return session_id, run_id


def _waiting_run(parent: Session, task: str) -> str | None:
    if parent.open_run and task in parent.open_run.awaited:
        return parent.open_run.id
    call = parent.deferred.get(task)
    return call.deferred.run_id if call and not call.cancelled else None


def count_awaited(log: Log, session: Session) -> None:
    """Let the open run know the tasks that it waits on, and its budgets what they have used."""
    run = session.open_run
    for name, address in run.awaited.items() if run else ():
        count_awaited(log, linked := read_session(log, name))
        if not (linked.run and linked.run.started.above.job):
            session.require_open_run().under_way[address] = partial(getattr, linked, "spent")
            session.tasks[address] = linked
