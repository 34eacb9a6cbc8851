"""A tool call as an effect: who may let it run, and what a crash or a stop makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from legate.domain.definition import Definition
from legate.domain.events import (
    PendingDecided,
    PendingKind,
    PendingOpened,
    SessionForked,
    StepEvent,
    Stop,
    ToolFinished,
    ToolRequested,
    ToolStarted,
)
from legate.domain.messages import ToolCall
from legate.domain.run import Step, may_have_run
from legate.domain.state import State
from legate.domain.values import digest
from legate.runtime.effects import Effects
from legate.runtime.journal import Journal, Stopped, at_of
from legate.runtime.shortening import shorten
from legate.tools.builtin import ask_user
from legate.tools.invoking import MAY_HAVE_HAPPENED, approval_needed, argument_fault

STOPS: dict[Stop, str] = {
    "cancelled": "the run was cancelled",
    "timeout": "the run ran out of time",
    "budget": "the run reached a budget",
    "interrupted": "the run was interrupted",
    "superseded": "the run gave way to a new message",
    "replaced": "the run gave way to another input",
}


def has_expired(pending: PendingOpened) -> bool:
    return pending.expires_at is not None and pending.expires_at <= datetime.now(UTC)


@dataclass
class ToolEffect:
    request: ToolRequested
    call: ToolCall
    state: State
    journal: Journal
    definition: Definition
    live: Effects | None

    @property
    def changes_world(self) -> bool:
        return self.request.effect in ("write", "idempotent")

    @property
    def effects(self) -> Effects:
        assert self.live
        return self.live

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        fork, run = self.journal.session.copied, self.journal.run
        if (
            isinstance(fork, SessionForked)
            and run.inherited
            and fork.result_for == self.request.address
        ):
            given = self._finish(result=fork.result, given_by="person")
            return [given] if step else [self.request, given]
        match step[-1] if step else None:
            case None:
                return [self.request, *await self._screen()]
            case PendingOpened() as pending if has_expired(pending):
                expired = PendingDecided(**at_of(pending), id=pending.id, decision="expired")
                return [expired, self._carry_out(expired)]
            case PendingOpened():
                return []
            case PendingDecided() as decided:
                return [self._carry_out(decided)]
        if len(step) == 1 and run.is_inherited(self.request.address):
            # The copy may end between a request and the refusal or the wait that came with it.
            return await self._screen(copied=True) or [self._start()]
        if outcome := self._from_source():
            return [outcome]
        if self.request.effect == "write":
            return [self._ask("unknown_outcome", "the process ended while this call was running")]
        return [self._start()]

    async def act(self) -> ToolFinished:
        return self._finish(
            **await self.effects.call_tool(at_of(self.request), self.call, self.state)
        )

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        reason = stop.reason
        match step:
            case [*_, PendingDecided(decision="resolved" | "denied") as decided]:
                return [self._carry_out(decided)]
        if not may_have_run(step[:-1] if unrun else step):
            status, error = "refused", f"{STOPS[reason]} before this call"
        elif self.changes_world:
            status, error = "unknown", f"{STOPS[reason]} during this call; {MAY_HAVE_HAPPENED}"
        else:
            status, error = "error", f"{STOPS[reason]} during this call"
        outcome = self._finish(status=status, error=error, stopped=reason, depth=stop.depth)
        return [outcome] if step else [self.request, outcome]

    async def _screen(self, copied: bool = False) -> Sequence[StepEvent]:
        """What stands between a new call and its tool."""
        name, arguments, effect = self.request.tool, self.request.arguments, self.request.effect
        safety = self.definition.safety
        if effect is None or isinstance(arguments, str):
            return []  # Nothing can run, and acting says why.
        if safety and (refusal := safety.refusal(name, effect)):
            return [self._refuse(refusal)]
        if outcome := self._from_source():
            return [outcome]
        if copied and self.changes_world:  # With other idempotency keys, none is safe to repeat.
            return [
                self._ask("unknown_outcome", "the session was copied while this call was running")
            ]
        why = None
        if self.changes_world and self.journal.session.guards_writes:
            why = "a write in a fork or an imported session needs approval"
        elif self.changes_world and safety and safety.approve_writes:
            why = "this agent's writes need approval"
        if why and not self.effects.has_tool(name):
            return [self._ask("approval", why)]
        tool = self.effects.tool(name)
        if not (why or tool.approval or tool is ask_user):
            return []
        await self.journal.commit()  # A predicate is users' code, and may bring the process down.
        if fault := argument_fault(tool, arguments, self.effects.mask):
            return [self._refuse(fault, error_class="ToolArgumentError")]
        if tool is ask_user:
            return [self._ask("question", "the agent has a question")]
        rule = partial(approval_needed, tool, arguments, self.effects.mask)
        why = why or await self.journal.unless_stopped(self.request.address, rule)
        return [self._ask("approval", why, tool.approval_timeout)] if why else []

    def _carry_out(self, decided: PendingDecided) -> StepEvent:
        match decided.decision:
            case "approved" | "retried":
                return self._start()
            case "resolved" if decided.error is None:
                return self._finish(result=decided.result, given_by="person")
            case "resolved":
                return self._finish(status="error", error=decided.error, given_by="person")
            case "expired":
                return self._refuse("no one approved this call in time")
        reason = f": {decided.reason}" if decided.reason else ""
        return self._refuse(f"a person denied this call{reason}")

    def _start(self) -> ToolStarted:
        if self.request.effect:
            self.effects.tool(self.request.tool)  # Parks if this process lacks it.
        return ToolStarted(**at_of(self.request))

    def _from_source(self) -> ToolFinished | None:
        outcome = self.effects.from_source(self.request)
        if not outcome:
            return None
        fields = outcome.model_dump(include={"status", "result", "error", "error_class", "changes"})
        return self._finish(**fields, given_by="source")

    def _ask(self, kind: PendingKind, why: str, timeout: float | None = None) -> PendingOpened:
        request = self.request
        timeout = (timeout or self.definition.approval_timeout) if kind == "approval" else None
        asked = len(self.journal.run.steps.get(request.address, ()))
        return PendingOpened(
            **at_of(request),
            id=digest([self.effects.caller.stream_id, request.run_id, request.address, asked])[:16],
            kind=kind,
            tool=request.tool,
            arguments=request.arguments,
            why=why,
            expires_at=datetime.now(UTC) + timedelta(seconds=timeout) if timeout else None,
        )

    def _refuse(self, error: str, **fields: Any) -> ToolFinished:
        return self._finish(status="refused", error=error, **fields)

    def _finish(self, **fields: Any) -> ToolFinished:
        """The call's outcome, with the shorter text that the model gets if it is long."""
        at, call = at_of(self.request), self.call
        outcome = ToolFinished(**at, tool=call.name, call_id=call.id, **fields)
        shown = shorten(outcome.text, self.definition.max_result_chars)
        return outcome.model_copy(update={"shown": shown}) if shown else outcome
