"""A run that carries out a deferred call, and lets the agent that asked for it report."""

from legate.domain.messages import Message
from legate.domain.session.events import FollowUp
from legate.domain.values import as_text
from legate.runtime.effects.tool_batch import make_calls
from legate.runtime.journal import RunFailed
from legate.runtime.prompter import Prompter
from legate.runtime.strategies.plan import plan_and_execute
from legate.runtime.strategies.react import react
from legate.runtime.subagents import Child, answer_of, run_child
from legate.runtime.turn import Answer, Turn


async def follow_up(turn: Turn, follows: FollowUp) -> Answer:
    if follows.member != turn.member:
        return await _by_member(turn, follows)
    (outcome,) = await make_calls(turn, turn.adopt([follows.call]), screened=True)
    if turn.definition.type != "llm":
        if outcome.status != "success":
            raise RunFailed(outcome.error or "")
        return Answer(await turn.conclude_with(outcome.result))
    if not turn.blueprint().planner:
        plans = turn.definition.planning_strategy == "plan"
        return await (plan_and_execute(turn) if plans else react(turn))
    prompter = Prompter(turn)  # A planner would start again from its first step.
    return await prompter.conclude((await prompter.ask("answer")).reply.text)


async def _by_member(turn: Turn, follows: FollowUp) -> Answer:
    assert follows.member
    child = Child(follows.member, turn.agent_input, above=follows.above, reports=True)
    answer = answer_of(await run_child(turn, child, turn.branch))
    turn.conversation.append(Message(role="assistant", text=as_text(answer.value)))
    return Answer(answer.value, "call_only") if follows.above.workflows else answer
