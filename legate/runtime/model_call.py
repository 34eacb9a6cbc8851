"""One attempt to call a model, as an effect that budgets may stop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from legate.domain.definition import Definition
from legate.domain.events import (
    Frame,
    ModelFailed,
    ModelRequested,
    ModelResponded,
    RunStopped,
    StepEvent,
)
from legate.domain.limits import Budget, Spend
from legate.domain.messages import Message, Usage, chars_in
from legate.domain.run import Step
from legate.domain.session import make_request
from legate.domain.values import to_json
from legate.runtime.effects import Effects
from legate.runtime.journal import Journal, Stopped, at_of

_CHARS_A_TOKEN = 4


@dataclass
class ModelEffect:
    request: ModelRequested
    frame: Frame
    messages: list[Message]
    attempt: int
    streamed: bool
    journal: Journal
    definition: Definition
    live: Effects | None
    changes_world = False
    _reserved: tuple[str, Spend] | None = None

    @cached_property
    def effects(self) -> Effects:
        assert self.live
        return self.live

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        """After a crash the request is recorded again, as it is made, and paid for, again."""
        self.effects.require("model")
        budget = self.definition.budget
        if budget and (excess := await self._excess(budget)):
            return [RunStopped(**at_of(self.request), reason="budget", detail=excess)]
        return [self.request]

    async def act(self) -> ModelResponded | ModelFailed:
        request = make_request(self.frame, self.messages)
        at = at_of(self.request)
        outcome = await self.effects.call_model(at, request, self.attempt, self.streamed)
        if self.definition.budget and isinstance(outcome, ModelResponded):
            outcome = await self._counted(outcome)
        if self._reserved:
            day, expected = self._reserved
            await self.effects.days.correct(day, Spend.of(1, outcome.usage).plus(expected, -1))
        return outcome

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        return [stop.event(at_of(self.request))]

    async def _excess(self, budget: Budget) -> str | None:
        run = self.journal.run
        await self.journal.commit()
        last = self.journal.session.last_reply
        expected = await self._expected(last.usage.output_tokens if last else 0)
        # One long answer must not keep every later run from starting.
        in_run = expected if run.model_calls else await self._expected(0)
        excess = budget.excess("run", Spend.of(run.model_calls, run.usage), in_run)
        excess = excess or budget.excess("session", self.journal.session.spent, expected)
        if excess or not budget.is_daily:
            return excess
        day, excess = await self.effects.days.reserve(self.definition.name, budget, expected)
        self._reserved = None if excess else (day, expected)
        return excess

    async def _expected(self, output_tokens: int) -> Spend:
        return Spend.of(1, await self._estimate(output_tokens))

    async def _counted(self, outcome: ModelResponded) -> ModelResponded:
        """A model that reports no usage would pass any budget."""
        if outcome.usage.total_tokens or outcome.usage.cost is not None:
            return outcome
        usage = await self._estimate(chars_in([outcome.message]) // _CHARS_A_TOKEN + 1)
        reply = outcome.reply.model_copy(update={"usage": usage})
        return outcome.model_copy(update={"reply": reply, "estimated": True})

    async def _estimate(self, output_tokens: int) -> Usage:
        """The latest call's own count, corrected by how much longer or shorter this request is."""
        tokens, chars = 0, _size(self.frame, self.messages)
        if last := self.journal.session.last_reply:
            frame = self.journal.session.content(Frame, last.request.frame)
            tokens = last.usage.input_tokens
            chars -= _size(frame, last.run.expand(last.request.messages))
        input_tokens = max(tokens + chars // _CHARS_A_TOKEN, 0) + 1
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        return await self.effects.priced(usage, self.frame.model)


def _size(frame: Frame, messages: list[Message]) -> int:
    return len(to_json(frame.value)) + chars_in(messages)
