"""What a plan is asked to do and must pass, and saved actions, which ask it with parameters."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from legate.domain.errors import ConfigurationError
from legate.domain.events import DomainEvent
from legate.domain.limits import Budget, Dollars, Spend
from legate.domain.names import unknown
from legate.domain.values import Count, Frozen

Severity = Literal["error", "warning", "info"]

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
    """For all of a plan's sessions together."""

    steps: Count | None = None
    tokens: Count | None = None
    cost: Dollars | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r}; a plan has steps, tokens and cost")
        return given

    def left(self, spent: Spend) -> Budget | None:
        """As the budget of the next run."""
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
        """Commands are left as they are, so that an argument cannot become part of one."""
        for name in arguments.keys() - set(self.parameters):
            raise ConfigurationError(unknown("parameter", name, self.parameters))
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
