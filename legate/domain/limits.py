"""What an agent may do, and how much it may spend."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field, model_validator

from legate.domain.messages import Effect, Usage
from legate.domain.validation import unknown
from legate.domain.values import Count, Frozen

Seconds = Annotated[float, Field(gt=0, le=10**9)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Scope = Literal["run", "session", "day"]


class Safety(Frozen):
    """A safety profile: which tools an agent may call. In `allow` and `deny`, `*` is a wildcard."""

    read_only: bool = False
    approve_writes: bool = False
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        name = given.strip().lower().replace("-", "_")
        if name not in ("read_only", "approve_writes"):
            raise ValueError("give read_only, approve_writes, or keys such as deny: [refund]")
        return {name: True}

    def refusal(self, names: tuple[str, ...], effect: Effect) -> str | None:
        if self.read_only and effect != "read":
            return f"this agent is read-only, and {names[0]} is not"
        if _listed(names, self.deny) or not (self.allow is None or _listed(names, self.allow)):
            return f"this agent is not allowed to use {names[0]}"
        return None

    def misspelt(self, tools: Collection[str]) -> str | None:
        for name in (*(self.allow or ()), *self.deny):
            if "*" not in name and name not in tools:
                return f"safety: {unknown('tool', name, tools)}"
        return None


def _listed(names: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    expressions = [".*".join(map(re.escape, pattern.split("*"))) for pattern in patterns]
    return any(re.fullmatch(expression, name) for expression in expressions for name in names)


class Prices(Frozen):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    """For input that was read from a cache. By default it costs as other input does."""
    cache_write: Dollars | None = None
    """For input that was written to a cache. By default it costs as other input does."""

    def of(self, usage: Usage) -> float:
        cached = (
            (usage.cached_tokens, self.cache_read),
            (usage.cache_write_tokens, self.cache_write),
        )
        priced = [(tokens, price) for tokens, price in cached if price is not None]
        rest = max(usage.input_tokens - sum(tokens for tokens, _ in priced), 0)
        priced += [(rest, self.input), (usage.output_tokens, self.output)]
        return sum(tokens * price for tokens, price in priced) / 1e6


class Spend(Frozen):
    """What budgets count. A step is one attempt to call a model; an unknown cost is None."""

    steps: int = 0
    tokens: int = 0
    cost: float | None = 0

    @classmethod
    def of(cls, steps: int, usage: Usage) -> "Spend":
        cost = usage.cost if usage.total_tokens else usage.cost or 0
        return cls(steps=steps, tokens=usage.total_tokens, cost=cost)

    def plus(self, other: "Spend", sign: int = 1) -> "Spend":
        unknown = self.cost is None or other.cost is None
        return Spend(
            steps=self.steps + sign * other.steps,
            tokens=self.tokens + sign * other.tokens,
            cost=None if unknown else (self.cost or 0) + sign * (other.cost or 0),
        )


class Budget(Frozen):
    """Limits for a run, a session, and an agent's day in UTC."""

    run_steps: Count | None = None
    run_tokens: Count | None = None
    run_cost: Dollars | None = None
    session_steps: Count | None = None
    session_tokens: Count | None = None
    session_cost: Dollars | None = None
    day_steps: Count | None = None
    day_tokens: Count | None = None
    day_cost: Dollars | None = None

    @property
    def is_daily(self) -> bool:
        return (self.day_steps, self.day_tokens, self.day_cost) != (None, None, None)

    @property
    def limits_cost(self) -> bool:
        return (self.run_cost, self.session_cost, self.day_cost) != (None, None, None)

    def left(self, in_run: Spend, in_session: Spend) -> "Budget":
        """The daily limits, and as a run's limits what is left of the run's and the session's."""
        limits = self.model_dump(include={"day_steps", "day_tokens", "day_cost"})
        for scope, spent in (("run", in_run), ("session", in_session)):
            for measure, used in spent:
                if (limit := getattr(self, f"{scope}_{measure}")) is not None:
                    rest = 0 if used is None else max(limit - used, 0)
                    limits[f"run_{measure}"] = min(rest, limits.get(f"run_{measure}", rest))
        return Budget(**limits)

    def share(self, total: Spend, ways: int, own: Spend) -> "Budget":
        """The budget with run limits for one of `ways` users, which has spent `own` of `total`."""
        rest, limits = self.left(total, Spend()), {}
        for measure, used in own:
            if (left := getattr(rest, f"run_{measure}")) is not None:
                part = left / ways if measure == "cost" else left // ways
                limits[f"run_{measure}"] = (used or 0) + part
        return self.model_copy(update=limits)

    def exceeded(self, scope: Scope, total: Spend) -> str | None:
        """The first measure, such as `steps`, of which `total` is more than the limit."""
        limits = ((measure, used, getattr(self, f"{scope}_{measure}")) for measure, used in total)
        return next(
            (m for m, used, limit in limits if limit is not None and (used or 0) > limit), None
        )

    def excess(self, scope: Scope, spent: Spend, expected: Spend) -> str | None:
        """Say which limit a call with the `expected` usage would pass, if any."""
        for measure, total in spent.plus(expected):
            name = f"{scope}_{measure}"
            if (limit := getattr(self, name)) is None:
                continue
            if total is None:
                return f"the budget {name} cannot be kept, as a price is unknown: set `prices`"
            if total > limit:
                return (
                    f"the budget {name} is {limit:.10g}: {getattr(spent, measure):.10g} used, and "
                    f"the next call would take about {getattr(expected, measure):.10g}"
                )
        return None


class InheritedLimits(Frozen):
    """The limits that an agent inherits from the agents that called it.

    `workflows` are those whose callbacks cover it, and `delegations` says how much deeper tasks
    may be handed on. A `job` is a call that has been screened and approved already.
    `in_doubt` says that one above asks before each write, as the store was rewound, and
    `doubted_tools` are those that it asks about in any case.
    """

    agents: tuple[str, ...] = ()
    safety: tuple[Safety, ...] = ()
    workflows: tuple[str, ...] = ()
    delegations: int | None = None
    job: bool = False
    in_doubt: bool = False
    edited_tools: tuple[str, ...] = ()
    """The tools with a call that a person has changed."""
    doubted_tools: tuple[str, ...] = ()
    is_twin: bool = False
    """True within the second of two identical tasks that one reply gave."""
    is_resent: bool = False
    """True if the message may be a second copy of one whose run wrote."""
    since_resent: tuple[str, ...] = ()
    """The tools that a person has let write since."""
    unknown_tools: tuple[str, ...] = ()
    """The tools whose calls need approval, as they could repeat a write of one above."""
    waiting_tools: tuple[str, ...] = ()
    """The tools with an earlier call above that waits for approval."""
    budgets: tuple[tuple[str, Budget], ...] = ()
    """For a job, each agent above that has a budget, and what was left of it at the start."""

    def refusal(self, names: tuple[str, ...], effect: Effect) -> str | None:
        return next(filter(None, (each.refusal(names, effect) for each in self.safety)), None)
