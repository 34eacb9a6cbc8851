"""What becomes of an unfinished tool call when its run ends. It needs only the record."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from legate.domain.session.aggregate import Session
from legate.domain.session.events import (
    Path,
    PendingDecided,
    PendingOpened,
    Stop,
    ToolRequested,
    ToolStarted,
)
from legate.domain.session.run import Run, Step, may_have_run, request_of
from legate.runtime.effects.requests import has_expired, new_request
from legate.runtime.journal import Stopped
from legate.tools.invoke import MAY_HAVE_HAPPENED

STOPS: dict[Stop, str] = {
    "cancelled": "the run was cancelled",
    "timeout": "the run ran out of time",
    "budget": "the run reached a budget",
    "interrupted": "the run was interrupted",
    "superseded": "the run gave way to a new message",
    "preempted": "the run gave way to an earlier call that had been decided",
    "replaced": "the run gave way to another input",
    "deps": "the deps factory failed",
}
CRASHED = "the process ended while this call was running"
STILL_WAITS = "this call still waits for a person, and will be made if they agree; do not repeat it"
STILL_SLEEPS = "this call still sleeps, and you will be told when it is over; do not repeat it"


class Ending(NamedTuple):
    """The `fields` of a call's outcome. With `deferred_as` it goes on waiting, under that id."""

    fields: dict[str, Any]
    deferred_as: str | None = None
    opened: PendingOpened | None = None


def end_call(
    session: Session, request: ToolRequested, step: Step, stop: Stopped, unrun: bool
) -> Ending:
    """A request outlives the run unless a person cancels. One about an unknown outcome always does.

    `unrun` says that the call was admitted, but its tool never began.
    """
    run, said = session.require_open_run(), STOPS[stop.reason]
    asked = request_of(step) if step and _waits(step) else None
    lapses = stop.reason == "replaced" or (run.is_inherited(request.address) and not asked)
    keeps_waiting = not (run.cancel_requested or session.host or lapses)
    task = _task_of(step)
    if task and keeps_waiting and _goes_on_waiting(session.tasks.get(request.address), stop):
        sleeps = _is_asleep(session.tasks[request.address])
        return Ending(
            {"status": "deferred", "error": STILL_SLEEPS if sleeps else STILL_WAITS}, task
        )
    if asked and keeps_waiting and _outlives(asked, step, stop):
        if asked.kind == "sleep":
            return Ending({"status": "deferred", "error": STILL_SLEEPS}, asked.id)
        if asked.kind != "unknown_outcome":
            return Ending({"status": "deferred", "error": STILL_WAITS}, asked.id)
        return Ending(_unknown(asked.why), asked.id)
    if not may_have_run(step[:-1] if unrun else step):
        return Ending({"status": "refused", "error": f"{said} before this call"})
    said = f"{said} during this call"
    if request.effect not in ("write", "idempotent") and request.address not in session.tasks:
        return Ending({"status": "error", "error": said})
    in_sandbox = session.host and request.effect == "idempotent"
    if task or lapses or in_sandbox:  # A linked session asks about its own calls.
        return Ending(_unknown(said))
    if asked is step[-1] and asked and asked.kind == "unknown_outcome":
        return Ending(_unknown(said), asked.id)
    why = CRASHED if stop.reason == "interrupted" else said
    opened = new_request(session, request, "unknown_outcome", why)
    return Ending(_unknown(said), opened.id, opened)


def still_waiting(run: Run, scope: Path = ()) -> str:
    """Clauses for the model about the calls within the scope that wait, or asked the user."""
    ends = run.deferred(scope)
    tools = ", ".join(dict.fromkeys(end.tool for end in ends))
    how = "sleeps" if all(end.error == STILL_SLEEPS for end in ends) else "waits for a person"
    waits = tools and f"; its call of {tools} still {how}, so do not repeat it"
    return waits + asked_of_user(q for end in run.outcomes(scope) for q in end.questions)


def open_questions(step: Step, task: Session | None) -> list[str]:
    """What a call asks the user, itself or in its task."""
    match step:
        case [*_, PendingOpened(kind="question", arguments={"question": str(question)})]:
            return [question]
    if not (task and (run := task.open_run)):
        return []
    steps = sorted(run.steps.items())
    return [q for address, own in steps for q in open_questions(own, task.tasks.get(address))]


def asked_of_user(questions: Iterable[str]) -> str:
    asked = " ".join(f'"{each}"' for each in questions)
    return asked and f"; it asked the user {asked}, and the user's next message is the answer"


def _waits(step: Step) -> bool:
    return isinstance(step[-1], PendingOpened | PendingDecided)


def _task_of(step: Step) -> str | None:
    return step[-1].session if step and isinstance(step[-1], ToolStarted) else None


def _goes_on_waiting(task: Session | None, stop: Stopped) -> bool:
    """True if a task is suspended, and not just on requests that end here."""
    if not (task and (run := task.open_run) and run.suspended):
        return False
    if run.has_decisions or not (run.pending or run.awaited):
        return True
    outlive = (_outlives(each, run.steps[each.address], stop) for each in run.pending)
    return any(outlive) or any(_goes_on_waiting(each, stop) for each in task.tasks.values())


def _is_asleep(task: Session) -> bool:
    run = task.open_run
    if not run or run.requests or not (run.pending or task.tasks):
        return False
    return all(map(_is_asleep, task.tasks.values()))


def _outlives(asked: PendingOpened, step: Step, stop: Stopped) -> bool:
    if asked.kind == "sleep":  # Even one that is over, or what was to follow it would be lost.
        return True
    if asked.kind == "question":
        return stop.reason != "superseded"  # The new message is its answer.
    return not (asked is step[-1] and has_expired(asked))


def _unknown(why: str) -> dict[str, Any]:
    return {"status": "unknown", "error": f"{why}; {MAY_HAVE_HAPPENED}"}
