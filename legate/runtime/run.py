"""One run, from the top, whether it is new, resumed, being closed or being replayed."""

from dataclasses import replace
from typing import Any

from legate.domain.attachments import still_named
from legate.domain.errors import StoreError
from legate.domain.messages import Message
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import OutputStored, RunFinished, ToolRequested
from legate.domain.session.state import Change
from legate.runtime import blocks, guardrails
from legate.runtime.behaviour import BEHAVIOUR, behaviour_of
from legate.runtime.context.encoding import RollingDigest, as_parts
from legate.runtime.delegation import checked_task
from legate.runtime.effects import callbacks, dependencies
from legate.runtime.effects.tool_stops import STOPS, still_waiting
from legate.runtime.environment import LiveEnvironment
from legate.runtime.follow_up import follow_up
from legate.runtime.journal import Branch, Journal, RunFailed, Stopped
from legate.runtime.prompter import Prompter
from legate.runtime.strategies import workflows
from legate.runtime.strategies.plan import plan_and_execute
from legate.runtime.strategies.react import react
from legate.runtime.subagents import Child, answer_of, run_child
from legate.runtime.turn import CUT_SHORT, AgentInput, Answer, RunContext, Turn
from legate.runtime.turn_files import files_returned

_FAULTS = ("timeout", "budget", "interrupted", "deps")
_WITHOUT_MODEL = {
    "sequential": workflows.sequential,
    "parallel": workflows.parallel,
    "loop": workflows.loop,
    "graph": workflows.graph,
    "tool": workflows.one_call,
    "a2a": workflows.remote_call,
}


async def drive(
    journal: Journal,
    digests: RollingDigest,
    effects: LiveEnvironment | None = None,
    instead: Blueprint | None = None,
) -> None:
    """Take the run to its end, or raise Parked."""
    run, started = journal.run, journal.run.started
    if started.behaviour > BEHAVIOUR:
        raise StoreError(f"run {run.id} was made by a newer release; upgrade Legate")
    run_context = RunContext(journal, digests, effects, instead, play)
    follows = started.follows
    asked = follows or started
    files = started.task_attachments or asked.attachments
    agent_input = AgentInput(asked.input, follows.earlier if follows else {}, files)
    message, budgets = run.own[0], effects.budgets if effects else ()
    turn = Turn(run_context, Branch(journal), None, agent_input, message, started.above, budgets)
    replaced = False
    outcome: dict[str, Any]
    try:
        answer = await play(turn)
        outcome = answer.fields | {"status": "success"}
        if answer.best_effort in CUT_SHORT and behaviour_of(run).reports_incomplete:
            error = "; ".join(filter(None, [CUT_SHORT[answer.best_effort], answer.error]))
            outcome |= {"status": "incomplete", "error": error}
    except RunFailed as failure:
        outcome = {"status": "error", "error": str(failure)}
    except Stopped as stopped:
        failed, replaced = stopped.reason in _FAULTS, stopped.reason == "replaced"
        error = stopped.detail or STOPS[stopped.reason]
        outcome = {"status": "error" if failed else "cancelled", "error": error}
    if _screens_input(turn):
        given = run_context.recipients, turn.conversation, outcome["status"]
        turn.conversation = guardrails.screened(run, *given)
        input = turn.conversation[0].text
        outcome["screened"] = guardrails.for_delegates(run, run_context.recipients, input)
    if outcome["status"] == "error" and blocks.ends_blocked(run):
        turn.conversation = blocks.withheld(turn.conversation)
        if len(turn.conversation) == 1:
            outcome["screened"] = {}  # No delegate is to see its own version of the input.
    if len(turn.conversation) == 1:
        if any(isinstance(step[0], ToolRequested) for step in run.steps.values()):
            # Children's calls stay out of the history, and the next turn must not assume none.
            told = f"This was not finished, and may be partly done: {outcome['error']}"
            told += still_waiting(run)
            turn.conversation.append(Message(role="assistant", text=told))
        elif replaced:
            turn.conversation.clear()  # Nothing came of the old input, so no model need see it.
            outcome["screened"] = {}
    outcome["conversation"] = as_parts(turn.conversation, run.own, run.history)
    await journal.finish(RunFinished(run_id=run.id, **outcome))


async def play(turn: Turn) -> Answer:
    """Run an agent's whole turn: its callbacks, its strategy and its `output_key`."""
    follows = turn.journal.run.started.follows if turn.follows_up else None
    if _screens_input(turn) and not follows:
        turn.run_context.recipients.append(turn.recipient)
    await dependencies.open_for_turn(turn)
    if not follows and (given := await callbacks.before_agent(turn)) is not None:
        answer = Answer(await turn.conclude_with(given))
    else:
        answer = await (follow_up(turn, follows) if follows else _strategy(turn))
        files = tuple(dict.fromkeys((*answer.attachments, *files_returned(turn))))
        answer = replace(answer, attachments=files)
        said = turn.conversation.pop()  # No later turn sees it unless the callback lets it pass.
        if (given := await callbacks.after_agent(turn, answer.value)) is None:
            turn.conversation.append(said)
        else:
            files = answer.attachments
            files = files if given == answer.value else still_named(files, given)
            answer = replace(answer, value=await turn.conclude_with(given), attachments=files)
    is_own = not follows or follows.member == turn.member or turn.definition.type == "llm"
    if is_own and (key := turn.definition.output_key):
        change = Change(op="set", key=key, value=answer.value)
        turn.journal.note(OutputStored(**turn.branch.next(), changes=(change,)))
    return answer


def _screens_input(turn: Turn) -> bool:
    """True if a callback of the team may block or rewrite what the run was asked."""
    run, hooks = turn.journal.run, turn.run_context.blueprint(turn.branch, None).hooks
    guards = "before_agent" in hooks or "before_model" in hooks
    return guards and behaviour_of(run).screens_history


async def _strategy(turn: Turn) -> Answer:
    """Run the agent's strategy. With no tools it is ReAct, which is then one plain request."""
    if not turn.member and (agent := turn.journal.run.started.transfer_to):
        return await _transfer(turn, agent)
    if turn.definition.type != "llm":
        return await _WITHOUT_MODEL[turn.definition.type](turn)
    if turn.blueprint().planner or (turn.tools and turn.definition.planning_strategy == "plan"):
        return await plan_and_execute(turn)
    return await react(turn)


async def _transfer(turn: Turn, agent: str) -> Answer:
    task = checked_task(turn, agent, turn.agent_input.request, here=True)
    if isinstance(task, str):
        raise RunFailed(task)
    for tool, target in turn.definition.transfers.items():
        if target == agent and (refusal := turn.chain.refusal((tool,), "read")):
            raise RunFailed(refusal)
    if turn.definition.type == "llm" and (responded := await Prompter(turn).screen()):
        return Answer(await turn.conclude_with(responded.reply.text))
    child = Child(agent, turn.shown_input(turn.branch), above=task.above)
    answer = answer_of(await run_child(turn, child, turn.branch))
    value = await callbacks.after_transfer(turn, answer.value)
    return replace(answer, value=await turn.conclude_with(value))
