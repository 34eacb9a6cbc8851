"""The six callbacks. Each call is an effect, so a replay takes its outcome from the record.

A workflow's model and tool callbacks cover every agent beneath it. Those before a step run from
the outside in, and those after it from the inside out.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from legate.auth.url_passwords import mask_passwords
from legate.domain.agent.definition import Hook
from legate.domain.attachments import Attachment, checked, masked
from legate.domain.errors import StoreError
from legate.domain.messages import Message, Reply, Request, ToolCall
from legate.domain.session.aggregate import make_request
from legate.domain.session.contents import Frame
from legate.domain.session.events import CallbackFinished, ModelResponded
from legate.domain.values import Json, as_text, canonical
from legate.runtime.behaviour import behaviour_of
from legate.runtime.context.encoding import as_parts
from legate.runtime.effects import dependencies
from legate.runtime.effects.callback_edits import ArgumentsCopy, Copy, RequestCopy
from legate.runtime.effects.templates import evaluate
from legate.runtime.guardrails import Verdict, changes_to, is_about
from legate.runtime.journal import At, Branch, Diverged, RunFailed, at_of
from legate.runtime.nested_runs import Meter
from legate.runtime.turn import Turn
from legate.runtime.turn_files import files_for_code
from legate.tools.context import ToolContext, changes_of
from legate.tools.user_code import USER_FAULTS, call_user

CALLBACK_FAILED = "CallbackError"
"""The `error_class` of a call that ran, and whose result a callback then failed on."""

PARAMETERS: dict[Hook, tuple[str, ...]] = {
    "before_agent": ("context",),
    "after_agent": ("context", "answer"),
    "before_model": ("request", "context"),
    "after_model": ("reply", "context"),
    "before_tool": ("tool", "arguments", "context"),
    "after_tool": ("tool", "arguments", "context", "result"),
}

_Arguments = Callable[[ToolContext], Sequence[object]]
_Reader = Callable[[Any], dict[str, Any]]


@dataclass
class Edit:
    """A request as `before_model` callbacks changed it, or the reply that one gave instead."""

    messages: list[Message]
    system: str | None = None
    responded: ModelResponded | None = None
    stale: Sequence[tuple[str, str]] = ()
    """Texts that show the input as it came, each with its cure. The first that is found applies."""

    def applied(self, frame: Frame) -> Frame:
        if self.system is not None:
            frame = frame.but(system=self.system, examples=(), sections=())
        if found := next((each for each in self.stale if each[0] in frame.system), None):
            count = -1 if found is self.stale[-1] else 1
            frame = frame.but(system=frame.system.replace(*found, count))
        return frame

    def reword(self, prompt: Message, text: str) -> Message:
        """Give the prompt another text. It keeps its attachments."""
        return self.replace(prompt, Message(role="user", text=text, attachments=prompt.attachments))

    def replace(self, prompt: Message, new: Message) -> Message:
        """Put a message in the prompt's place, and return it as the new prompt."""
        self.messages = [new if each == prompt else each for each in self.messages]
        return new


async def before_agent(turn: Turn) -> Json:
    async for outcome in _each(turn, turn.branch, "before_agent", lambda context: [context]):
        return outcome.value
    return None


async def after_agent(turn: Turn, answer: Json) -> Json:
    async for outcome in _each(turn, turn.branch, "after_agent", lambda c: [c, Copy(answer)]):
        return outcome.value
    return None


async def before_tool(turn: Turn, branch: Branch, call: ToolCall) -> Json:
    def arguments(context: ToolContext) -> Sequence[object]:
        return [deepcopy(turn.tools[call.name]), ArgumentsCopy(call.arguments), context]

    async for outcome in _each(turn, branch, "before_tool", arguments):
        if outcome.value is not None:
            return outcome.value
    return None


async def after_tool(turn: Turn, branch: Branch, call: ToolCall, result: Json) -> Json:
    def arguments(context: ToolContext) -> Sequence[object]:
        return [deepcopy(turn.tools[call.name]), deepcopy(call.arguments), context, Copy(result)]

    async for outcome in _each(turn, branch, "after_tool", arguments):
        result = result if outcome.value is None else outcome.value
    return result


async def before_model(turn: Turn, branch: Branch, frame: Frame, messages: list[Message]) -> Edit:
    run, edit, prompt = turn.journal.run, Edit(messages), turn.conversation[0]
    if "before_model" not in turn.hooks:
        return edit
    is_summary, keeps = not any(m is prompt for m in messages), behaviour_of(run).screens_history
    screens = keeps and not (is_summary or turn.follows_up)  # A follow-up begins with our note.
    is_planners = screens and branch is not turn.branch  # Its own prompt is the last message.
    if screens and (screened := turn.verdict(branch).applied(prompt)) is not prompt:
        prompt = edit.replace(prompt, screened)

    def arguments(context: ToolContext) -> Sequence[object]:
        return [RequestCopy(make_request(edit.applied(frame), run, edit.messages)), context]

    def read(returned: Any) -> dict[str, Any]:
        fields = _request_or_reply(turn, returned)
        if screens and "messages" in fields and prompt in edit.messages:
            after = run.expand(fields["messages"])
            if prompt not in after:
                fields |= changes_to(prompt, edit.messages, after)
        elif screens and "value" in fields:
            fields["rewrite"] = fields["value"]
        return fields

    async for outcome in _each(turn, branch, "before_model", arguments, read, screens):
        if outcome.reply and not (is_summary and keeps):  # A refusal would become the history.
            edit.responded = _responded(outcome, outcome.reply)
            return edit
        if outcome.system is not None:
            edit.system, edit.messages = outcome.system, run.expand(outcome.messages)
            prompt = Verdict(rewrite=outcome.rewrite, files=outcome.attachments).applied(prompt)
        elif (
            outcome.value is not None
            and is_planners
            and not is_about(outcome.value, prompt, edit.messages[-1])
        ):
            edit.reword(edit.messages[-1], outcome.value)
        elif outcome.value is not None and not turn.follows_up:
            prompt = edit.reword(prompt, outcome.value)
    if screens and turn.rendered and (shown := turn.shown_input(branch)) != turn.rendered[0]:
        (input, old), new = turn.rendered, await evaluate(turn, branch, "instruction", shown)
        if new != old:  # A callback may have edited the instruction too.
            edit.stale = (old, new), (new, new), (input.request, shown.request)
    return edit


def _request_or_reply(turn: Turn, returned: Any) -> dict[str, Any]:
    if not isinstance(returned, Request):
        return _text_or_reply(turn, returned, "text, a Request, a Reply")
    known, mask = turn.journal.run.messages, turn.effects.mask
    parts = [
        part if isinstance(part, tuple) else _recordable(part, mask)
        for part in as_parts(list(returned.messages), known)
    ]
    return {"system": canonical(returned.system, "the system prompt", mask), "messages": parts}


def _recordable(message: Message, mask: Callable[[str], str]) -> Message:
    fields = canonical(message, "a message", mask)
    files = checked(message.attachments) if isinstance(message, Message) else ()
    return Message(**fields | {"attachments": masked(files, mask)})


async def after_model(turn: Turn, branch: Branch, responded: ModelResponded) -> ModelResponded:
    def arguments(context: ToolContext) -> Sequence[object]:
        return [Copy(responded.reply), context]

    read = partial(_text_or_reply, turn, expected="text, a Reply")
    async for outcome in _each(turn, branch, "after_model", arguments, read):
        if outcome.reply or outcome.value is not None:
            responded = _responded(outcome, outcome.reply or Reply(text=outcome.value))
    return responded


async def after_transfer(turn: Turn, answer: Json) -> Json:
    """Screen a delegate's answer as the reply of the agent whose model it stood in for."""
    if turn.definition.type != "llm" or not behaviour_of(turn.journal.run).screens_history:
        return answer
    reply = Reply(text=as_text(answer))
    given = ModelResponded(
        run_id=turn.journal.run.id, ordinal=0, model="", reply=reply, duration_ms=0
    )
    responded = await after_model(turn, turn.branch, given)
    return answer if responded is given else responded.reply.text


def _responded(outcome: CallbackFinished, reply: Reply) -> ModelResponded:
    return ModelResponded(**at_of(outcome), model="callback", reply=reply, duration_ms=0)


def _text_or_reply(turn: Turn, returned: Any, expected: str) -> dict[str, Any]:
    if isinstance(returned, Reply):
        return {"reply": turn.effects.clean(returned)}
    if not (isinstance(returned, str) and returned.strip()):
        raise TypeError(f"it may return {expected} or None, not {returned!r:.60}")
    return {"value": canonical(returned, "its text", turn.effects.mask)}


async def _each(
    turn: Turn,
    branch: Branch,
    hook: Hook,
    arguments: _Arguments,
    read: _Reader | None = None,
    screens: bool = False,
) -> AsyncIterator[CallbackFinished]:
    """Run a hook's callbacks in order and yield each outcome. Raises RunFailed if one fails."""
    for owner in turn.hooks.get(hook, ()):
        call = partial(_call, turn, hook, owner, arguments, read, screens)
        if not (outcome := await turn.journal.callback(branch, hook, owner, call)):
            continue
        if outcome.hook != hook:
            raise Diverged(outcome, None)
        if outcome.error is not None:
            raise RunFailed(f"{hook}_callback failed: {outcome.error}")
        yield outcome


async def _call(
    turn: Turn,
    hook: Hook,
    owner: str,
    arguments: _Arguments,
    read: _Reader | None,
    screens: bool,
    at: At,
) -> CallbackFinished:
    effects, address = turn.effects, (*at["path"], at["ordinal"])
    function = effects.of(owner).callback(hook)
    asked, state = turn.agent_input, turn.journal.run.state(address)
    # A task's message also has earlier files, and a guardrail must get all that its model would.
    _, earlier = files_for_code(turn, asked.attachments, turn.journal.run.history)
    await dependencies.require(turn, address, owner)
    deps = dependencies.opened(turn, owner)
    context = effects.context(at, asked.request, asked.attachments, earlier, state, deps=deps)
    meter = Meter(turn, address)
    finished = partial(CallbackFinished, **at, hook=hook, agent=owner, screened=screens)
    try:
        calling = partial(_returned_by, function, arguments(context))
        with meter.counting():
            returned = await turn.journal.unless_stopped(address, calling)
        if stop := meter.stop():  # An agent that was to judge for it may not have been heard.
            return finished(error=stop.detail, **meter.used())
        if read and returned is not None:
            fields = read(returned)
        else:
            mask = _masker(turn, hook)
            fields = {"value": canonical(returned, "what it returned", mask, _refuse_attachment)}
        changes = changes_of(context.state, effects.mask)
        return finished(changes=changes, **fields, **meter.used())
    except StoreError:
        raise
    except USER_FAULTS as error:
        return finished(error=effects.say(error), **meter.used())


async def _returned_by(function: Callable[..., Any], given: Sequence[object]) -> Any:
    """Call a callback. An edit in place counts as returning the edited value."""
    values = (each.value if isinstance(each, Copy) else each for each in given)
    returned = await call_user(function, *values)
    edited = next((each for each in given if isinstance(each, Copy)), None)
    return edited.outcome(returned) if edited else returned


def _refuse_attachment(part: object) -> object:
    if isinstance(part, Attachment):
        raise TypeError("only a tool may return an Attachment")
    return part


def _masker(turn: Turn, hook: Hook) -> Callable[[str], str]:
    """What stands in for a tool's result is masked as one."""
    mask = turn.effects.mask
    return (lambda text: mask_passwords(mask(text))) if hook.endswith("tool") else mask
