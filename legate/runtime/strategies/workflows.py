"""Agents that only direct others: in sequence, in parallel, in a loop, or along a graph."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import chain

from legate.domain.agent.definition import ASK_REMOTE_AGENT, NOT_DONE
from legate.domain.agent.graphs import END
from legate.domain.attachments import Attachment
from legate.domain.messages import ToolCall, ToolSpec
from legate.domain.session.events import BestEffort
from legate.domain.values import Json, as_text
from legate.runtime.behaviour import behaviour_of
from legate.runtime.effects.templates import evaluate
from legate.runtime.effects.tool_batch import make_calls
from legate.runtime.guardrails import screened_so_far
from legate.runtime.journal import RunFailed
from legate.runtime.parsing import read_object
from legate.runtime.subagents import Child, answer_of, failure_of, run_child
from legate.runtime.turn import CUT_SHORT, Answer, Turn


class _Flow:
    """Runs children one after another. If any gives a best effort, so does the workflow."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.agent_input = turn.agent_input
        self.answer = Answer(None)
        self.errors: list[str] = []
        self.files: dict[str, tuple[Attachment, ...]] = {}

    async def step(self, agent: str, label: str = "") -> None:
        child = Child(agent, self.agent_input, label)
        self.take(agent, answer_of(await run_child(self.turn, child, self.turn.branch)))

    def take(self, agent: str, latest: Answer) -> None:
        if latest.error and latest.error not in self.errors:
            self.errors.append(latest.error)
        reason = _gravest(self.turn, latest.best_effort, self.answer.best_effort)
        self.answer = Answer(latest.value, reason)
        self.agent_input = self.agent_input.after(agent, latest)
        self.files[agent] = latest.attachments

    async def holds(self, key: str) -> bool:
        return bool(await evaluate(self.turn, self.turn.branch, key, self.agent_input))

    async def end(self, best_effort: BestEffort | None = None) -> Answer:
        turn, value = self.turn, self.answer.value
        if turn.definition.answer is not None:
            asked, recipients = self.agent_input, turn.run_context.recipients
            text = screened_so_far(turn.journal.run, recipients, asked.request)
            value = await evaluate(turn, turn.branch, "answer", replace(asked, request=text))
        value = await turn.conclude_with(value)
        error, files = "; ".join(self.errors) or None, tuple(chain(*self.files.values()))
        return Answer(value, best_effort or self.answer.best_effort, error, files)


def _gravest(turn: Turn, *reasons: BestEffort | None) -> BestEffort | None:
    """The first reason that leaves the run incomplete, or else the first of any kind."""
    if behaviour_of(turn.journal.run).reports_incomplete:
        reasons = (*(each for each in reasons if each in CUT_SHORT), *reasons)
    return next(filter(None, reasons), None)


async def sequential(turn: Turn) -> Answer:
    flow = _Flow(turn)
    for agent in turn.definition.sub_agents:
        await flow.step(agent)
    return await flow.end()


async def parallel(turn: Turn) -> Answer:
    children = [Child(agent, turn.agent_input) for agent in turn.definition.sub_agents]
    outcomes = await turn.branch.split([partial(run_child, turn, child) for child in children])
    failures = [failure_of(each) for each in outcomes if each.status != "success"]
    if len(failures) == len(outcomes):
        raise RunFailed("; ".join(failures))
    text = "\n\n".join(
        f"{each.agent}:\n{as_text(each.answer)}" if each.status == "success" else failure_of(each)
        for each in outcomes
    )
    errors = failures + [each.error for each in outcomes if each.best_effort and each.error]
    best_effort = _gravest(turn, *(each.best_effort for each in outcomes))
    flow = _Flow(turn)
    files = tuple(file for each in outcomes for file in each.attachments)
    whole = Answer(text, "partial" if errors else best_effort, "; ".join(errors) or None, files)
    flow.take(turn.definition.name, whole)
    return await flow.end()


async def loop(turn: Turn) -> Answer:
    flow, until = _Flow(turn), turn.definition.loop_condition
    for number in range(1, turn.definition.max_iterations + 1):
        for agent in turn.definition.sub_agents:
            await flow.step(agent, f"round {number}")
        if until and await flow.holds("loop_condition"):
            return await flow.end()
    return await flow.end("iteration_cap" if until else None)


async def graph(turn: Turn) -> Answer:
    flow, definition = _Flow(turn), turn.definition
    visits: Counter[str] = Counter()
    node = definition.entry_node or END
    while node != END:
        visits[node] += 1
        if visits[node] > definition.max_iterations:
            return await flow.end("iteration_cap")
        await flow.step(definition.agent_of(node), node)
        node = await _next_node(flow, node)
    return await flow.end()


async def _next_node(flow: _Flow, node: str) -> str:
    for number, edge in enumerate(flow.turn.definition.edges):
        if edge.source == node and (
            edge.condition is None or await flow.holds(f"edges.{number}.condition")
        ):
            return edge.to
    return END


async def one_call(turn: Turn) -> Answer:
    """Run an agent of type `tool`, which makes one call."""
    if not (spec := next(iter(turn.tools.values()), None)):
        raise RunFailed("its tool is not available")
    return await _answer_by(turn, ToolCall(name=spec.name, arguments=await _arguments(turn, spec)))


async def remote_call(turn: Turn) -> Answer:
    """Run an agent of type `a2a`, which passes its input to a remote agent."""
    arguments: Json = {"url": turn.definition.url, "message": turn.conversation[0].text}
    answer = await _answer_by(turn, ToolCall(name=ASK_REMOTE_AGENT, arguments=arguments))
    is_waiting = isinstance(answer.value, str) and answer.value.startswith(NOT_DONE)
    # The next step would take its work for done, and the next task would begin it afresh.
    is_final = turn.recipient.is_step or bool(turn.journal.run.started.above.agents)
    if is_waiting and is_final and behaviour_of(turn.journal.run).reports_incomplete:
        raise RunFailed(answer.value)
    return answer


async def _answer_by(turn: Turn, call: ToolCall) -> Answer:
    (outcome,) = await make_calls(turn, turn.adopt([call]))
    if outcome.status != "success":
        raise RunFailed(outcome.error or "")
    return Answer(await turn.conclude_with(outcome.result))


async def _arguments(turn: Turn, spec: ToolSpec) -> dict[str, Json]:
    if turn.definition.arguments is not None:
        return dict(await evaluate(turn, turn.branch, "arguments", turn.agent_input))
    if spec.parameters.get("properties") == {} and not spec.parameters.get("additionalProperties"):
        return {}
    *_, latest = turn.agent_input.request, *turn.agent_input.earlier.values()
    given = read_object(latest) if isinstance(latest, str) else latest
    if not isinstance(given, dict):
        what = "the answer before it" if turn.agent_input.earlier else "the input"
        raise RunFailed(f"{spec.name} needs `arguments`, as {what} is no JSON object")
    return given
