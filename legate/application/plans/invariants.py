"""Commands and queries on invariants."""

import builtins

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.plans.queries import find_plan
from legate.application.repositories.named import find
from legate.application.sync import threaded
from legate.domain.change_plan.actions import ActionSaved
from legate.domain.change_plan.events import PlanCreated
from legate.domain.change_plan.invariants import (
    Invariant,
    InvariantScope,
    InvariantSet,
    make_invariant,
    set_name,
)
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.validation import unknown
from legate.domain.values import Frozen
from legate.store.log import Log
from legate.store.stream import Stream


class InvariantRow(Frozen):
    id: str
    text: str
    scope: InvariantScope
    owner: str
    check: str | None
    non_overridable: bool


@type_checked
class Invariants:
    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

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
        """Add an invariant to an action, a plan, this project (the default), or the global scope.

        It replaces one with the same text in that scope.
        """
        scope, owner = self._scope_and_owner(scope, action, plan)
        new = make_invariant(text, check, scope, owner, non_overridable)
        stream = open_set(self._ctx.log, set_name(scope, owner))
        self._ctx.execute_masked(stream, lambda known: known.add(new))
        return _row(new)

    def list(self, *, plan: str | None = None) -> builtins.list[InvariantRow]:
        """List all invariants, or those of the scopes that cover a plan."""
        log = self._ctx.log
        if plan is not None:
            return [_row(each) for each in covering(log, find_plan(log, plan).aggregate.created)]
        sets = (open_set(log, each.name).aggregate for each in log.names("invariant"))
        return [_row(each) for one in sets for each in one.active.values()]

    def remove(self, id: str) -> None:
        log = self._ctx.log
        for each in log.names("invariant"):
            if self._ctx.execute_masked(open_set(log, each.name), lambda known: known.remove(id)):
                return
        raise NotFoundError(f"unknown invariant {id!r}; `legate invariant list` shows them")

    add_async = threaded(add)
    list_async = threaded(list)
    remove_async = threaded(remove)

    def _scope_and_owner(
        self, scope: str | None, action: str | None, plan: str | None
    ) -> tuple[InvariantScope, str]:
        log = self._ctx.log
        match scope, action, plan:
            case "global", None, None:
                return "global", ""
            case "project" | None, None, None:
                return "project", self._ctx.settings.app_name
            case "action" | None, str(name), None:
                return "action", find(log, "action", ActionSaved, name).name
            case "plan" | None, None, str(name):
                return "plan", find_plan(log, name).aggregate.id
            case "global" | "project" | "action" | "plan" | None, _, _:
                raise ConfigurationError("give the scope global or project, an action, or a plan")
        raise ConfigurationError(unknown("scope", scope, ["global", "project", "action", "plan"]))


def covering(log: Log, plan: PlanCreated) -> list[Invariant]:
    """Return the invariants that apply to a plan, from the widest scope to the narrowest."""
    names = ["global", set_name("project", plan.project)]
    if plan.action:
        names.append(set_name("action", plan.action))
    names.append(set_name("plan", plan.name))
    return [each for name in names for each in open_set(log, name).aggregate.active.values()]


def open_set(log: Log, name: str) -> Stream[InvariantSet]:
    return Stream(log, "invariant", name, InvariantSet())


def _row(invariant: Invariant) -> InvariantRow:
    return InvariantRow(id=invariant.id, **dict(invariant))
