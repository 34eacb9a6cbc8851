"""The rules that a call must pass, apart from its tool's own. Only a live run consults them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile

from legate.auth.url_passwords import MASK
from legate.domain.messages import ToolCall
from legate.domain.session.deferred import DeferredCall
from legate.domain.session.events import ToolRequested
from legate.domain.session.repeats import IN_JOB, REPEATED, REWORDED, TWICE, UNKNOWN, why_repeat
from legate.domain.session.run import Write
from legate.domain.values import Json
from legate.runtime.attachments import returned_by_tools, sent_by_user
from legate.runtime.effects import linked_sessions
from legate.runtime.guardrails import is_blocked_by
from legate.runtime.masking import holds_mask
from legate.runtime.rules import profiles_today, refusal_today
from legate.runtime.turn import Turn
from legate.runtime.turn_files import files_returned
from legate.tools.invoke import argument_fault
from legate.tools.tool import parameters_of, reads_state, spec_of, unmasks
from legate.tools.user_code import USER_FAULTS

BY_PROFILE = "this agent's writes need approval"
_AFTER_EDIT = "a person changed an earlier call of {}, and this step may still use the old values"
_HOLDS_MASK = (
    f"the arguments hold {MASK}, which stands for a secret that was hidden from you. Writing it "
    "would destroy the real value, so leave that part as it is"
)


def deferred_twin(turn: Turn, request: ToolRequested) -> DeferredCall | None:
    """The deferred call that this one is to join."""
    deferred, follows = turn.journal.session.deferred, turn.journal.run.started.follows
    wanted = ToolCall(name=request.tool, arguments=request.arguments)
    if follows and follows.id in deferred and follows.call == wanted:
        return deferred[follows.id]
    if request.effect is None or refusal(turn, request):
        return None
    for call in deferred.values():
        is_live = not (call.cancelled or call.has_expired(datetime.now(UTC)))
        is_alike = (call.agent, call.origin.tool) == (turn.definition.name, request.tool)
        is_same = is_live and is_alike and _is_same(turn, request, call.origin.arguments)
        if is_same and not (
            _sees_other_state(turn, request, call) or _sees_other_files(turn, call)
        ):
            return call
    return None


def _sees_other_state(turn: Turn, request: ToolRequested, call: DeferredCall) -> bool:
    """True if the same arguments may now mean another thing, as with an order kept in the state."""
    if call.state == turn.journal.run.state(request.address):
        return False
    effects, name = turn.effects, request.tool
    return effects.has_tool(name) and reads_state(effects.tool(name))


def _sees_other_files(turn: Turn, call: DeferredCall) -> bool:
    """True if other files have come since, which the same arguments may now be about."""
    history = turn.journal.session.history[call.history + 1 :]
    had = {each.digest for each in call.attachments}
    now = {each.digest for each in turn.agent_input.attachments} or had
    since = sent_by_user(history)
    if call.is_task:  # It was also given the files that tools had returned in its turn.
        then = returned_by_tools(takewhile(lambda message: message.role != "user", history))
        since += tuple(
            f for f in (*returned_by_tools(history), *files_returned(turn)) if f not in then
        )
    if now == had and all(each.digest in had for each in since):
        return False
    effects, name = turn.effects, call.origin.tool
    return call.is_task or (effects.has_tool(name) and reads_state(effects.tool(name)))


def _is_same(turn: Turn, request: ToolRequested, arguments: Json) -> bool:
    """True if the tool would get the same values, as for `"3"` and `3`, or a default spelt out."""
    if arguments == request.arguments:
        return True
    if not turn.effects.has_tool(request.tool):
        return False
    bind = parameters_of(turn.effects.tool(request.tool)).bind
    try:
        return bind(arguments, None) == bind(request.arguments, None)  # type: ignore[arg-type]
    except USER_FAULTS:
        return False


def refusal(turn: Turn, request: ToolRequested) -> str | None:
    """Why the call may not be made, by the recorded rules or by today's."""
    spec, effect, team = turn.tools[request.tool], request.effect, turn.effects.team
    assert effect
    if recorded := turn.chain.refusal(spec.names, effect):
        return recorded
    if effect != "read" and holds_mask(request.arguments) and not _unmasks(turn, request.tool):
        return _HOLDS_MASK
    is_step = turn.definition.type == "tool" and effect != "read"
    if is_step and is_blocked_by(turn.chain.workflows, turn.journal.run):
        return "the workflow's before_model_callback has blocked this message"
    if not team.goes_on or (effect == "read" and turn.journal.session.copied):
        return None
    return refusal_today(team.members, turn.chain.agents, spec, effect)


def _unmasks(turn: Turn, name: str) -> bool:
    return turn.effects.has_tool(name) and unmasks(turn.effects.tool(name))


def is_in_doubt(turn: Turn, request: ToolRequested) -> bool:
    """True if the call may have been made before the store was restored."""
    return turn.journal.run.in_doubt or request.tool in turn.journal.session.doubted_tools


def _is_asked_twice(turn: Turn, request: ToolRequested, beside: Sequence[ToolCall]) -> bool:
    """True if one reply or one plan has the same write twice. Its model has seen neither result."""
    earlier = [Write(call.name, call.arguments) for call in beside]
    if turn.definition.planning_strategy == "plan" and not turn.blueprint().planner:
        earlier += turn.journal.run.writes(turn.branch.path)
    alike = (each.arguments for each in earlier if each.tool == request.tool)
    writes = request.effect == "write" or is_keyed(turn, request)
    return writes and any(_is_same(turn, request, each) for each in alike)


def is_keyed(turn: Turn, request: ToolRequested) -> bool:
    """True for an `idempotent` call that may owe that to its key. A plan's own tools need not."""
    effects, name = turn.effects, request.tool
    is_real = request.effect == "idempotent" and not turn.journal.session.host
    return is_real and effects.has_tool(name) and reads_state(effects.tool(name))


async def why_write_waits(
    turn: Turn, request: ToolRequested, beside: Sequence[ToolCall]
) -> str | None:
    """Why a call that changes the world needs approval."""
    session, chain, team = turn.journal.session, turn.chain, turn.effects.team
    if not is_in_doubt(turn, request):  # Otherwise a person is asked in any case.
        if why := why_repeat(session, request, partial(_is_same, turn, request)):
            return why
        if request.tool in await linked_sessions.unknown_tools(turn):
            return UNKNOWN.format(request.tool)
        for job, write in session.unreported.jobs.items():
            if write.tool == request.tool and _is_same(turn, request, write.arguments):
                return IN_JOB.format(job)
    if request.tool in await linked_sessions.waiting_tools(turn):
        return REWORDED.format(request.tool)
    has_no_model = turn.definition.type == "tool" or turn.blueprint().planner
    if has_no_model and (edited := turn.journal.run.edited_tools()):  # Only a model can be told.
        return _AFTER_EDIT.format(", ".join(edited))
    if chain.is_twin or _is_asked_twice(turn, request, beside):
        return TWICE.format(request.tool)
    if session.guards_writes:
        return "a write in a fork or an imported session needs approval"
    today = profiles_today(team.members, chain.agents) if team.goes_on else ()
    if any(profile.approve_writes for profile in (*chain.safety, *today)):
        return BY_PROFILE
    return None


def why_suspect(turn: Turn, request: ToolRequested) -> str | None:
    """Why a call may be one that this run has made. No approval rule lets such a call pass."""
    made = (each for each in turn.journal.run.writes() if each.tool == request.tool)
    is_made = any(_is_same(turn, request, each.arguments) for each in made)
    return REPEATED.format(request.tool) if is_made else None


def why_barred(turn: Turn, request: ToolRequested) -> str | None:
    """Why a call that was let through earlier cannot run now. Parks if its tool is missing."""
    name, arguments = request.tool, request.arguments
    if not (request.effect and isinstance(arguments, dict)):
        return None
    if reason := refusal(turn, request):
        return f"{name} cannot run now: {reason}"
    tool = turn.effects.tool(name)
    was_deferred = request.address in turn.journal.run.origins
    if not was_deferred and spec_of(tool).parameters == turn.tools[name].parameters:
        return None
    fault = argument_fault(tool, arguments, turn.effects.mask)
    return fault and f"{name} has changed, and the call's arguments no longer fit: {fault}"
