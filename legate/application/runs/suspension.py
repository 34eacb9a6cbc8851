"""What a run waits for, in its own session and in those of its delegated tasks."""

from dataclasses import replace
from functools import partial

from legate.application.repositories.sessions import find_session, fold, parent_of, read_session
from legate.application.results import ExactId, Result, latest_result
from legate.domain.errors import NotFoundError
from legate.domain.session.aggregate import Session
from legate.domain.session.run import Run
from legate.runtime.effects.tool import has_expired
from legate.store.log import Log


def result_of(log: Log, session: Session) -> Result:
    """The latest run's result, with the requests of the linked sessions that it waits on."""
    result, run = latest_result(session), session.open_run
    below = (read_session(log, name) for name in (run.awaited if run else ()))
    theirs = [each for linked in below if linked.started for each in result_of(log, linked).pending]
    return replace(result, pending=result.pending + theirs) if theirs else result


def result_of_run(log: Log, session_id: str, run_id: str) -> Result:
    """The result of a run, though its session may have gone on to another."""
    events = list(log.read(find_session(log, ExactId(session_id))))
    if not (own := [r.seq for r in events if getattr(r.event, "run_id", None) == run_id]):
        raise NotFoundError(f"session {session_id!r} has been erased")
    return result_of(log, fold(events, own[-1])[0])


def is_blocked(log: Log, run: Run | None) -> bool:
    """True if the run is suspended or held, and nothing has unblocked it."""
    if run and run.held:
        return True
    if not (run and run.suspended) or run.suspended.needs or run.cancel_requested:
        return False
    if run.has_decisions or any(map(has_expired, run.pending)):
        return False
    return all(is_blocked(log, read_session(log, name).run) for name in run.awaited)


def leader_of(log: Log, session_id: str) -> tuple[str, str | None] | None:
    """The session to resume so that this one goes on, and its run if it is another session.

    A delegated task goes on only under the limits of those above it. None says that they no
    longer wait for it.
    """
    name, run_id = log.find("session", session_id), None
    while name and (stream_id := parent_of(log, name)):
        run = read_session(log, name.name).open_run
        if not run or run.started.above.job:
            break
        parent = log.recorder.name_of(stream_id)
        waiting = parent and read_session(log, parent.name).open_run
        if not (parent and waiting and name.name in waiting.awaited):
            return None
        name, session_id, run_id = parent, parent.name, waiting.id
    return session_id, run_id


def count_awaited(log: Log, run: Run) -> None:
    """Let the run's budgets count what the tasks that it waits on have used so far."""
    for name, address in run.awaited.items():
        linked = read_session(log, name)
        if linked.run:
            count_awaited(log, linked.run)
        run.under_way[address] = partial(getattr, linked, "spent")
