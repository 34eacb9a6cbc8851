"""One attempt to call a model, as an effect that budgets may stop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from legate.domain.contents import Frame
from legate.domain.events import ModelFailed, ModelRequested, ModelResponded, StepEvent
from legate.domain.limits import Spend
from legate.domain.messages import Message, Usage, chars_in
from legate.domain.run import Step
from legate.domain.session import make_request
from legate.domain.values import to_json
from legate.runtime.effects import Allowance
from legate.runtime.journal import Stopped, at_of

if TYPE_CHECKING:
    from legate.runtime.turn import Turn

_CHARS_A_TOKEN = 4
_NOTHING = Spend()


@dataclass
class ModelEffect:
    turn: Turn
    request: ModelRequested
    frame: Frame
    attempt: int
    streamed: bool
    changes_world = False
    _days: list[str] = field(default_factory=list)
    _reserved: Spend = _NOTHING

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        """After a crash the request is recorded again, as it is made, and paid for, again."""
        self.turn.effects.require("model")
        if self.turn.allowances:
            await self._reserve()
        return [self.request]

    async def act(self) -> ModelResponded | ModelFailed:
        request = make_request(self.frame, self.turn.journal.run, self.request.messages)
        at = at_of(self.request)
        outcome = await self.turn.effects.call_model(at, request, self.attempt, self.streamed)
        if self.turn.allowances:
            if isinstance(outcome, ModelResponded):
                outcome = await self._counted(outcome)
            await self._settle_days(Spend.of(1, outcome.usage))
            del self.turn.journal.run.under_way[self.request.address]
        return outcome

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        self.turn.journal.run.under_way.pop(self.request.address, None)
        return [stop.event(at_of(self.request))]

    async def _reserve(self) -> None:
        """Count the call against every budget that covers it, or raise Stopped."""
        journal, allowances = self.turn.journal, self.turn.allowances
        await journal.commit()
        last = journal.session.last_reply
        first = await self._expected(0)
        self._reserved = expected = await self._expected(last.usage.output_tokens if last else 0)
        for each in allowances:
            assert each.session.run
            in_run = each.session.run.spent(each.scope)
            # One long answer must not keep every later run from starting.
            excess = each.budget.excess("run", in_run, expected if in_run.steps else first)
            self._refuse(
                each, excess or each.budget.excess("session", each.session.spent, expected)
            )
        journal.run.under_way[self.request.address] = lambda: expected
        for each in allowances:
            if each.budget.is_daily:
                day, excess = await self.turn.effects.days.reserve(
                    each.agent, each.budget, expected
                )
                if excess:
                    await self._settle_days(_NOTHING)
                self._refuse(each, excess)
                self._days.append(day)

    def _refuse(self, allowance: Allowance, excess: str | None) -> None:
        if excess:
            own = allowance.agent == self.turn.definition.name
            here = allowance.session is self.turn.journal.session
            detail = excess if own else f"for {allowance.agent}, {excess}"
            raise Stopped("budget", detail, len(allowance.scope) if here else 0)

    async def _settle_days(self, used: Spend) -> None:
        for day in self._days:
            await self.turn.effects.days.correct(day, used.plus(self._reserved, -1))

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
        tokens, chars = 0, _size(self.frame, self.turn.journal.run.expand(self.request.messages))
        if last := self.turn.journal.session.last_reply:
            frame = self.turn.journal.session.content(Frame, last.request.frame)
            tokens = last.usage.input_tokens
            chars -= _size(frame, last.run.expand(last.request.messages))
        input_tokens = max(tokens + chars // _CHARS_A_TOKEN, 0) + 1
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        return await self.turn.effects.priced(usage, self.frame.model)


def _size(frame: Frame, messages: list[Message]) -> int:
    return len(to_json(frame.value)) + chars_in(messages)
