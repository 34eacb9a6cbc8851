"""Orders, which say what a plan is to do and must pass, and actions, which are saved orders."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from legate.domain.errors import ConfigurationError
from legate.domain.events import DomainEvent
from legate.domain.limits import Budget, Dollars, Spend
from legate.domain.validation import check_name, listed, parsed, text_of, unknown
from legate.domain.values import Count, Frozen

Severity = Literal["error", "warning", "info"]

_MAX_ITEMS = 100
_PARAMETER = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*}}", re.ASCII)


class Check(Frozen):
    """A shell command, or `sql: QUERY`. Only a failed `error` stops a plan."""

    command: str
    severity: Severity = "error"
    resource: str | None = None


class Criterion(Frozen):
    """An item of the definition of done. Without a `check`, the reviewer ticks it."""

    text: str
    check: str | None = None


class PlanBudget(Frozen):
    """Limits on all of a plan's sessions together."""

    steps: Count | None = None
    tokens: Count | None = None
    cost: Dollars | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and (keys := given.keys() - cls.model_fields.keys()):
            raise ValueError(f"there is no key {min(keys)!r}; a plan has steps, tokens and cost")
        return given

    def left(self, spent: Spend) -> Budget | None:
        """Return what is left after `spent`, as the budget of the next run."""
        limits = self.model_dump(exclude_none=True)
        left = {f"run_{k}": max(limit - (getattr(spent, k) or 0), 0) for k, limit in limits.items()}
        return Budget(**left) if left else None


class Order(Frozen):
    goal: str
    agent: str
    resources: tuple[str, ...]
    checks: tuple[Check, ...] = ()
    done: tuple[Criterion, ...] = ()
    read_only: bool = False
    budget: PlanBudget = PlanBudget()

    @property
    def parameters(self) -> list[str]:
        texts = "\n".join([self.goal, *(item.text for item in self.done)])
        return list(dict.fromkeys(_PARAMETER.findall(texts)))

    def filled(self, arguments: Mapping[str, str]) -> Self:
        """Fill in the parameters. Commands are left alone, so no argument can inject code."""
        if surplus := arguments.keys() - set(self.parameters):
            raise ConfigurationError(unknown("parameter", min(surplus), self.parameters))
        if missing := [name for name in self.parameters if name not in arguments]:
            raise ConfigurationError(f"the action needs a value for {', '.join(missing)}")

        def fill(text: str) -> str:
            return _PARAMETER.sub(lambda found: arguments[found[1]], text)

        done = tuple(item.model_copy(update={"text": fill(item.text)}) for item in self.done)
        return self.model_copy(update={"goal": fill(self.goal), "done": done})


class ActionSaved(DomainEvent):
    topic = "action.saved"
    name: str
    order: Order
    defaults: dict[str, str] = {}


class ActionRemoved(DomainEvent):
    topic = "action.removed"


def make_order(goal: str, terms: Mapping[str, Any], base: Order | None = None) -> Order:
    """Validate a goal and its terms.

    The terms add to the checks and items of `base`, and replace its agent, resources and budget.
    """
    known: dict[str, Any] = dict(base or {"checks": (), "done": ()})
    fields = known | {key: value for key, value in terms.items() if value}
    if not (fields.get("agent") and fields.get("resources")):
        raise ConfigurationError("give an agent, and at least one resource")
    fields["resources"] = listed(fields["resources"])
    for key, part in (("checks", "command"), ("done", "text")):
        given = listed(terms.get(key) or ())
        fields[key] = [*known[key], *({part: e} if isinstance(e, str) else e for e in given)]
    order = parsed(Order, fields | {"goal": text_of(goal, "a goal")}, "the plan")
    if max(map(len, (order.resources, order.checks, order.done))) > _MAX_ITEMS:
        raise ConfigurationError(f"a plan has at most {_MAX_ITEMS} resources, checks or items")
    for check in order.checks:
        text_of(check.command, "a check")
        if check.resource not in (None, *order.resources):
            raise ConfigurationError(unknown("resource", check.resource, order.resources))
    for item in order.done:
        text_of(item.text, "an item of what is done")
        if item.check is not None:
            text_of(item.check, "a check")
    return order


def save_action(name: str, order: Order, defaults: Mapping[str, str]) -> ActionSaved:
    """Define an action. Each default must be for one of the order's parameters."""
    check_name("action", name)
    saved = parsed(ActionSaved, {"name": name, "order": order, "defaults": defaults}, "the action")
    order.filled(dict.fromkeys(order.parameters, "") | saved.defaults)
    return saved
