"""Handing a task to another agent, as a tool call."""

from legate.domain.agent.definition import DELEGATE_TASK, Definition
from legate.domain.messages import ToolCall, ToolSpec
from legate.domain.session.events import ToolFinished, ToolRequested
from legate.domain.validation import unknown
from legate.runtime.edit_notices import edit_notices
from legate.runtime.effects.tool import given_in_fork, outcome_of
from legate.runtime.effects.tool_stops import STOPS, still_waiting
from legate.runtime.journal import Branch, Stopped, at_of
from legate.runtime.links import Task, result_of
from legate.runtime.subagents import Child, reporter, run_child
from legate.runtime.turn import AgentInput, Turn
from legate.runtime.turn_files import files_for_task
from legate.tools.builtin import delegate_task
from legate.tools.tool import spec_of

_TASK = {"type": "string", "description": "All that the agent needs to know to do the task."}


def transfer_spec(tool: str, target: Definition) -> ToolSpec:
    return ToolSpec(
        name=tool,
        description=f"Hand a task to the agent {target.name}. {target.description}".strip(),
        parameters={"type": "object", "properties": {"task": _TASK}, "required": ["task"]},
        effect="read",  # The agent's own calls are screened one by one.
        kind="delegation",
    )


def delegate_spec(targets: list[Definition]) -> ToolSpec:
    """The spec of the built-in `delegate_task` tool, listing the agents it may call."""
    spec = spec_of(delegate_task)
    names = {"target_agent_name": {"type": "string", "enum": [each.name for each in targets]}}
    about = "; ".join(f"{each.name}: {each.description}".removesuffix(": ") for each in targets)
    return spec.model_copy(
        update={
            "description": f"{spec.description} The agents are {about}",
            "parameters": spec.parameters | {"properties": spec.parameters["properties"] | names},
        }
    )


def task_of(turn: Turn, call: ToolCall) -> Task | str:
    """The task that a delegation call asks for, or the reason why it is refused."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    text, here = given.get("task"), given.get("use_calling_session") or False
    if not (isinstance(text, str) and text.strip()):
        return "task: give the task as text"
    if not isinstance(here, bool):
        return "use_calling_session: give true or false"
    if refusal := turn.chain.refusal((call.name,), "read"):
        return refusal
    if call.name == DELEGATE_TASK:
        return checked_task(turn, given.get("target_agent_name"), text, here)
    return checked_task(turn, turn.definition.transfers[call.name], text, here=True)


def checked_task(turn: Turn, agent: object, text: str, here: bool) -> Task | str:
    chain = turn.chain
    if not isinstance(agent, str) or agent not in turn.definition.delegates:
        return f"not allowed: {unknown('agent', agent, turn.definition.delegates)}"
    if agent in chain.agents:
        return f"that would be a cycle: {' → '.join((*chain.agents, agent))}"
    if not chain.delegations:
        return f"a task may not be handed on any further, after {' → '.join(chain.agents)}"
    return Task(agent, text, here, chain.model_copy(update={"delegations": chain.delegations - 1}))


async def hand_over(
    turn: Turn, call: ToolCall, request: ToolRequested, task: Task, branch: Branch, follows_up: bool
) -> ToolFinished:
    """Run the task in this session, on a path beneath the call."""
    journal, at = turn.journal, at_of(request)
    journal.note(request)
    recorded = journal.run.steps[request.address][-1]
    if isinstance(recorded, ToolFinished) and recorded.given_by == "person":  # In an earlier fork.
        journal.skip(request.address)
        return recorded
    if fields := given_in_fork(journal, request.address):
        journal.skip(request.address)
        return journal.settle(outcome_of(turn, at, call, **fields))
    files = files_for_task(turn, request)
    child = Child(task.agent, AgentInput(task.text, attachments=files), above=task.above)
    if follows_up:
        child = reporter(turn, task.agent, task.above)
    try:
        end = await run_child(turn, child, branch.below(at, 0))
        fields = result_of(end, task.agent, journal.run.may_have_written(request.address))
    except Stopped as stop:
        error = f"{STOPS[stop.reason]} during this task, which may be partly done"
        fields = {"status": "unknown", "error": error, "stopped": stop.reason, "depth": stop.depth}
        if stop.detail:
            fields["error"] = stop.detail
        fields["error"] += still_waiting(journal.run, request.address)
    if notices := edit_notices(journal.run, journal.run.outcomes(request.address)):
        fields["notice"] = "\n".join(notices)
    return journal.settle(outcome_of(turn, at, call, **fields))
