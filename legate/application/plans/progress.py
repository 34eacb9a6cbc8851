"""How far the command that is at work on a plan has come."""

from legate.domain.change_plan.aggregate import ChangePlan, PlanStatus
from legate.domain.session.events import ModelRequested, ToolFinished, ToolRequested
from legate.domain.values import Frozen
from legate.formatting.wording import call_text
from legate.store.log import Log

_ACTIVITY_CHARS = 300
_STEPS: dict[PlanStatus, str] = {
    "created": "Opening the sandbox",
    "strategizing": "Deciding on the operations",
    "strategized": "Preparing the operations",
    "executing": "Making the diff",
    "review": "Running the checks",
    "applying": "Applying the change",
    "rolling_back": "Rolling the change back",
}


class Progress(Frozen):
    """What a running plan is doing."""

    step: str
    """In words, such as "Operation 2 of 5: Write the tests"."""
    operation: int | None
    """The number of the operation that is being carried out, if one is."""
    operations: int
    activity: str | None
    """What the agent is doing, if it is at work."""
    session_id: str | None


def is_running(log: Log, plan_id: str) -> bool:
    """True if a live process has a command at work on the plan."""
    return log.locks.is_held(("plan", plan_id))


def progress_of(log: Log, plan: ChangePlan) -> Progress:
    decision = plan.next_decision if plan.status == "executing" else None
    session_id = plan.under_way.opened.session if plan.under_way else None
    step = _STEPS.get(plan.status, "Working on the plan")
    if decision:
        step = f"Operation {decision.number} of {len(plan.current)}: {decision.operation.text}"
    return Progress(
        step=step,
        operation=decision.number if decision else None,
        operations=len(plan.current),
        activity=_activity(log, session_id) if session_id else None,
        session_id=session_id,
    )


def _activity(log: Log, session_id: str) -> str | None:
    topics = [kind.topic for kind in (ModelRequested, ToolRequested, ToolFinished)]
    name = log.find("session", session_id)
    if not (name and (latest := log.recorder.latest(name.stream_id, topics))):
        return None
    event = next(log.read(name, latest[0] - 1, page=1)).event
    if not isinstance(event, ToolRequested):
        return "waiting for the model"
    call = call_text(event.tool, event.arguments)
    return f"calling {call[:_ACTIVITY_CHARS]}{'…' if call[_ACTIVITY_CHARS:] else ''}"
