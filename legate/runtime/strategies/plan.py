"""The plan strategy: make a plan, run its steps in order, then answer or plan again."""

from dataclasses import dataclass, field

from legate.domain.errors import SerializationError, ToolArgumentError
from legate.domain.messages import Reply, ToolCall
from legate.domain.schema_types import takes_only_text, types_of
from legate.domain.session.events import StepStarted
from legate.domain.tool_plan import Plan, Step, resolve
from legate.domain.values import Json, as_text, canonical
from legate.runtime.behaviour import behaviour_of
from legate.runtime.effects.callbacks import CALLBACK_FAILED
from legate.runtime.effects.tool_batch import make_calls
from legate.runtime.journal import RunFailed
from legate.runtime.parsing import written_calls
from legate.runtime.prompter import Prompter
from legate.runtime.strategies.plan_generation import NoPlan, make_plan
from legate.runtime.turn import Answer, Turn


@dataclass
class _Progress:
    """What the plans of a turn have done. `results` and `error` are the latest plan's.

    `written` has the run's finished writes, and `doubtful` those that failed but may have happened.
    """

    results: list[Json] = field(default_factory=list)
    error: str | None = None
    is_edited: bool = False
    """True if a person changed a call of the latest plan, so that its answer may be untrue."""
    written: list[tuple[ToolCall, Json]] = field(default_factory=list)
    doubtful: list[ToolCall] = field(default_factory=list)


async def plan_and_execute(turn: Turn) -> Answer:
    prompter, progress = Prompter(turn), _Progress()
    plans_after_results = behaviour_of(turn.journal.run).plans_after_results
    reviews = plans_after_results and "review" in turn.blueprint().prompts
    failures, idle, more, responded = 0, 0, False, None
    for _ in range(turn.definition.max_iterations):
        try:
            plan = await make_plan(prompter, progress.results, progress.error, responded, more)
        except NoPlan as failure:
            return await _fall_back(prompter, progress.error, str(failure))
        if not plan.steps:
            return await prompter.conclude(
                plan.answer or "", "step_failed" if progress.error else None
            )
        responded, more, said = None, plan.more, len(turn.conversation)
        await _execute(turn, plan, progress)
        idle = 0 if progress.error or len(turn.conversation) > said else idle + 1
        if plans_after_results and idle > 1:
            return await prompter.best_effort("loop", "the model kept planning what it had done")
        if progress.error:
            failures += 1
            if failures > turn.definition.max_replans:
                raise RunFailed(progress.error)
        elif progress.is_edited and len(progress.results) < len(plan.steps):
            more = True
        elif plan.answer is not None and not progress.is_edited:
            return await prompter.conclude(_fill(plan.answer, progress.results))
        elif prompter.has_new_skills():
            continue  # Their instructions and tools call for another plan.
        elif plan.more:
            if turn.blueprint().planner:  # Unlike a model, it means every step that it gives.
                progress.written.clear()
        else:
            responded = await prompter.ask(
                "review" if reviews else "answer", *prompter.notes("answer_now")
            )
            if not _asks_for_calls(prompter, responded.reply):
                cut = responded.reply.truncated
                return await prompter.conclude(responded.message, "truncated" if cut else None)
    cause = f"the work was not finished in {turn.definition.max_iterations} plans"
    return await prompter.best_effort("iteration_cap", cause)


def _asks_for_calls(prompter: Prompter, reply: Reply) -> bool:
    """True if the reply to a plan's results is another plan, and no answer."""
    written = any(call.name in prompter.turn.tools for call in written_calls(reply.text))
    return bool(reply.calls) or written or prompter.is_plan(reply.text)


async def _execute(turn: Turn, plan: Plan, progress: _Progress) -> None:
    progress.results, progress.error, progress.is_edited = [], None, False
    # A new plan tends to repeat the old one's first steps, and must not send the e-mail again.
    earlier = list(progress.written)
    for number, step in enumerate(plan.steps, 1):
        call, fault = None, None
        try:
            arguments = canonical(_arguments(turn, step, progress.results), "the input")
            call = ToolCall(name=step.tool, arguments=arguments)
        except (ToolArgumentError, SerializationError) as error:
            fault = str(error)
        if call in progress.doubtful:
            call, fault = None, "an earlier plan made this call, and it may have had its effect"
        done = next((pair for pair in earlier if pair[0] == call), None)
        turn.journal.note(
            StepStarted(
                **turn.branch.next(),
                number=number,
                tool=step.tool,
                reason=step.reason,
                reused=done is not None,
                error=fault,
            )
        )
        if done:
            earlier.remove(done)
            progress.results.append(done[1])
            continue
        if call:
            turn.later_steps = tuple(each.tool for each in plan.steps[number:])
            turn.later_steps += ("the next plan",) if plan.more else ()
            (outcome,) = await make_calls(turn, turn.adopt([call]))
            spec = turn.tools[step.tool]
            writes = spec.effect_of(call.arguments) != "read" or spec.kind == "delegation"
            if outcome.status == "success":
                progress.results.append(outcome.result)
                if writes:
                    progress.written.append((call, outcome.result))
                if turn.journal.session.edited_tools and turn.journal.run.edited_tools(
                    outcome.address
                ):
                    progress.is_edited = True
                    if not turn.blueprint().planner:  # The rest was planned for other arguments.
                        return
                continue
            ran = outcome.error_class in (SerializationError.__name__, CALLBACK_FAILED)
            if writes and (ran or outcome.status == "unknown"):
                progress.doubtful.append(call)
            fault = outcome.message.text.removeprefix("Error: ")
        progress.error = f"step {number} ({step.tool}) failed: {fault}"
        return


def _arguments(turn: Turn, step: Step, results: list[Json]) -> dict[str, Json]:
    """Resolve a step's references. For a text parameter a result becomes text, a job its id."""
    arguments: dict[str, Json] = resolve(step.arguments, results)
    for name, value in arguments.items():
        is_result = isinstance(step.arguments[name], str) and isinstance(value, dict | list)
        if is_result and takes_only_text(types_of(name, turn.tools[step.tool].parameters)):
            is_job = isinstance(value, dict) and value.get("status") == "pending"
            arguments[name] = as_text(value.get("job_id", value) if is_job else value)
    return arguments


def _fill(answer: str, results: list[Json]) -> str:
    try:
        return as_text(canonical(resolve(answer, results), "the answer"))
    except (ToolArgumentError, SerializationError) as error:
        raise RunFailed(f"the plan's answer cannot be filled in: {error}") from None


async def _fall_back(prompter: Prompter, step_error: str | None, reason: str) -> Answer:
    if step_error:
        raise RunFailed(f"{step_error}; then there was no valid plan: {reason}")
    turn = prompter.turn
    if turn.definition.fallback_mode == "echo":
        return await prompter.conclude(turn.agent_input.request, "fallback")
    raise RunFailed(f"there was no valid plan: {reason}")
