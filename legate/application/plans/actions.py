"""Commands and queries on actions, which are saved goals with parameters."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from legate.application.arguments import type_checked
from legate.application.binding.team import spec_named
from legate.application.context import AppContext
from legate.application.repositories.named import define, find, registered
from legate.application.sync import threaded
from legate.domain.change_plan.actions import (
    ActionRemoved,
    ActionSaved,
    Order,
    make_order,
    save_action,
)
from legate.domain.change_plan.resources import ResourceAdded
from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown


class Terms(TypedDict, total=False):
    """The options of a plan or an action.

    A check is a command, or `{"command", "severity"}`. An item of `done` is a text, or
    `{"text", "check"}`. A `budget` has any of `steps`, `tokens` and `cost`.
    """

    agent: str | None
    resources: Sequence[str]
    checks: Sequence[str | Mapping[str, Any]]
    done: Sequence[str | Mapping[str, Any]]
    read_only: bool
    budget: Mapping[str, float] | None


class ActionRow(Order):
    """A saved action. `defaults` fill the parameters that a plan gives no argument for."""

    name: str
    defaults: dict[str, str]


@type_checked
class Actions:
    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def save(
        self,
        name: str,
        goal: str,
        *,
        defaults: Mapping[str, str] | None = None,
        **terms: Unpack[Terms],
    ) -> ActionRow:
        """Create or replace an action. `{{name}}` in its goal or in `done` is a parameter."""
        order = order_of(self._ctx, goal, terms)
        define(self._ctx, "action", name, save_action(name, order, defaults or {}))
        return _row(find(self._ctx.log, "action", ActionSaved, name))

    def list(self) -> builtins.list[ActionRow]:
        return [_row(each) for each in registered(self._ctx.log, "action", ActionSaved).values()]

    def remove(self, name: str) -> None:
        find(self._ctx.log, "action", ActionSaved, name)
        define(self._ctx, "action", name, ActionRemoved())

    save_async = threaded(save)
    list_async = threaded(list)
    remove_async = threaded(remove)


def order_of(ctx: AppContext, goal: str, terms: Terms, base: Order | None = None) -> Order:
    """Make an order, and check that its resources and its agent exist."""
    if surplus := terms.keys() - Terms.__annotations__.keys():
        raise ConfigurationError(unknown("option", min(surplus), Terms.__annotations__))
    order = make_order(goal, terms, base)
    for name in order.resources:
        find(ctx.log, "resource", ResourceAdded, name)
    spec_named(ctx, order.agent)
    return order


def _row(saved: ActionSaved) -> ActionRow:
    return ActionRow(name=saved.name, defaults=saved.defaults, **dict(saved.order))
