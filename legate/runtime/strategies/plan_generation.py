"""Getting a valid plan, from the model or from an agent's own planner."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from pydantic import ValidationError

from legate.domain.errors import StoreError
from legate.domain.messages import Message, ModelError, Reply
from legate.domain.session.events import ModelResponded, PlanMade, ReplyRejected, RunStopped
from legate.domain.tool_plan import Plan, Step, references
from legate.domain.validation import unknown
from legate.domain.values import Json, as_text, canonical, explain
from legate.runtime.journal import At, RunFailed, Stopped
from legate.runtime.nested_runs import Meter
from legate.runtime.parsing import looks_like_json, read_object, written_calls
from legate.runtime.prompter import MAX_CORRECTIONS, Prompter, Question
from legate.runtime.strategies.planner import PlanContext
from legate.runtime.turn import Turn
from legate.tools.invoke import argument_fault
from legate.tools.user_code import USER_FAULTS, call_user

MAX_STEPS = 100
_VERDICTS = (PlanMade, ReplyRejected)
_EMPTY = "the plan has neither steps nor an answer"


class NoPlan(Exception):
    """Why the last attempt at a plan was refused."""


async def make_plan(
    prompter: Prompter,
    results: Sequence[Json],
    error: str | None,
    offered: ModelResponded | None,
    more: bool,
) -> Plan:
    """Get a valid plan, with corrections, or raise NoPlan.

    `error` is why the last plan failed, and `more` says that it asked for another.
    `offered` is a reply that already asks for calls.
    """
    turn = prompter.turn
    notes = prompter.notes("go_on") if more else []
    if error:
        notes = prompter.notes("replan", error=error)
    corrections: list[Message] = []
    for _ in range(1 + MAX_CORRECTIONS):
        if turn.blueprint().planner and not offered:
            offered = await prompter.screen()
        if turn.blueprint().planner and not offered:
            instruction, at = await prompter.prepare(), turn.branch.next()
            planning = partial(_ask_planner, prompter, at, instruction, results, error)
            verdict = await turn.journal.decide(
                at, partial(_metered, turn, at, planning), *_VERDICTS
            )
            text = ""
        else:
            reply = (offered or await prompter.ask("plan", *notes, *corrections)).reply
            at = turn.branch.next()
            verdict = await turn.journal.decide(
                at, partial(_judge_reply, turn, at, reply), *_VERDICTS
            )
            text = reply.text
        if isinstance(verdict, PlanMade):
            return verdict.plan
        assert isinstance(verdict, ReplyRejected)
        error, offered = verdict.reason, None
        if error == _EMPTY:
            break
        corrections = prompter.correction(text, error)
    raise NoPlan(error)


async def _judge_reply(turn: Turn, at: At, reply: Reply) -> PlanMade | ReplyRejected:
    try:
        return _judge(turn, at, _read_plan(turn, reply))
    except ValidationError as error:
        return ReplyRejected(**at, reason=explain(error))
    except ValueError as error:
        return ReplyRejected(**at, reason=str(error))


def _read_plan(turn: Turn, reply: Reply) -> Plan:
    if reply.truncated:
        raise ValueError("it was cut off at the model's output limit")
    text = turn.json_in(reply.text)
    if calls := reply.calls or written_calls(text):
        steps = [{"tool": call.name, "arguments": call.arguments} for call in calls]
        return Plan.model_validate({"steps": steps})
    match read_object(text):
        case {"steps": [_, *_] as steps, **rest} if not turn.definition.output_type or _are_steps(
            steps
        ):
            # An answer beside steps is a guess: the model has seen no result yet.
            more = rest.get("more") is True and _may_ask_for_more(turn)
            return Plan.model_validate({"steps": list(map(_step_fields, steps)), "more": more})
        case {"answer": answer, **rest} if not any(rest.values()):
            return Plan(answer=None if answer is None else as_text(answer))
        case {"steps": [] | None} | []:
            return Plan()
        case dict() if turn.definition.output_type:
            return Plan(answer=reply.text)
    if looks_like_json(reply.text) or '"steps"' in reply.text:
        raise ValueError('it is not just one whole JSON object with "steps" or "answer"')
    return Plan(answer=reply.text)


def _may_ask_for_more(turn: Turn) -> bool:
    """True if the model makes the plans, and this run's prompts offer it `more`."""
    return "go_on" in turn.blueprint().prompts and not turn.blueprint().planner


def _are_steps(steps: list[Json]) -> bool:
    return all(isinstance(step, dict) and "tool" in step for step in steps)


def _step_fields(step: Json) -> Json:
    """Drop the fields that a model added to a step, such as its number."""
    if not isinstance(step, dict):
        return step
    return {key: value for key, value in step.items() if key in Step.model_fields and value}


async def _metered(
    turn: Turn, at: At, planning: Callable[[], Awaitable[PlanMade | ReplyRejected]]
) -> PlanMade | ReplyRejected | RunStopped:
    """A planner's outcome, with what the agents that it asked have spent."""
    meter = Meter(turn, (*at["path"], at["ordinal"]))
    try:
        with meter.counting():
            verdict = await planning()
        if stop := meter.stop():
            raise stop
    except Stopped as stopped:
        return stopped.event(at).model_copy(update=meter.used())
    return verdict.model_copy(update=meter.used())


async def _ask_planner(
    prompter: Prompter, at: At, instruction: str | None, results: Sequence[Json], error: str | None
) -> PlanMade | ReplyRejected:
    turn = prompter.turn
    # A planner that a crash cut short starts again, and need not ask what it asked before.
    effects, branch = turn.effects, turn.branch.below(at, turn.journal.run.epoch)
    effects.require("planner")
    assert effects.bound.planner
    asking: list[asyncio.Task[ModelResponded]] = []

    async def ask(prompt: str, schema: dict[str, Json] | None) -> str:
        note = Message(role="user", text=canonical(prompt, "the prompt", effects.mask))
        question = Question(instruction, canonical(schema, "the schema"))
        # In a task of its own, as the planner may give up on it in the middle of a commit.
        asking.append(asyncio.create_task(prompter.ask(question, note, branch=branch)))
        try:
            return (await asyncio.shield(asking[-1])).reply.text
        except RunFailed as failure:
            raise ModelError(str(failure)) from None

    prompt = turn.conversation[0]
    shown = turn.verdict(turn.branch).applied(prompt)
    context = PlanContext(
        input=shown.text,
        instruction=turn.definition.instruction if instruction is None else instruction,
        messages=[shown if each is prompt else each for each in prompter.messages],
        tools=list(turn.tools.values()),
        state=effects.state(turn.journal.run.state(branch.address)),
        results=copy.deepcopy(results),
        error=error,
        _ask=ask,
    )
    try:
        planning = partial(call_user, effects.bound.planner.plan, context)
        plan = await turn.journal.unless_stopped(branch.path, planning)
        if not isinstance(plan, Plan):
            raise TypeError(f"plan() must return a Plan, not {type(plan).__name__}")
        return _judge(turn, at, Plan.model_validate(canonical(plan, "the plan", effects.mask)))
    except StoreError:
        raise
    except USER_FAULTS as failure:
        return ReplyRejected(**at, reason=f"the planner failed: {effects.say(failure)}")
    finally:
        turn.journal.stop("cancelled", branch.path, "the planner did not wait for this reply")
        await asyncio.gather(*asking, return_exceptions=True)


def _judge(turn: Turn, at: At, plan: Plan) -> PlanMade | ReplyRejected:
    """Refuse a plan before its first step if any step is bound to fail."""
    if not (plan.steps or (plan.answer or "").strip()):
        return ReplyRejected(**at, reason=_EMPTY)
    if len(plan.steps) > MAX_STEPS:
        return ReplyRejected(**at, reason=f"a plan has at most {MAX_STEPS} steps")
    for done, step in enumerate(plan.steps):
        if fault := _fault(turn, step, done):
            return ReplyRejected(**at, reason=f"step {done + 1}: {fault}")
    if plan.steps and (fault := _reference_fault(plan.answer, len(plan.steps))):
        return ReplyRejected(**at, reason=f"the answer: {fault}")
    return PlanMade(**at, plan=plan)


def _fault(turn: Turn, step: Step, done: int) -> str | None:
    if step.tool not in turn.tools:
        return unknown("tool", step.tool, turn.tools)
    effects, spec = turn.effects, turn.tools[step.tool]
    if refusal := turn.chain.refusal(spec.names, spec.effect_of(step.arguments)):
        return refusal
    if effects.has_tool(step.tool) and not references(step.arguments, done):
        return argument_fault(effects.tool(step.tool), step.arguments, effects.mask)
    for name in spec.parameters.get("required", ()):
        if name not in step.arguments:
            return f"the argument {name!r} is missing"
    return _reference_fault(step.arguments, done)


def _reference_fault(value: Json, done: int) -> str | None:
    for number in references(value, done):
        if not 1 <= number <= done:
            return f"it refers to step {number}, which does not come before it"
    return None
