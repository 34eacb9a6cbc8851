"""Bind today's approval rules and callbacks for a replay, which has no store, model or network."""

from collections.abc import Callable
from typing import Any, NoReturn

from legate.application.binding.blueprints import todays_spec
from legate.application.binding.lookup import specs_named
from legate.application.binding.overrides import overridden, overrides_of
from legate.application.binding.parts import find_agent_tool, find_callback, out_of_reach
from legate.application.binding.team import team_of
from legate.application.binding.toolsets import toolset_of
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.runtime.effects.factories import Dependencies
from legate.runtime.environment import BoundAgent, Caller, LiveEnvironment
from legate.runtime.replay.today import refuse_in_replay
from legate.tools.context import ToolContext, Withheld
from legate.tools.deps import Factory


def todays_code(ctx: AppContext, today: Blueprint, spec: AgentSpec | None) -> BoundAgent:
    """The team's tools and callbacks. Nothing is activated or saved."""
    team = team_of(ctx, todays_spec(ctx, today.definition.name, spec))

    def bind(blueprint: Blueprint) -> BoundAgent:
        # A delegated task's session also cites the workflows that it was delegated from.
        name = blueprint.definition.name
        member = team.get(name) or next(reversed(specs_named(ctx, name)), None)
        callbacks = dict.fromkeys(blueprint.callbacks, _lacking("code that is not here"))
        deps: Factory | None = _withheld if blueprint.has_deps else None
        if not member:
            return BoundAgent(blueprint, callbacks=callbacks, deps=deps)
        # Only a test's own factory is called: the agent's would open real connections.
        deps = next((each.deps for each in overrides_of(member)[::-1] if each.deps), deps)
        member = overridden(member)
        missing = dict.fromkeys((p for p in out_of_reach(ctx, member) if p.startswith("tool ")), "")
        own = (each for each in member.definition.tools if f"tool {each}" not in missing)
        tools = toolset_of(ctx, member.definition).tools
        tools = tools | {each: find_agent_tool(ctx, member, each) for each in own}
        for hook, absent in callbacks.items():
            callbacks[hook] = find_callback(ctx, member, hook) or absent
        return BoundAgent(blueprint, tools=tools, callbacks=callbacks, missing=missing, deps=deps)

    return bind(today).with_team(map(bind, today.team))


def replay_environment(ctx: AppContext, team: BoundAgent, session: Session) -> LiveEnvironment:
    """All that the `context` of a rule or a callback is made from, for one replayed run."""
    started = session.started
    assert started
    place = started.app_name, started.user_id, started.name, started.name
    store: Any = _Absent("the store")
    access: Any = _Absent("credentials or `context.http`")
    return LiveEnvironment(
        bound=team,
        team=team,
        mask=(mask := ctx.masker()),
        dependencies=Dependencies(mask),
        caller=Caller(*place, session.isolated, session.is_guests, session.account),
        days=store,
        links=store,
        read_scope=_lacking("`user:` or `app:` state"),
        access=lambda agent: access,
        from_source=_lacking("the store"),
        settle=_lacking("the store"),
        refusals=session.refusals,
    )


def _withheld(context: ToolContext) -> Withheld:
    return Withheld(_lacking("`context.deps`"))


def _lacking(what: str) -> Callable[..., Any]:
    return lambda *arguments: refuse_in_replay(what)


class _Absent:
    """Stands for a part of a live run, and refuses any use."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __getattr__(self, name: str) -> NoReturn:
        refuse_in_replay(self._what)
        raise AttributeError(name)
