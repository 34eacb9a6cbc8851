"""A replay's journal that also asks whether today's agent would let each outcome stand."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import cast

from legate.domain.agent.definition import Hook
from legate.domain.errors import ConflictError
from legate.domain.session.aggregate import Session
from legate.domain.session.events import (
    CallbackFinished,
    PendingOpened,
    ReplyRejected,
    RunEvent,
    StepEvent,
    ToolFinished,
    ToolJoined,
)
from legate.domain.session.run import Step
from legate.domain.values import Json, to_json
from legate.runtime.effects.model import ModelEffect
from legate.runtime.effects.tool import ToolEffect
from legate.runtime.effects.tool_rules import BY_PROFILE
from legate.runtime.journal import At, Branch, E, Effect, Journal
from legate.runtime.replay.limits import Limits, Overruled
from legate.tools.invoke import argument_fault

_DECISION = ("value", "reply", "system", "messages", "error")

_lacking: ContextVar[set[str] | None] = ContextVar("legate.replay_lacks", default=None)


def refuse_in_replay(what: str) -> None:
    """Raise if the caller is a rule or a callback that a replay runs, as that has no `what`."""
    if (lacking := _lacking.get()) is not None:
        lacking.add(what)
        raise ConflictError(f"a replay cannot use {what}")


class TodaysJournal(Journal):
    """With `rules`, it runs approval rules and callbacks, and the run needs an environment.

    One that needs more than a replay has keeps its recorded outcome, and is added to `unchecked`.
    """

    def __init__(self, session: Session, limits: Limits, rules: bool, unchecked: set[str]) -> None:
        super().__init__(session, writer=None)
        self._limits = limits
        self._rules = rules
        self._unchecked = unchecked

    async def perform(self, effect: Effect[E], delay: float = 0, must_finish: bool = False) -> E:
        step = self._recorded(effect.request.address, effect.request)
        if step and isinstance(effect, ModelEffect | ToolEffect):
            self._limits.check_budgets(step)
        if not isinstance(effect, ToolEffect):
            return await super().perform(effect, delay, must_finish)
        request, turn = effect.request, effect.turn
        if step and request.effect and isinstance(request.arguments, dict):
            # A profile refuses a delegation before its effect is made.
            refusal = turn.chain.refusal((request.tool,), "read")
            if not effect.given or (refusal and effect.given.get("error") == refusal):
                self._limits.check_safety(request, turn.tools[request.tool].names, step)
            if not effect.given:
                await self._check_approval(effect, request.arguments, step)
        outcome = await super().perform(effect, delay, must_finish)
        if isinstance(outcome, ToolFinished) and turn.definition.type == "llm":
            limit, screened = turn.definition.max_result_chars, "after_tool" in turn.hooks
            outcome = self._limits.check_result(outcome, limit, screened)
        return cast(E, outcome)

    async def decide(self, at: At, act: Callable[[], Awaitable[E]], *kinds: type[StepEvent]) -> E:
        outcome = await super().decide(at, act, *kinds)
        if isinstance(outcome, ReplyRejected):
            self._limits.check_plan(outcome)
        return outcome

    async def callback(
        self,
        branch: Branch,
        hook: Hook,
        owner: str,
        call: Callable[[At], Awaitable[CallbackFinished]],
    ) -> CallbackFinished | None:
        if not self._rules:
            return await super().callback(branch, hook, owner, call)
        at = At(run_id=self.run.id, path=branch.path, ordinal=int(branch.address[-1]))
        was = self._limits.recorded(branch.address).members.get(owner)
        if was and hook not in was.callbacks:  # A new one that lets all pass changes no step.
            passed = CallbackFinished(**at, hook=hook, agent=owner)
            await self._check_callback(passed, call(at), self._nearest(branch))
            return None
        recorded = await super().callback(branch, hook, owner, call)
        if recorded and recorded.hook == hook:
            await self._check_callback(recorded, call(at), recorded)
        return recorded

    def _nearest(self, branch: Branch) -> RunEvent:
        """The recorded event at which a step that is new would come."""
        later = (step[0] for at, step in sorted(self.run.steps.items()) if at >= branch.address)
        return next(later, self.run.finished or self.run.started)

    async def _check_callback(
        self, recorded: CallbackFinished, calling: Awaitable[CallbackFinished], at: RunEvent
    ) -> None:
        name = f"{recorded.hook}_callback"
        with self._running(f"{name} of {recorded.agent}") as lacking:
            now = await calling
        before, after = self._decision(recorded), self._decision(now)
        if before != after and not lacking:
            then, today = _verb(recorded), _verb(now)
            how = f"{today} in another way" if then == today else f"now {today}"
            shown = (json.dumps(each, indent=1, ensure_ascii=False) for each in (before, after))
            raise Overruled(at, f"{name}: it {how}", name, *shown)

    def _decision(self, outcome: CallbackFinished) -> dict[str, Json]:
        """What a callback did to the run. What it noted in the state is not compared."""
        fields = outcome.model_dump(mode="json", include={*_DECISION}, exclude_defaults=True)
        if outcome.messages:
            messages = self.run.expand(outcome.messages)
            fields["messages"] = [
                m.model_dump(mode="json", exclude_defaults=True) for m in messages
            ]
        return fields

    async def _check_approval(
        self, effect: ToolEffect, arguments: dict[str, Json], step: Step
    ) -> None:
        request, name = effect.request, effect.request.tool
        if effect.task or effect.turn.chain.job or not _was_screened(step):
            return
        opened = step[1] if step[1:] and isinstance(step[1], PendingOpened) else None
        if opened and opened.kind == "unknown_outcome" and self.run.is_inherited(request.address):
            return  # A fork asks about a call that it was made in the middle of, and no rule.
        why = opened.why if opened and opened.kind == "approval" else None
        then, now = (
            effect.changes_world and any(each.approve_writes for each in profiles.safety)
            for profiles in self._limits.profiles(request.address)
        )
        by_rule = why and why.startswith((f"{name} needs", f"the approval rule of {name}"))
        if why and not (by_rule or (then and why.startswith(BY_PROFILE))):
            return  # It waited for a reason that still holds, such as being a repeat.
        if now:
            wanted: str | None = BY_PROFILE
        elif self._rules:
            with self._running(f"the approval rule of {name}") as lacking:
                wanted = await _ask_rule(effect, arguments)
            wanted = why if lacking else wanted
        else:
            wanted = why if by_rule else None
        if bool(wanted) != bool(why):
            cause = f"approval: {name} {'now needs' if wanted else 'no longer needs'} it"
            call = f"{name} {to_json(arguments)}"
            raise Overruled(step[0], cause, call, why or "runs at once", wanted or "runs at once")

    @contextmanager
    def _running(self, code: str) -> Iterator[set[str]]:
        """Run users' code. The set gains what it needed and a replay lacks, if anything."""
        lacking: set[str] = set()
        token = _lacking.set(lacking)
        try:
            yield lacking
        finally:
            _lacking.reset(token)
        if lacking:
            self._unchecked.add(f"{code} uses {' and '.join(sorted(lacking))}")


async def _ask_rule(effect: ToolEffect, arguments: dict[str, Json]) -> str | None:
    """Why today's rule would have a call wait. An MCP tool's is in its server's entry."""
    name, effects = effect.request.tool, effect.effects
    spec = effect.turn.tools[name]
    if spec.server:
        servers = (each for each in effect.turn.definition.mcp_servers if each.name == spec.server)
        needed = any(each.needs_approval(spec.original or name) for each in servers)
        return f"{name} needs approval" if needed else None
    if f"tool {name}" in effects.bound.missing:
        with suppress(ConflictError):
            refuse_in_replay("code that only another program has")
    if not effects.has_tool(name) or argument_fault(effects.tool(name), arguments, effects.mask):
        return None
    return await (await effect.approval_rule())()


def _was_screened(step: Step) -> bool:
    """False for a call that ended, or joined an earlier one, before any rule was asked."""
    match step[1:]:
        case [ToolJoined(), *_] | [ToolFinished(status="refused") | ToolFinished(given_by=str())]:
            return False
        case [PendingOpened(kind="question"), *_]:
            return False
    return True


def _verb(outcome: CallbackFinished) -> str:
    if outcome.error is not None:
        return "fails"
    gives = outcome.value is not None
    if outcome.hook.startswith("before") and (
        outcome.reply or (gives and outcome.hook != "before_model")
    ):
        return "blocks"
    return "rewrites" if gives or outcome.reply or outcome.system is not None else "passes"
