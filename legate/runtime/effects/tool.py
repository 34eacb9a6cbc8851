"""A tool call as an effect: who may let it run, and what a crash or a stop makes of it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from legate import signals
from legate.domain.messages import ToolCall
from legate.domain.session.events import (
    Path,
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
from legate.domain.session.run import Step, may_have_run
from legate.domain.values import digest
from legate.runtime.context.truncation import shorten
from legate.runtime.effects import linked_sessions
from legate.runtime.environment import LiveEnvironment
from legate.runtime.journal import At, Journal, Stopped, at_of
from legate.runtime.links import Task
from legate.runtime.turn import Turn
from legate.tools.builtin import ask_user
from legate.tools.context import access_of
from legate.tools.invoke import (
    MAY_HAVE_HAPPENED,
    Unfinished,
    approval_needed,
    argument_fault,
    run_tool,
)

_LINKED = ("delegation", "job")
_STOPPED_FOR_CONSENT = (
    "the tool had begun when it needed consent, and would start again from the top; "
    "with @tool(credentials=[…]) it asks before it begins"
)
_FAILED_IN_SHUTDOWN = "the signal that stopped the server may have cut this call short"
_MAY_REPEAT = "the store went back to an earlier point, and this call may have been made since"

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


def outcome_of(turn: Turn, at: At, call: ToolCall, **fields: Any) -> ToolFinished:
    """A call's outcome, with the shorter text that the model gets if it is long."""
    outcome = ToolFinished(**at, tool=call.name, call_id=call.id, **fields)
    shown = shorten(outcome.text, turn.definition.max_result_chars)
    return outcome.model_copy(update={"shown": shown}) if shown else outcome


def given_in_fork(journal: Journal, address: Path) -> dict[str, Any] | None:
    fork = journal.session.copied
    if isinstance(fork, SessionForked) and journal.run.inherited and fork.result_for == address:
        return {"result": fork.result, "given_by": "person"}
    return None


@dataclass
class ToolEffect:
    """One tool call, as an effect of the journal.

    `given` is an outcome that is known without running the tool. `task` is the work for a linked
    session, if the call delegates.
    """

    turn: Turn
    request: ToolRequested
    call: ToolCall
    given: dict[str, Any] | None
    task: Task | None
    _used: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.journal = self.turn.journal
        self.changes_world = self.request.effect in ("write", "idempotent")
        spec = self.turn.tools.get(self.call.name)
        self._kind = spec.kind if spec and isinstance(self.call.arguments, dict) else "plain"

    @property
    def effects(self) -> LiveEnvironment:
        return self.turn.effects

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        events = await self._admit(step)
        if self._may_repeat([*step, *events]):
            before = [event for event in events if not isinstance(event, ToolStarted)]
            return [*before, self._ask("unknown_outcome", _MAY_REPEAT)]
        return events

    def _may_repeat(self, step: Step) -> bool:
        """True if a write is about to run that may have run before the store was restored.

        A delegated task is exempt, as its own session checks each of its writes.
        """
        run = self.journal.run
        in_doubt = run.in_doubt or self.request.tool in self.journal.session.doubted_tools
        if not (in_doubt and self.changes_world) or self.task:
            return False
        runs = isinstance(step[-1], ToolRequested | ToolStarted)
        return runs and self.request.address not in run.retried

    async def _admit(self, step: Step) -> Sequence[StepEvent]:
        run = self.journal.run
        if fields := given_in_fork(self.journal, self.request.address) or self.given:
            return [self._finish(**fields)] if step else [self.request, self._finish(**fields)]
        match step[-1] if step else None:
            case None:
                if not (obstacles := await self._screen()) and self._kind in _LINKED:
                    return [self.request, self._start()]
                return [self.request, *obstacles]
            case PendingOpened() as pending if has_expired(pending):
                expired = PendingDecided(**at_of(pending), id=pending.id, decision="expired")
                return [expired, self._carry_out(expired)]
            case PendingOpened() | ToolStarted(session=str()):  # That session knows what has run.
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

    async def act(self) -> ToolFinished | PendingOpened:
        state = self.journal.run.state(self.request.address)
        context = self.effects.context(at_of(self.request), self.turn.agent_input.request, state)
        began = time.perf_counter()
        if self.task:
            fields = await linked_sessions.delegate(self.turn, self.request, self.task)
        elif self._kind == "job":
            fields = await linked_sessions.start_job(self.turn, self.request, state)
        elif self._kind == "job_status":
            fields = await linked_sessions.job_status(self.turn, self.request)
        else:
            self._used = access_of(context).used
            tools = self.effects.bound.tools
            if self.request.effect is None:  # What the model was not offered has not been screened.
                tools = {name: tools[name] for name in self.turn.tools if name in tools}
            try:
                fields = await run_tool(tools, self.call, context, self.effects.mask)
            except Unfinished as unfinished:
                return self._ask_consent(unfinished)
            failed = fields.get("status") == "error"
            if failed and self.request.effect == "write" and signals.is_stopping():
                return self._ask("unknown_outcome", f"{_FAILED_IN_SHUTDOWN}: {fields['error']}")
        return self._finish(**fields, duration_ms=round((time.perf_counter() - began) * 1000))

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        reason = stop.reason
        match step:
            case [*_, PendingDecided(decision="resolved" | "denied") as decided]:
                return [self._carry_out(decided)]
        if not may_have_run(step[:-1] if unrun else step):
            status, error = "refused", f"{STOPS[reason]} before this call"
        elif self.changes_world or self.task:
            status, error = "unknown", f"{STOPS[reason]} during this call; {MAY_HAVE_HAPPENED}"
        else:
            status, error = "error", f"{STOPS[reason]} during this call"
        if reason == "budget" and stop.detail:
            error = f"{error}: {stop.detail}"
        outcome = self._finish(status=status, error=error, stopped=reason, depth=stop.depth)
        return [outcome] if step else [self.request, outcome]

    async def _screen(self, copied: bool = False) -> Sequence[StepEvent]:
        """Check a new call against safety and approval rules. Returns no events if it may run."""
        name, arguments, effect = self.request.tool, self.request.arguments, self.request.effect
        chain = self.turn.chain
        if effect is None or isinstance(arguments, str):
            return []  # Nothing can run, and acting says why.
        if refusal := chain.refusal(self.turn.tools[name].names, effect):
            return [self._refuse(refusal)]
        if outcome := self._from_source():
            return [outcome]
        # With other idempotency keys and linked sessions, none of these is safe to repeat.
        if copied and (self.changes_world or self.task):
            return [
                self._ask("unknown_outcome", "the session was copied while this call was running")
            ]
        if self.task:
            return []
        if chain.job and not self.journal.session.copied:
            self.effects.tool(name)  # Parks if this process lacks it.
            return []
        why = None
        if self.changes_world and self.journal.session.guards_writes:
            why = "a write in a fork or an imported session needs approval"
        elif self.changes_world and any(safety.approve_writes for safety in chain.safety):
            why = "this agent's writes need approval"
        if why and not self.effects.has_tool(name):
            return [self._ask("approval", why)]
        tool = self.effects.tool(name)
        if not (why or tool.approval or tool is ask_user or self._kind != "plain"):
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
        step = self.journal.run.steps[decided.address]
        begun = next(each for each in reversed(step) if isinstance(each, PendingOpened)).begun
        match decided.decision:
            case "granted" if begun and self.request.effect == "write":
                return self._ask("unknown_outcome", _STOPPED_FOR_CONSENT)
            case "approved" | "retried" | "granted":
                return self._start()
            case "resolved" if decided.error is None:
                return self._finish(result=decided.result, given_by="person")
            case "resolved":
                return self._finish(status="error", error=decided.error, given_by="person")
            case "expired":
                return self._refuse("no one approved this call in time")
        reason = f": {decided.reason}" if decided.reason else ""
        if begun:
            error = f"a person denied the consent that this call came to need{reason}"
            return self._finish(status="unknown", error=f"{error}; {MAY_HAVE_HAPPENED}")
        return self._refuse(f"a person denied this call{reason}")

    def _start(self) -> ToolStarted:
        if self.request.effect and not self.task:
            self.effects.tool(self.request.tool)  # Parks if this process lacks it.
        linked = self._kind in _LINKED
        session = linked_sessions.session_id(self.turn, self.request) if linked else None
        return ToolStarted(**at_of(self.request), session=session)

    def _from_source(self) -> ToolFinished | None:
        outcome = self.effects.from_source(self.request)
        if not outcome:
            return None
        fields = outcome.model_dump(include={"status", "result", "error", "error_class", "changes"})
        return self._finish(**fields, given_by="source")

    def _ask(self, kind: PendingKind, why: str, timeout: float | None = None) -> PendingOpened:
        request = self.request
        timeout = (timeout or self.turn.definition.approval_timeout) if kind == "approval" else None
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

    def _ask_consent(self, unfinished: Unfinished) -> PendingOpened:
        name, url = unfinished.consent.credential, unfinished.consent.url
        asked = self._ask("consent", f"the credential {name!r} needs the user's consent")
        return asked.model_copy(update={"credential": name, "url": url, "begun": unfinished.begun})

    def _refuse(self, error: str, **fields: Any) -> ToolFinished:
        return self._finish(status="refused", error=error, **fields)

    def _finish(self, **fields: Any) -> ToolFinished:
        linked = self.journal.run.under_way.pop(self.request.address, None)
        spent = linked() if linked else None
        fields |= {"spent": spent, "credentials": tuple(dict.fromkeys(self._used))}
        return outcome_of(self.turn, at_of(self.request), self.call, **fields)
