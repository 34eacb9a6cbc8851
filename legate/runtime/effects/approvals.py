"""What a live run adds to a request, and checks of a call that people have approved."""

from typing import Any

from legate.domain.session.approvals import is_own_user
from legate.domain.session.events import PendingDecided, PendingOpened, ToolRequested
from legate.domain.session.run import endorsed
from legate.runtime.effects import tool_rules
from legate.runtime.turn import Turn
from legate.runtime.turn_files import files_for_code
from legate.tools.invoke import argument_fault
from legate.tools.tool import reads_state


def completed(turn: Turn, call: ToolRequested, asked: PendingOpened) -> PendingOpened:
    """The request with the files that its call would read, and the approvers that it needs."""
    if asked.kind == "question":
        return asked
    effects, origin = turn.effects, turn.origin(call)
    tool = effects.tool(call.tool) if effects.has_tool(call.tool) else None
    fields: dict[str, Any] = {}
    if not tool or reads_state(tool):
        own, earlier = files_for_code(turn, origin.attachments, origin.history)
        fields["attachments"] = own or earlier
    if tool and tool.approvers:
        fields |= {"approvers": max(asked.approvers, tool.approvers), "excludes_user": True}
    return asked.model_copy(update=fields)


def too_few(turn: Turn, asked: PendingOpened, decided: PendingDecided) -> tuple[str, ...] | None:
    """The approvals that count, if the tool as it is today needs more."""
    if not (
        turn.effects.has_tool(asked.tool) and (needed := turn.effects.tool(asked.tool).approvers)
    ):
        return None
    people = endorsed(asked, decided.by, decided.arguments).approved_by if decided.by else ()
    others = tuple(each for each in people if not is_own_user(turn.journal.session, each))
    return others if len(others) < needed else None


def edit_fault(turn: Turn, call: ToolRequested) -> str | None:
    """Why today's tool cannot take a person's arguments. Parks if the tool is missing."""
    assert isinstance(call.arguments, dict)
    fault = argument_fault(turn.effects.tool(call.tool), call.arguments, turn.effects.mask)
    return fault or tool_rules.refusal(turn, call)
