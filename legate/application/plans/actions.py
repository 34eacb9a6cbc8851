"""Saved actions, and reading what a plan or an action is asked to do."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from legate.application.arguments import type_checked
from legate.application.core import Core
from legate.application.keeping import define, find, listed, parsed, registered, text_of
from legate.application.teams import source_named
from legate.domain.actions import ActionRemoved, ActionSaved, Order
from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown
from legate.domain.resources import ResourceAdded

_MAX_ITEMS = 100


class Terms(TypedDict, total=False):
    """A check is a command, or `{"command", "severity"}`. An item of `done` is a text, or
    `{"text", "check"}`. A `budget` has any of `steps`, `tokens` and `cost`."""

    agent: str | None
    resources: Sequence[str]
    checks: Sequence[str | Mapping[str, Any]]
    done: Sequence[str | Mapping[str, Any]]
    read_only: bool
    budget: Mapping[str, float] | None


class ActionRow(Order):
    """`defaults` are for those of its parameters that a plan gives no argument."""

    name: str
    defaults: dict[str, str]


@type_checked
class Actions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def save(
        self,
        name: str,
        goal: str,
        *,
        defaults: Mapping[str, str] | None = None,
        **terms: Unpack[Terms],
    ) -> ActionRow:
        """Create or replace an action. `{{name}}` in its goal or in `done` is a parameter."""
        order = order_of(self._core, goal, terms)
        fields = {"name": name, "order": order, "defaults": defaults or {}}
        saved = parsed(ActionSaved, fields, "the action")
        order.filled(dict.fromkeys(order.parameters, "") | saved.defaults)
        define(self._core, "action", name, saved)
        return _row(find(self._core.log, "action", ActionSaved, name))

    def list(self) -> builtins.list[ActionRow]:
        return [_row(each) for each in registered(self._core.log, "action", ActionSaved).values()]

    def remove(self, name: str) -> None:
        find(self._core.log, "action", ActionSaved, name)
        define(self._core, "action", name, ActionRemoved())


def order_of(core: Core, goal: str, terms: Terms, action: Order | None = None) -> Order:
    """Terms add to an action's checks and items, and replace its agent, resources and budget."""
    for key in terms.keys() - Terms.__annotations__.keys():
        raise ConfigurationError(unknown("option", key, Terms.__annotations__))
    known: dict[str, Any] = dict(action or {"checks": (), "done": ()})
    fields = known | {key: value for key, value in terms.items() if value}
    if not (fields.get("agent") and fields.get("resources")):
        raise ConfigurationError("give an agent, and at least one resource")
    fields["resources"] = listed(fields["resources"])
    for key, part, items in (
        ("checks", "command", terms.get("checks")),
        ("done", "text", terms.get("done")),
    ):
        given = listed(items or ())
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
        item.check is None or text_of(item.check, "a check")
    for name in order.resources:
        find(core.log, "resource", ResourceAdded, name)
    source_named(core, order.agent)
    return order


def _row(saved: ActionSaved) -> ActionRow:
    return ActionRow(name=saved.name, defaults=saved.defaults, **dict(saved.order))
