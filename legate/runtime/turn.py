"""What a strategy works with: the conversation, and effects by way of the journal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from legate.domain.events import (
    BestEffort,
    Blueprint,
    Frame,
    MessageAdded,
    ModelRequested,
    ModelResponded,
    OutputValidated,
    ReplyRejected,
    ToolFinished,
    ToolRequested,
)
from legate.domain.messages import Message, ToolCall
from legate.domain.state import State
from legate.domain.values import Json, as_text
from legate.runtime.effects import Effects
from legate.runtime.frames import Purpose, frame_for, prompt
from legate.runtime.journal import At, Branch, Journal, Stopped
from legate.runtime.model_call import ModelEffect
from legate.runtime.requests import RollingDigest, as_parts
from legate.runtime.tool_call import ToolEffect

MAX_CORRECTIONS = 2


class RunFailed(Exception):
    """The run ends with this error."""


@dataclass(frozen=True)
class Answer:
    value: Json
    best_effort: BestEffort | None = None


class Turn:
    """`conversation` is what the run has added so far. Every call in it has its result.

    `instead` is a blueprint to use in place of the recorded ones.
    """

    def __init__(
        self,
        journal: Journal,
        digests: RollingDigest,
        effects: Effects | None,
        instead: Blueprint | None,
    ) -> None:
        self.journal = journal
        self.branch = Branch(journal)
        self._digests = digests
        self._effects = effects
        self._instead = instead
        self.definition = self.blueprint().definition
        self.tools = {tool.name: tool for tool in self.blueprint().tools}
        self.asked: Frame | None = None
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

    def blueprint(self, branch: Branch | None = None) -> Blueprint:
        """The blueprint behind the next effect. A fork can change the model in mid-run."""
        cited = self.journal.run.blueprint_at((branch or self.branch).address)
        return self._instead or self.journal.session.content(Blueprint, cited)

    def notes(self, name: str, **values: str) -> list[Message]:
        """A message for one request, if the model needs it. It stays out of the conversation."""
        text = prompt(self.blueprint(), name, **values)
        return [Message(role="user", text=text)] if text else []

    def correction(self, reply: str, reason: str) -> list[Message]:
        """Notes that show the model its reply, and what is wrong with it."""
        shown = reply[: self.definition.max_result_chars] or "(no text)"
        return [Message(role="assistant", text=shown), *self.notes("correction", reason=reason)]

    async def ask(
        self, purpose: Purpose | Frame, *notes: Message, branch: Branch | None = None
    ) -> ModelResponded:
        """The model's reply to the conversation. Each attempt is an effect of its own."""
        messages = [*self._history, *self.conversation, *notes]
        parts = as_parts(messages, self.journal.run.messages)
        attempt, delay = 0, 0.0
        while True:
            frame = purpose if isinstance(purpose, Frame) else frame_for(self.blueprint(), purpose)
            self.asked = frame
            self.journal.store(frame)
            request = ModelRequested(
                **(branch or self.branch).next(),
                frame=frame.digest,
                messages=parts,
                digest=self._digests.of(frame, messages),
            )
            streamed = not (branch or frame.output_schema or self.definition.output_type)
            effect = ModelEffect(
                request,
                frame,
                messages,
                attempt,
                streamed,
                self.journal,
                self.definition,
                self._effects,
            )
            outcome = await self.journal.perform(effect, delay)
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
        for outcome in sorted(outcomes, key=lambda outcome: outcome.depth):
            if outcome.stopped:
                raise Stopped(outcome.stopped, depth=outcome.depth)
        return outcomes

    async def best_effort(self, reason: BestEffort, cause: str) -> Answer:
        """An answer from what has been gathered, when the strategy cannot go on."""
        try:
            responded = await self.ask("answer", *self.notes("best_effort"))
        except RunFailed as failure:
            raise RunFailed(f"{cause}, and then {failure}") from None
        if not responded.reply.text.strip():
            raise RunFailed(f"{cause}, and then gave no answer")
        return await self.conclude(responded.reply.text, reason)

    async def conclude(self, final: Message | str, best_effort: BestEffort | None = None) -> Answer:
        """End the conversation on this answer, once it fits the agent's `output_type`."""
        message = Message(role="assistant", text=final) if isinstance(final, str) else final
        value: Json = message.text
        if self.definition.output_type:
            value = await self._validated(message.text)
            message = Message(role="assistant", text=as_text(value))
        self.conversation.append(message)
        return Answer(value, best_effort)

    async def _validated(self, text: str) -> Json:
        corrections = 0
        while True:
            at = self.branch.next()
            verdict = await self.journal.decide(at, partial(self._validate, at, text))
            if isinstance(verdict, OutputValidated):
                return verdict.value
            if corrections == MAX_CORRECTIONS:
                raise RunFailed(f"the answer does not fit output_type: {verdict.reason}")
            corrections += 1
            text = (await self.ask("answer", *self.correction(text, verdict.reason))).reply.text

    async def _validate(self, at: At, text: str) -> OutputValidated | ReplyRejected:
        return await self.effects.validate_output(at, text)

    async def _call_tool(self, call: ToolCall, state: State, branch: Branch) -> ToolFinished:
        request = ToolRequested(
            **branch.next(),
            tool=call.name,
            arguments=call.arguments,
            effect=self.tools[call.name].effect if call.name in self.tools else None,
        )
        effect = ToolEffect(request, call, state, self.journal, self.definition, self._effects)
        return await self.journal.perform(effect)


def _recent(history: list[Message], limit: int | None) -> list[Message]:
    """The whole turns among the last `limit` messages, so that no call loses its result."""
    if limit is None:
        return history
    start = max(len(history) - limit, 0)
    while start < len(history) and history[start].role != "user":
        start += 1
    return history[start:]
