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
    Stop,
)
from legate.domain.limits import Budget, Spend
from legate.domain.messages import Message, Usage
from legate.domain.run import Step
from legate.domain.session import make_request
from legate.domain.values import to_json
from legate.runtime.effects import Effects
from legate.runtime.journal import Journal, at_of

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
        if self._reserved:
            day, expected = self._reserved
            await self.effects.days.correct(day, Spend.of(1, outcome.usage).plus(expected, -1))
        return outcome

    def stopped(self, step: Step, reason: Stop, unrun: bool) -> Sequence[StepEvent]:
        return [RunStopped(**at_of(self.request), reason=reason)]

    async def _excess(self, budget: Budget) -> str | None:
        run = self.journal.run
        await self.journal.commit()
        expected = Spend.of(1, await self.effects.priced(self._estimate(), self.frame.model))
        excess = budget.excess("run", Spend.of(run.model_calls, run.usage), expected)
        excess = excess or budget.excess("session", self.journal.session.spent, expected)
        if excess or not budget.is_daily:
            return excess
        day, excess = await self.effects.days.reserve(self.definition.name, budget, expected)
        self._reserved = None if excess else (day, expected)
        return excess

    def _estimate(self) -> Usage:
        """The latest reply's own counts and what has been said since, or else the text's length."""
        last = self.journal.session.last_usage
        if last.total_tokens:
            replied = (n for n, m in enumerate(reversed(self.messages)) if m.role == "assistant")
            unseen = self.messages[len(self.messages) - next(replied, len(self.messages)) :]
            chars = sum(len(message.text) for message in unseen)
        else:
            chars = len(to_json(self.frame.value)) + sum(len(m.text) for m in self.messages)
        return Usage(
            input_tokens=last.total_tokens + chars // _CHARS_A_TOKEN + 1,
            output_tokens=last.output_tokens,
        )
