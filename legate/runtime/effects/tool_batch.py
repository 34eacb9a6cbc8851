"""A message's tool calls, each between its callbacks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from legate.domain.attachments import still_named
from legate.domain.messages import Message, ToolCall
from legate.domain.session.events import StateClashed, ToolFinished, ToolRequested
from legate.runtime.behaviour import behaviour_of
from legate.runtime.delegation import hand_over, task_of
from legate.runtime.effects import callbacks
from legate.runtime.effects.tool import ToolEffect, outcome_of
from legate.runtime.effects.tool_stops import STOPS
from legate.runtime.journal import Branch, RunFailed, Stopped, at_of
from legate.runtime.links import Task
from legate.runtime.turn import Turn
from legate.tools.builtin import is_sleep

_AFTER_SLEEP = (
    "this call was not made, as a reply's calls run at once and it came after a sleep; "
    "make it again when the sleep is over"
)


async def make_calls(turn: Turn, message: Message, follows_up: bool = False) -> list[ToolFinished]:
    """Run a message's calls at once, each on the state as it is now.

    If it `follows_up` a deferred call, the `before_tool` callbacks have let that pass already.
    """
    calls = message.calls
    each = [partial(_call, turn, call, calls[:n], follows_up) for n, call in enumerate(calls)]
    outcomes = await turn.branch.split(each)
    turn.conversation += [message, *(outcome.message for outcome in outcomes)]
    for outcome in sorted(outcomes, key=lambda outcome: outcome.depth):
        if outcome.stopped:
            detail = outcome.error if outcome.stopped == "budget" else None
            raise Stopped(outcome.stopped, detail or "", outcome.depth)
    return outcomes


async def _call(
    turn: Turn, call: ToolCall, beside: Sequence[ToolCall], follows_up: bool, branch: Branch
) -> ToolFinished:
    spec = turn.tools.get(call.name)
    can_run = spec is not None and isinstance(call.arguments, dict)
    given = await _before(turn, call, branch) if can_run and turn.hooks and not follows_up else None
    task = task_of(turn, call) if spec and spec.kind == "delegation" else None
    if isinstance(task, Task) and any(_is_same_task(turn, task, each) for each in beside):
        task = replace(task, above=task.above.model_copy(update={"is_twin": True}))
    if isinstance(task, str):
        given = given or {"status": "refused", "error": task}
    if any(is_sleep(turn.tools[each.name]) for each in beside if each.name in turn.tools):
        given = given or {"status": "refused", "error": _AFTER_SLEEP}
    request = ToolRequested(
        **branch.next(),
        tool=call.name,
        arguments=call.arguments,
        effect=spec and spec.effect_of(call.arguments),
        server=spec and spec.server,
    )

    async def screen_edit(edited: ToolCall, number: int) -> dict[str, Any] | None:
        return await _before(turn, edited, branch.below(at_of(request), number))

    if isinstance(task, Task) and task.here and not given:
        outcome = await hand_over(turn, call, request, task, branch, follows_up)
    else:
        linked = task if isinstance(task, Task) else None
        effect = ToolEffect(turn, request, call, given, linked, beside, screen_edit)
        outcome = await turn.journal.perform(effect, must_finish=effect.must_finish)
        if turn.hooks and len(turn.journal.run.steps[request.address]) > 2:
            turn.journal.skip(request.address)  # The outcome covers the callbacks on an edit.
        if keys := turn.journal.run.overwritten(request.address, outcome.changes):
            turn.journal.note(StateClashed(**branch.next(), keys=keys))
    if outcome.status != "success" or outcome.given_by == "callback" or given or not turn.hooks:
        return outcome
    if spec and spec.kind == "job" and behaviour_of(turn.journal.run).screens_in_jobs:
        return outcome
    return await _after(turn, call, outcome, branch)


def _is_same_task(turn: Turn, task: Task, call: ToolCall) -> bool:
    spec = turn.tools.get(call.name)
    other = task_of(turn, call) if spec and spec.kind == "delegation" else None
    return isinstance(other, Task) and (other.agent, other.text) == (task.agent, task.text)


async def _before(turn: Turn, call: ToolCall, branch: Branch) -> dict[str, Any] | None:
    """Run `before_tool` callbacks. Returns the outcome's fields if the tool is not to run."""
    try:
        result = await callbacks.before_tool(turn, branch, call)
    except RunFailed as failure:
        return {"status": "refused", "error": str(failure)}
    except Stopped as stop:
        error = f"{STOPS[stop.reason]} before this call"
        return {"status": "refused", "error": error, "stopped": stop.reason, "depth": stop.depth}
    return None if result is None else {"result": result, "given_by": "callback"}


async def _after(turn: Turn, call: ToolCall, own: ToolFinished, branch: Branch) -> ToolFinished:
    """Run `after_tool` callbacks. The model sees their result, and the log keeps the tool's."""
    at = at_of(own)
    withheld = partial(outcome_of, turn, at, call, status="error")
    if own.arguments is not None:
        call = call.model_copy(update={"arguments": own.arguments})
        withheld = partial(withheld, notice=own.notice, arguments=own.arguments)
    try:
        result = await callbacks.after_tool(turn, branch, call, own.result)
    except RunFailed as failure:
        return withheld(error=f"the call ran, but {failure}", error_class=callbacks.CALLBACK_FAILED)
    except Stopped as stop:
        error = f"the call ran, but {STOPS[stop.reason]} before its result was checked"
        return withheld(error=error, stopped=stop.reason, depth=stop.depth)
    if result is own.result:
        return own
    kept = own.model_dump(include={"notice", "arguments", "error", "stopped", "depth"})
    files = own.attachments if result == own.result else still_named(own.attachments, result)
    return outcome_of(turn, at, call, result=result, attachments=files, **kept)
