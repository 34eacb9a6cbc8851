"""Writes that may repeat an earlier one, and so need a person. Models ask again, and reword."""

from legate.domain.session.aggregate import Session
from legate.domain.session.events import ToolRequested
from legate.domain.session.run import Write, has_outcome, request_of

UNKNOWN = "an earlier call of {} may have had its effect, and this one could repeat it"
_UNREPORTED = "{} has just made this write, and this call would repeat it"


def why_repeat(session: Session, call: ToolRequested) -> str | None:
    """Why a new call of a tool that changes the world may be a repeat."""
    if call.tool in unknown_tools(session):
        return UNKNOWN.format(call.tool)
    if Write(call.tool) in session.unreported:
        return UNKNOWN.format(call.tool)
    if Write(call.tool, call.arguments) in session.unreported:
        return _UNREPORTED.format(call.tool)
    return None


def unknown_tools(session: Session) -> set[str]:
    """The tools with a call whose outcome the model has yet to learn, here or in a caller."""
    run = session.require_open_run()
    tools = {each.origin.tool for each in session.deferred.values() if each.is_unknown}
    for step in run.steps.values():
        request = None if has_outcome(step) else request_of(step)
        if request and request.kind == "unknown_outcome":
            tools.add(request.tool)
    return tools.union(run.started.above.unknown_tools)
