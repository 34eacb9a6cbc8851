"""Calling a model. Each attempt is an effect, which a budget may stop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from legate.domain.limits import Spend
from legate.domain.messages import Message, Usage, chars_in
from legate.domain.session.aggregate import make_request
from legate.domain.session.contents import Frame
from legate.domain.session.events import ModelFailed, ModelRequested, ModelResponded, StepEvent
from legate.domain.session.run import Step
from legate.domain.values import to_json
from legate.runtime.context.encoding import Shown
from legate.runtime.effects import callbacks
from legate.runtime.environment import ScopedBudget
from legate.runtime.journal import Branch, RunFailed, Stopped, at_of
from legate.runtime.turn import Turn

_CHARS_A_TOKEN = 4
_NOTHING = Spend()


async def send_request(
    turn: Turn,
    branch: Branch,
    frame: Callable[[], Frame],
    shown: Shown,
    streamed: bool = False,
) -> ModelResponded:
    """Call the model between its callbacks, with retries. Raises RunFailed if it fails."""
    if not turn.hooks:
        return await _with_retries(turn, branch, frame, shown, streamed)
    turn.asked = frame()
    edit = await callbacks.before_model(turn, branch, turn.asked, shown.whole(turn.journal.run))
    if edit.responded:
        return edit.responded
    # Text that a callback may yet hold back must not reach the caller first.
    streamed = streamed and not turn.hooks.keys() & ("after_model", "after_agent")
    responded = await _with_retries(
        turn, branch, lambda: edit.applied(frame()), Shown(range(0), edit.messages), streamed
    )
    return await callbacks.after_model(turn, branch, responded)


async def _with_retries(
    turn: Turn, branch: Branch, framed: Callable[[], Frame], shown: Shown, streamed: bool
) -> ModelResponded:
    """Call the model until it replies. Each attempt is an effect of its own."""
    parts = shown.parts(turn.journal.run)
    attempt, delay = 0, 0.0
    while True:
        turn.asked = frame = framed()
        turn.journal.store(frame)
        request = ModelRequested(
            **branch.next(),
            frame=frame.digest,
            messages=parts,
            digest=turn.run_context.digests.of(frame, shown, turn.journal.run),
        )
        effect = ModelEffect(turn, request, frame, attempt, streamed and not frame.output_schema)
        outcome = await turn.journal.perform(effect, delay)
        if isinstance(outcome, ModelResponded):
            return outcome
        if outcome.retry_in is None:
            tries = f" after {attempt + 1} attempts" if attempt else ""
            raise RunFailed(f"{outcome.model} failed{tries}: {outcome.error}")
        attempt, delay = attempt + 1, outcome.retry_in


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
        """Reserve budget and record the request. After a crash it is sent, and paid for, again."""
        self.turn.effects.require("model")
        if self.turn.budgets:
            await self._reserve()
        return [self.request]

    async def act(self) -> ModelResponded | ModelFailed:
        request = make_request(self.frame, self.turn.journal.run, self.request.messages)
        at = at_of(self.request)
        outcome = await self.turn.effects.call_model(at, request, self.attempt, self.streamed)
        if self.turn.budgets:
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
        journal, budgets = self.turn.journal, self.turn.budgets
        await journal.commit()
        last = journal.session.last_reply
        first = await self._expected(0)
        self._reserved = expected = await self._expected(last.usage.output_tokens if last else 0)
        for each in budgets:
            assert each.session.run
            in_run = each.session.run.spent(each.scope)
            # One long answer must not keep every later run from starting.
            wanted = expected if in_run.steps else first
            if each.explain and (measure := each.budget.exceeded("run", in_run.plus(wanted))):
                raise Stopped("budget", each.explain(measure))
            excess = each.budget.excess("run", in_run, wanted)
            self._refuse(
                each, excess or each.budget.excess("session", each.session.spent, expected)
            )
        journal.run.under_way[self.request.address] = lambda: expected
        for each in budgets:
            if each.budget.is_daily:
                day, excess = await self.turn.effects.days.reserve(
                    each.agent, each.budget, expected
                )
                if excess:
                    await self._settle_days(_NOTHING)
                self._refuse(each, excess)
                self._days.append(day)

    def _refuse(self, scoped: ScopedBudget, excess: str | None) -> None:
        if excess:
            own = scoped.agent == self.turn.definition.name
            here = scoped.session is self.turn.journal.session
            detail = excess if own else f"for {scoped.agent}, {excess}"
            raise Stopped("budget", detail, len(scoped.scope) if here else 0)

    async def _settle_days(self, used: Spend) -> None:
        for day in self._days:
            await self.turn.effects.days.correct(day, used.plus(self._reserved, -1))

    async def _expected(self, output_tokens: int) -> Spend:
        return Spend.of(1, await self._estimate(output_tokens))

    async def _counted(self, outcome: ModelResponded) -> ModelResponded:
        """Estimate the usage of a reply that reports none, so that budgets still count it."""
        if outcome.usage.total_tokens or outcome.usage.cost is not None:
            return outcome
        usage = await self._estimate(chars_in([outcome.message]) // _CHARS_A_TOKEN + 1)
        reply = outcome.reply.model_copy(update={"usage": usage})
        return outcome.model_copy(update={"reply": reply, "estimated": True})

    async def _estimate(self, output_tokens: int) -> Usage:
        """Estimate this call's usage from the previous call's and their difference in size."""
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
