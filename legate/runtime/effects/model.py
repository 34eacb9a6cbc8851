"""Calling a model. Each attempt is an effect, which a budget may stop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from legate.domain.limits import Spend
from legate.domain.messages import Message, Usage, chars_in
from legate.domain.session.aggregate import make_request
from legate.domain.session.contents import Frame
from legate.domain.session.events import ModelFailed, ModelRequested, ModelResponded, StepEvent
from legate.domain.session.run import Step
from legate.domain.values import to_json
from legate.runtime.budgets import Estimate, Reservation
from legate.runtime.context.encoding import Shown
from legate.runtime.context.frames import prompt
from legate.runtime.effects import callbacks
from legate.runtime.environment import CHARS_A_TOKEN, LiveEnvironment
from legate.runtime.journal import Branch, RunFailed, Stopped, at_of
from legate.runtime.turn import Turn

_LONG_REPLY_TOKENS = 16_000


class CallFailed(RunFailed):
    """A model's last attempt has failed. The request may have been too long, or blocked."""

    def __init__(self, message: str, overflow: bool, blocked: bool = False) -> None:
        super().__init__(message)
        self.overflow = overflow
        self.blocked = blocked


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
        effect = ModelEffect(turn, branch, request, frame, attempt, streamed)
        try:
            outcome = await turn.journal.perform(effect, delay)
        finally:
            if effect.reservation:
                await effect.reservation.release()
        if isinstance(outcome, ModelResponded):
            return outcome
        if outcome.retry_in is None:
            tries = f" after {attempt + 1} attempts" if attempt else ""
            message = f"{outcome.model} failed{tries}: {outcome.error}"
            raise CallFailed(message, outcome.overflow, outcome.blocked)
        attempt, delay = attempt + 1, outcome.retry_in
        if outcome.empty:
            shown = _nudged(turn, branch, shown)
            parts = shown.parts(turn.journal.run)


def _nudged(turn: Turn, branch: Branch, shown: Shown) -> Shown:
    """Ask for a reply to tools' results. A model that took them for the end would do so again."""
    text = prompt(turn.blueprint(branch), "nudge")
    if not (text and shown.others and shown.others[-1].role == "tool"):
        return shown
    return Shown(shown.past, [*shown.others, Message(role="user", text=text)])


@dataclass
class ModelEffect:
    turn: Turn
    branch: Branch
    request: ModelRequested
    frame: Frame
    attempt: int
    streamed: bool
    changes_world = False
    reservation: Reservation | None = None
    cut_short: ModelFailed | None = None
    """The record of an attempt that a stop ended, which its provider bills all the same."""

    @cached_property
    def effects(self) -> LiveEnvironment:
        return self.turn.model_effects(self.branch)

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        """Reserve budget and record the request. After a crash it is sent, and paid for, again."""
        self.effects.require("model")
        if self.turn.budgets:
            await self.turn.journal.commit()
            self.reservation = Reservation(self.turn, self.request.address)
            await self.reservation.acquire(self._estimate_call)
        return [self.request]

    async def act(self) -> ModelResponded | ModelFailed:
        request = make_request(self.frame, self.turn.journal.run, self.request.messages)
        if window := self.effects.bound.blueprint.definition.context_window:
            request = replace(request, window=window)
        at, reservation = at_of(self.request), self.reservation
        if reservation:
            reservation.used = reservation.expected  # This stands if the call is cut short.
        began = time.perf_counter()
        try:
            outcome = await self.effects.call_model(
                at, request, self.attempt, self.streamed, self._expected
            )
        except asyncio.CancelledError:
            self.cut_short = ModelFailed(
                **at,
                model=request.model,
                error="the call was stopped",
                duration_ms=round((time.perf_counter() - began) * 1000),
                usage=await self._expected(),
                estimated=True,
            )
            raise
        if reservation:
            if isinstance(outcome, ModelResponded):
                outcome = await self._counted(outcome)
            reservation.used = Spend.of(1, outcome.usage)
        return outcome

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        ended = stop.event(at_of(self.request))
        return [self.cut_short, ended] if self.cut_short else [ended]

    async def _expected(self) -> Usage:
        last = self.turn.journal.session.last_reply
        return await self._estimate(last.usage.output_tokens if last else 0)

    async def _estimate_call(self) -> Estimate:
        longest = self.frame.settings.max_output_tokens or _LONG_REPLY_TOKENS
        return Estimate(
            expected=Spend.of(1, await self._expected()),
            first=Spend.of(1, await self._estimate(0)),
            # It counts the input again, as some text has far more tokens than its length suggests.
            margin=Spend.of(0, await self._estimate(longest)),
        )

    async def _counted(self, outcome: ModelResponded) -> ModelResponded:
        """Estimate the usage of a reply that reports none, so that budgets still count it."""
        if outcome.usage.total_tokens or outcome.usage.cost is not None:
            return outcome
        usage = await self._estimate(chars_in([outcome.message]) // CHARS_A_TOKEN + 1)
        reply = outcome.reply.model_copy(update={"usage": usage})
        return outcome.model_copy(update={"reply": reply, "estimated": True})

    async def _estimate(self, output_tokens: int) -> Usage:
        """Estimate this call's usage from the previous call's and their difference in size."""
        tokens, chars = 0, _size(self.frame, self.turn.journal.run.expand(self.request.messages))
        if last := self.turn.journal.session.last_reply:
            frame = self.turn.journal.session.content(Frame, last.request.frame)
            tokens = last.usage.input_tokens
            chars -= _size(frame, last.run.expand(last.request.messages))
        input_tokens = max(tokens + chars // CHARS_A_TOKEN, 0) + 1
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        return await self.effects.priced(usage, self.frame.model)


def _size(frame: Frame, messages: list[Message]) -> int:
    return len(to_json(frame.value)) + chars_in(messages)
