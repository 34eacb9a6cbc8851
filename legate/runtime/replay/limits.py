"""Where today's profiles, budgets and `max_result_chars` would end a recorded step otherwise.

Only a limit that has changed is judged, so an unchanged agent replays whatever stopped it then.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from legate.domain.limits import Budget, InheritedLimits, Safety, Scope, Spend
from legate.domain.messages import Usage, chars_in
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint, Frame
from legate.domain.session.events import (
    ModelRequested,
    ModelResponded,
    Path,
    ReplyRejected,
    RunEvent,
    RunStopped,
    ToolFinished,
    ToolRequested,
)
from legate.domain.session.run import Run, Step, is_within
from legate.domain.values import to_json
from legate.runtime.context.truncation import shorten
from legate.runtime.environment import CHARS_A_TOKEN
from legate.runtime.journal import Diverged


class Overruled(Diverged):
    """The same step comes now, but today's agent would decide it otherwise."""

    def __init__(self, recorded: RunEvent, cause: str, what: str, then: str, now: str) -> None:
        super().__init__(recorded, None, (what, then, now))
        self.cause = cause


class Limits:
    """Checks the steps of a session's latest run against `today`.

    `earlier` is what the session's earlier runs have spent.
    """

    def __init__(self, session: Session, run: Run, today: Blueprint, earlier: Spend) -> None:
        self._session = session
        self._run = run
        self._today = today
        self._earlier = earlier
        self._spent: dict[Path, Spend] = {}

    def recorded(self, address: Path) -> Blueprint:
        return self._session.content(Blueprint, self._run.blueprint_at(address))

    def profiles(self, address: Path) -> tuple[InheritedLimits, InheritedLimits]:
        """The safety profiles that covered an address, and those that would today."""

        above = self._run.started.above
        agents = [*above.agents, *(name for name, _ in self._agents(address))]

        def of(team: Blueprint) -> list[Safety]:
            members = filter(None, map(team.members.get, agents))
            return [each.definition.safety for each in members if each.definition.safety]

        then, now = of(self.recorded(address)), of(self._today)
        others = [each for each in above.safety if each not in then]  # As a fork gives its tasks.
        return InheritedLimits(safety=(*others, *then)), InheritedLimits(safety=(*others, *now))

    def check_safety(self, request: ToolRequested, names: tuple[str, ...], step: Step) -> None:
        assert request.effect
        then, now = (each.refusal(names, request.effect) for each in self.profiles(request.address))
        error = step[-1].error if isinstance(step[-1], ToolFinished) else None
        call = f"{request.tool} {to_json(request.arguments)}"
        if now and now not in (then, error):
            cause = f"safety: {request.tool} is now refused"
            raise Overruled(step[0], cause, call, then or "allowed", now)
        if then and not now and error == then:
            cause = f"safety: {request.tool} is no longer refused"
            raise Overruled(step[0], cause, call, then, "allowed")

    def check_plan(self, rejected: ReplyRejected) -> None:
        """A plan is rejected whole if a profile refuses one of its steps."""
        then, now = self.profiles(rejected.address)
        agent = self._today.members.get(rejected.child or "", self._today)
        for tool in agent.tools if then != now else ():
            refusal = then.refusal(tool.names, tool.effect)
            is_cause = refusal and rejected.reason.endswith(refusal)
            if is_cause and not now.refusal(tool.names, tool.effect):
                cause = f"safety: {tool.name} is no longer refused"
                raise Overruled(rejected, cause, "plan", rejected.reason, "allowed")

    def check_result(self, outcome: ToolFinished, limit: int, screened: bool) -> ToolFinished:
        """Returns the outcome as it is cut today. A callback may replace one that is `screened`."""
        then = self.recorded(outcome.address)
        if then.members.get(outcome.child or "", then).definition.max_result_chars == limit:
            return outcome
        if (shown := shorten(outcome.text, limit)) == outcome.shown:
            return outcome
        if screened:
            fields = {name: getattr(outcome, name) for name in ToolFinished.model_fields}
            return ToolFinished(**fields | {"shown": shown})
        cause = f"max_result_chars: the model would see another part of {outcome.tool}'s result"
        raise Overruled(
            outcome, cause, "result", outcome.shown or outcome.text, shown or outcome.text
        )

    def check_budgets(self, step: Step) -> None:
        """Raise if a budget would now stop this model call, or not as it stopped this step."""
        first, last = step[0], step[-1]
        stop = last.detail if isinstance(last, RunStopped) and last.reason == "budget" else ""
        if isinstance(last, ToolFinished) and last.stopped == "budget":
            stop = last.error or ""
        for name, then, now, scope in self._changed_limits(first.address):
            if then is not None and f"the budget {name} is {then:.10g}:" in stop:
                cause = f"budget: {name}, which stopped the run, has changed"
                raise Overruled(last, cause, name, str(then), str(now))
            is_tighter = now is not None and (then is None or now < then)
            if not (is_tighter and isinstance(first, ModelRequested)):
                continue
            if excess := self._excess(Budget.model_validate({name: now}), first, scope):
                cause = f"budget: {name} would now stop the run"
                raise Overruled(first, cause, "model call", "made", excess)

    def spent(self, scope: Path = (), before: Path | None = None) -> Spend:
        """What the run has used within a scope, before a step in the order of the log."""
        used = []
        for address in self._run.steps:
            if address == before:
                break
            if is_within(address, scope):
                used.append(self._used_at(address))
        return reduce(Spend.plus, used, Spend())

    def _excess(self, budget: Budget, call: ModelRequested, scope: Path) -> str | None:
        """The call counts as what it used. Of a day, only this run's part is known."""
        if self._run.is_inherited(call.address):
            return None
        in_run = self.spent(scope, call.address)
        in_session = self._earlier.plus(self.spent((), call.address))
        # A run's first call is let through on its input alone.
        wanted = self._used_at(call.address) if in_run.steps else self._model_call(call, False)
        totals: dict[Scope, Spend] = {"run": in_run, "session": in_session, "day": in_run}
        return next(filter(None, (budget.excess(*each, wanted) for each in totals.items())), None)

    def _used_at(self, address: Path) -> Spend:
        if address not in self._spent:
            step = self._run.steps[address]
            if isinstance(step[0], ModelRequested) and not self._run.is_inherited(address):
                self._spent[address] = self._model_call(step[0])
            else:
                self._spent[address] = replace(self._run, steps={address: step}).spent()
        return self._spent[address]

    def _model_call(self, call: ModelRequested, with_output: bool = True) -> Spend:
        """A call's usage at today's `prices`. A missing one is estimated, as under a budget."""
        end = self._run.steps[call.address][-1]
        usage: Usage = getattr(end, "usage", Usage())
        if isinstance(end, ModelResponded) and not usage.total_tokens and usage.cost is None:
            frame = self._session.content(Frame, call.frame)
            sent = len(to_json(frame.value)) + chars_in(self._run.expand(call.messages))
            usage = Usage(
                input_tokens=sent // CHARS_A_TOKEN + 1,
                output_tokens=chars_in([end.message]) // CHARS_A_TOKEN + 1,
            )
        if not with_output and usage.total_tokens:
            cost = usage.cost and usage.cost * usage.input_tokens / usage.total_tokens
            usage = Usage(input_tokens=usage.input_tokens, cost=cost)
        prices = self._today.prices_of(self._today.members.get(call.child or "", self._today))
        if prices and usage.cost is None:
            usage = usage.model_copy(update={"cost": prices.of(usage)})
        return Spend.of(1, usage)

    def _changed_limits(
        self, address: Path
    ) -> Iterator[tuple[str, float | None, float | None, Path]]:
        teams = self.recorded(address), self._today
        for agent, scope in self._agents(address):
            then, now = (team.members.get(agent, team).definition.budget for team in teams)
            for name in Budget.model_fields if then != now else ():
                if (old := getattr(then, name, None)) != (new := getattr(now, name, None)):
                    yield name, old, new, scope

    def _agents(self, address: Path) -> Iterator[tuple[str, Path]]:
        """The agents whose limits cover an address, from the top, each with its path."""
        yield self._run.started.agent, ()
        for depth, key in enumerate(address, 1):
            if isinstance(key, str):
                yield key, address[:depth]
