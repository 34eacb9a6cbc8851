"""Writes that may repeat an earlier one, and so need a person. Models ask again, and reword."""

from collections.abc import Callable

from legate.domain.session.aggregate import Session
from legate.domain.session.events import ToolRequested
from legate.domain.session.run import has_outcome, request_of
from legate.domain.values import Json

UNKNOWN = "an earlier call of {} may have had its effect, and this one could repeat it"
REPEATED = "{} has just made this write, and this call would repeat it"
IN_JOB = "the job {} was started for the same call, and no check has found it ended"
DENIED = "a person has just denied a call of {}, and this may be the same in other words"
EXPIRED = "no one approved a call of {} in time, and this may be the same in other words"
EDITED = "a person changed an earlier call of {}, and this one may repeat it or add to it"
TWICE = "the model has asked for this call of {} twice, and this is the second"
RESENT = "the same request was sent a moment ago, and its run may have made this write"
REWORDED = "an earlier call of {} was waiting at the time, and may be the same in other words"


def why_repeat(
    session: Session, call: ToolRequested, is_same: Callable[[Json], bool]
) -> str | None:
    """Why a new call of a tool that changes the world may be a repeat.

    `is_same` says whether other arguments come to the same as the call's.
    """
    if session.since_resent is not None and call.tool not in session.since_resent:
        return RESENT
    if call.tool in unknown_tools(session):
        return UNKNOWN.format(call.tool)
    if call.tool in session.edited_tools:
        return EDITED.format(call.tool)
    if call.tool in _decided_tools(session, "denied"):
        return DENIED.format(call.tool)
    if call.tool in _decided_tools(session, "expired"):
        return EXPIRED.format(call.tool)
    if any(each.tool == call.tool and is_same(each.arguments) for each in session.unreported):
        return REPEATED.format(call.tool)
    return UNKNOWN.format(call.tool) if call.tool in session.unreported.tools else None


def waiting_tools(session: Session) -> set[str]:
    """The tools with a call of an earlier run that waits for approval, here or in a caller."""
    calls = session.deferred.values()
    waiting = (c for c in calls if c.is_approved or (c.pending and c.pending.kind == "approval"))
    above = session.require_open_run().started.above
    return {call.origin.tool for call in waiting}.union(above.waiting_tools)


def unknown_tools(session: Session) -> set[str]:
    """The tools with a call whose outcome the model has yet to learn, here or in a caller."""
    run = session.require_open_run()
    tools = {each.origin.tool for each in session.deferred.values() if each.is_unknown}
    for step in run.steps.values():
        request = None if has_outcome(step) else request_of(step)
        if request and request.kind == "unknown_outcome":
            tools.add(request.tool)
    return tools.union(run.started.above.unknown_tools)


def _decided_tools(session: Session, decision: str) -> set[str]:
    steps = session.require_open_run().steps.values()
    ended = (s for s in steps if any(getattr(each, "decision", None) == decision for each in s))
    return {first.tool for first, *_ in ended if isinstance(first, ToolRequested)}
