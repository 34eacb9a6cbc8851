"""A run that carries out a deferred call, and lets the agent that asked for it report.

It comes down through each agent above that one, so that their guardrails see the report.
"""

from dataclasses import replace

from legate.domain.agent.definition import DELEGATE_TASK
from legate.domain.messages import Message, ToolCall
from legate.domain.session.events import FollowUp
from legate.domain.values import as_text
from legate.runtime.effects import callbacks
from legate.runtime.effects.tool_batch import make_calls
from legate.runtime.journal import RunFailed
from legate.runtime.prompter import Prompter
from legate.runtime.strategies.plan import plan_and_execute
from legate.runtime.strategies.react import react
from legate.runtime.subagents import answer_of, reporter, run_child
from legate.runtime.turn import Answer, Turn

_TASK = "Make the call that was waiting, and report on it."


async def follow_up(turn: Turn, follows: FollowUp) -> Answer:
    if follows.member == turn.member:
        turn.later_steps = follows.later_steps
        answer = await _report(turn, follows.call)
        planned_again = turn.later_steps is not follows.later_steps
        return answer if planned_again or not follows.later_steps else _call_only(answer)
    route = (*follows.above.agents, follows.member)
    below = route[route.index(turn.definition.name) + 1]
    assert below
    if turn.definition.type == "llm" and (turn.member or not follows.transferred):
        answer = await _report(turn, _delegation(turn, below))
    else:
        answer = await _pass_up(turn, below)
    return _call_only(answer) if follows.above.workflows else answer


def _call_only(answer: Answer) -> Answer:
    return replace(answer, best_effort="call_only")


async def _report(turn: Turn, call: ToolCall) -> Answer:
    (outcome,) = await make_calls(turn, turn.adopt([call]), follows_up=True)
    if turn.definition.type != "llm":
        if outcome.status != "success":
            raise RunFailed(outcome.error or "")
        return Answer(await turn.conclude_with(outcome.result))
    if not turn.blueprint().planner:
        plans = turn.definition.planning_strategy == "plan"
        return await (plan_and_execute(turn) if plans else react(turn))
    prompter = Prompter(turn)  # A planner would start again from its first step.
    return await prompter.conclude((await prompter.ask("answer")).reply.text)


async def _pass_up(turn: Turn, below: str) -> Answer:
    """Give a child's answer as that of a workflow, or of an agent that transferred its input."""
    answer = answer_of(await run_child(turn, reporter(turn, below, turn.chain), turn.branch))
    if turn.definition.type == "llm":
        value = await callbacks.after_transfer(turn, answer.value)
        return replace(answer, value=await turn.conclude_with(value))
    turn.conversation.append(Message(role="assistant", text=as_text(answer.value)))
    return answer


def _delegation(turn: Turn, agent: str) -> ToolCall:
    for tool, target in turn.definition.transfers.items():
        if target == agent and tool in turn.tools and not turn.chain.refusal((tool,), "read"):
            return ToolCall(name=tool, arguments={"task": _TASK})
    arguments = {"target_agent_name": agent, "task": _TASK, "use_calling_session": True}
    return ToolCall(name=DELEGATE_TASK, arguments=arguments)
