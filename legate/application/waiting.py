"""What a run waits for, in its own session and in those of its delegated tasks."""

from dataclasses import replace
from functools import partial

from legate.application.finding import parent_of, read_session
from legate.application.results import Result, latest_result
from legate.domain.run import Run
from legate.domain.session import Session
from legate.runtime.tool_call import has_expired
from legate.store.log import Log


def result_of(log: Log, session: Session) -> Result:
    """With the requests of the linked sessions that it waits on."""
    result, run = latest_result(session), session.open_run
    below = (read_session(log, name) for name in (run.awaited if run else ()))
    theirs = [each for linked in below if linked.started for each in result_of(log, linked).pending]
    return replace(result, pending=result.pending + theirs) if theirs else result


def only_waits(log: Log, run: Run | None) -> bool:
    """Whether resuming would come straight back to the same requests."""
    if not (run and run.suspended) or run.suspended.needs or run.cancel_requested:
        return False
    if run.has_decisions or any(map(has_expired, run.pending)):
        return False
    return all(only_waits(log, read_session(log, name).run) for name in run.awaited)


def leader_of(log: Log, session_id: str) -> tuple[str, str | None] | None:
    """The session to resume for this one's sake, and its run if that is another's.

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
