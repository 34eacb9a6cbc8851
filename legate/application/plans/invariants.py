"""Commands and queries on invariants."""

import builtins
from collections.abc import Sequence

from legate.application.arguments import type_checked
from legate.application.core import Core
from legate.application.keeping import append, find, holding, text_of
from legate.application.plans.reading import find_plan
from legate.domain.actions import ActionSaved
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.invariants import (
    Invariant,
    InvariantAdded,
    InvariantRemoved,
    InvariantScope,
    InvariantSet,
    set_name,
)
from legate.domain.names import unknown
from legate.domain.plan_events import PlanCreated
from legate.domain.values import Frozen
from legate.store.log import Log
from legate.store.stream import Stream

_ALL = [("invariant", "")]


class InvariantRow(Frozen):
    id: str
    text: str
    scope: InvariantScope
    owner: str
    check: str | None
    non_overridable: bool


@type_checked
class Invariants:
    def __init__(self, core: Core) -> None:
        self._core = core

    def add(
        self,
        text: str,
        *,
        check: str | None = None,
        scope: InvariantScope | None = None,
        action: str | None = None,
        plan: str | None = None,
        non_overridable: bool = False,
    ) -> InvariantRow:
        """For an action, a plan, this project (the default), or with `scope="global"` for all.

        It takes the place of one that has the same text there.
        """
        scope, owner = self._place(scope, action, plan)
        if non_overridable and scope != "global":
            raise ConfigurationError("only a global invariant can be non-overridable")
        new = checked(text, check, scope, owner, non_overridable)
        with holding(self._core.log, _ALL):
            append(self._core, adding(self._core.log, [new]))
        return _row(new)

    def list(self, *, plan: str | None = None) -> builtins.list[InvariantRow]:
        """All, or those of the scopes that cover a plan."""
        log = self._core.log
        if plan is not None:
            return [_row(each) for each in covering(log, find_plan(log, plan).aggregate.created)]
        sets = (_open(log, each.name).aggregate for each in log.names("invariant"))
        return [_row(each) for one in sets for each in one.active.values()]

    def remove(self, id: str) -> None:
        log = self._core.log
        with holding(log, _ALL):
            for stream in (_open(log, each.name) for each in log.names("invariant")):
                if found := stream.aggregate.active.get(id):
                    return append(self._core, (stream, [InvariantRemoved(invariant=found)]))
        raise NotFoundError(f"unknown invariant {id!r}; `legate invariant list` shows them")

    def _place(
        self, scope: str | None, action: str | None, plan: str | None
    ) -> tuple[InvariantScope, str]:
        log = self._core.log
        match scope, action, plan:
            case "global", None, None:
                return "global", ""
            case "project" | None, None, None:
                return "project", self._core.settings.app_name
            case "action" | None, str(name), None:
                return "action", find(log, "action", ActionSaved, name).name
            case "plan" | None, None, str(name):
                return "plan", find_plan(log, name).aggregate.id
            case "global" | "project" | "action" | "plan" | None, _, _:
                raise ConfigurationError("give the scope global or project, an action, or a plan")
        raise ConfigurationError(unknown("scope", scope, ["global", "project", "action", "plan"]))


def checked(
    text: str, check: str | None, scope: InvariantScope, owner: str, non_overridable: bool = False
) -> Invariant:
    return Invariant(
        text=text_of(text, "an invariant"),
        check=None if check is None else text_of(check, "a check"),
        scope=scope,
        owner=owner,
        non_overridable=non_overridable,
    )


def adding(log: Log, new: Sequence[Invariant]) -> tuple[Stream[InvariantSet], list[InvariantAdded]]:
    """They are all of one scope and owner."""
    name = set_name(new[0].scope, new[0].owner)
    return _open(log, name), [InvariantAdded(name=name, invariant=each) for each in new]


def covering(log: Log, plan: PlanCreated) -> list[Invariant]:
    names = ["global", set_name("project", plan.project), set_name("plan", plan.name)]
    names[2:2] = [set_name("action", plan.action)] if plan.action else []
    return [each for name in names for each in _open(log, name).aggregate.active.values()]


def _open(log: Log, name: str) -> Stream[InvariantSet]:
    return Stream(log, "invariant", name, InvariantSet())


def _row(invariant: Invariant) -> InvariantRow:
    return InvariantRow(id=invariant.id, **dict(invariant))
