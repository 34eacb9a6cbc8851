"""What a strategy works with: the conversation, and effects by way of the journal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from legate.domain.events import (
    BestEffort,
    Blueprint,
    Frame,
    MessageAdded,
    ModelFailed,
    ModelRequested,
    ModelResponded,
    OutputValidated,
    Stop,
    ToolFinished,
    ToolRequested,
)
from legate.domain.messages import Message, ToolCall
from legate.domain.session import make_request
from legate.domain.state import State
from legate.domain.values import Json, as_text, to_json
from legate.runtime.effects import MAY_HAVE_HAPPENED, Effects
from legate.runtime.journal import At, Branch, Journal
from legate.runtime.requests import RollingDigest, as_parts

MAX_CORRECTIONS = 2


class RunFailed(Exception):
    """The run ends with this error."""


@dataclass(frozen=True)
class Answer:
    value: Json
    best_effort: BestEffort | None = None


class Turn:
    """`conversation` is what the run has added so far. Every call in it has its result."""

    def __init__(
        self,
        journal: Journal,
        blueprint: Blueprint,
        digests: RollingDigest,
        effects: Effects | None,
    ) -> None:
        self.journal = journal
        self.branch = Branch(journal)
        self.blueprint = blueprint
        self.definition = blueprint.definition
        self.tools = {tool.name: tool for tool in blueprint.tools}
        self._digests = digests
        self._effects = effects
        run = journal.run
        self._history = _recent(run.messages[: run.history], self.definition.max_history_messages)
        self.conversation = [run.messages[run.history]]

    @property
    def effects(self) -> Effects:
        """Only for what the journal calls, which it does only in a live run."""
        assert self._effects
        return self._effects

    @property
    def messages(self) -> list[Message]:
        return self._history + self.conversation

    def prompt(self, name: str, /, **values: Any) -> str:
        return str(self.blueprint.prompts[name]).format(**values)

    def note(self, name: str, **values: Any) -> Message:
        """A message for one request, which stays out of the conversation."""
        return Message(role="user", text=self.prompt(name, **values))

    def notes(self, name: str) -> list[Message]:
        """The note of this name, if this run's model needs it."""
        return [self.note(name)] if name in self.blueprint.prompts else []

    def frame(self, guide: str | None = None, **fields: Any) -> Frame:
        """A request's frame. `guide` names the prompt that follows the agent's instruction."""
        system = [self.definition.instruction]
        if guide and guide in self.blueprint.prompts:
            system.append(self.prompt(guide, tools=self._tool_list()))
        if self.definition.output_type:
            system.append(self.prompt("output", schema=to_json(self.definition.output_type)))
        examples = self.blueprint.prompts.get(f"{guide}_examples", ())
        return Frame(
            model=self.blueprint.model,
            system="\n\n".join(filter(None, system)),
            examples=tuple(Message(role=role, text=text) for role, text in examples),
            temperature=self.definition.temperature,
            **fields,
        )

    async def ask(
        self, frame: Frame, *notes: Message, branch: Branch | None = None
    ) -> ModelResponded:
        """The model's reply to the conversation. Each attempt is an effect of its own."""
        messages = [*self._history, *self.conversation, *notes]
        parts = as_parts(messages, self.journal.run.messages)
        digest = self._digests.of(frame, messages)
        self.journal.store(frame)
        attempt, delay = 0, 0.0
        while True:
            at = (branch or self.branch).next()
            outcome = await self.journal.perform(
                ModelRequested(**at, frame=frame.digest, messages=parts, digest=digest),
                partial(self._call_model, at, frame, messages, attempt, branch is None),
                delay=delay,
            )
            if isinstance(outcome, ModelResponded):
                return outcome
            if outcome.retry_in is None:
                tries = f" after {attempt + 1} attempts" if attempt else ""
                raise RunFailed(f"{outcome.model} failed{tries}: {outcome.error}")
            attempt, delay = attempt + 1, outcome.retry_in

    def adopt(self, calls: Sequence[ToolCall], recovered: bool = False) -> Message:
        """An assistant message for calls that a model did not make natively."""
        at = self.branch.next()
        prefix = f"call_{self.journal.run.history}_{at['ordinal']}"
        named = [c.model_copy(update={"id": f"{prefix}_{n}"}) for n, c in enumerate(calls)]
        message = Message(role="assistant", calls=tuple(named))
        return self.journal.note(MessageAdded(**at, message=message, recovered=recovered)).message

    async def call(self, message: Message) -> list[ToolFinished]:
        """Run a message's calls at once, each on the state as it is now."""
        state = self.journal.run.state(before=self.branch.address)
        jobs = [partial(self._call_tool, call, state) for call in message.calls]
        outcomes = await self.branch.split(jobs)
        self.conversation += [message, *(outcome.message for outcome in outcomes)]
        return outcomes

    async def ask_for_answer(self, *notes: Message) -> ModelResponded:
        frame = self.frame("answer", output_schema=self.definition.output_type)
        return await self.ask(frame, *notes)

    async def best_effort(self, reason: BestEffort, cause: str) -> Answer:
        """An answer from what has been gathered, when the strategy cannot go on."""
        try:
            responded = await self.ask_for_answer(self.note("best_effort"))
        except RunFailed as failure:
            raise RunFailed(f"{cause}, and then {failure}") from None
        if not responded.reply.text.strip():
            raise RunFailed(f"{cause}, and then gave no answer")
        return await self.conclude(responded.reply.text, reason)

    async def conclude_with(self, responded: ModelResponded) -> Answer:
        truncated = responded.reply.truncated
        return await self.conclude(responded.message, "truncated" if truncated else None)

    async def conclude(self, final: Message | str, best_effort: BestEffort | None = None) -> Answer:
        """End the conversation on this answer, once it fits the agent's `output_type`."""
        message = Message(role="assistant", text=final) if isinstance(final, str) else final
        value: Json = message.text
        if self.definition.output_type:
            value = await self._validated(message)
            message = Message(role="assistant", text=as_text(value))
        self.conversation.append(message)
        return Answer(value, best_effort)

    async def _validated(self, message: Message) -> Json:
        corrections = 0
        while True:
            at = self.branch.next()
            verdict = await self.journal.decide(at, partial(self._validate, at, message.text))
            if isinstance(verdict, OutputValidated):
                return verdict.value
            if corrections == MAX_CORRECTIONS:
                raise RunFailed(f"the answer does not fit output_type: {verdict.reason}")
            corrections += 1
            responded = await self.ask_for_answer(*self.correction(message.text, verdict.reason))
            message = responded.message

    def correction(self, reply: str, reason: str) -> tuple[Message, Message]:
        """Notes that show the model its reply, and what is wrong with it."""
        shown = reply[: self.definition.max_result_chars] or "(no text)"
        return Message(role="assistant", text=shown), self.note("correction", reason=reason)

    async def _validate(self, at: At, text: str) -> Any:
        return await self.effects.validate_output(at, text)

    async def _call_model(
        self, at: At, frame: Frame, messages: list[Message], attempt: int, for_user: bool
    ) -> ModelResponded | ModelFailed:
        stream = for_user and not frame.output_schema and not self.definition.output_type
        return await self.effects.call_model(at, make_request(frame, messages), attempt, stream)

    async def _call_tool(self, call: ToolCall, state: State, branch: Branch) -> ToolFinished:
        at = branch.next()
        effect = self.tools[call.name].effect if call.name in self.tools else None
        changes_world = effect in ("write", "idempotent")

        def if_stopped(reason: Stop, begun: bool) -> ToolFinished:
            text = f"the run was {reason} {'during' if begun else 'before'} this call"
            unknown = begun and changes_world
            return ToolFinished(
                **at,
                tool=call.name,
                call_id=call.id,
                status="unknown" if unknown else "error" if begun else "refused",
                error=f"{text}; {MAY_HAVE_HAPPENED}" if unknown else text,
            )

        return await self.journal.perform(
            ToolRequested(**at, tool=call.name, arguments=call.arguments, effect=effect),
            lambda: self.effects.call_tool(at, call, state),
            if_stopped,
            sync=changes_world,
        )

    def _tool_list(self) -> str:
        return "\n".join(
            self.prompt(
                "tool", name=t.name, description=t.description, parameters=as_text(t.parameters)
            )
            for t in self.blueprint.tools
            if "tool" in self.blueprint.prompts
        )


def _recent(history: list[Message], limit: int | None) -> list[Message]:
    """The whole turns among the last `limit` messages, so that no call loses its result."""
    if limit is None:
        return history
    start = max(len(history) - limit, 0)
    while start < len(history) and history[start].role != "user":
        start += 1
    return history[start:]
