"""Activate an agent as it is written today, with its team, for new runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from legate import forks
from legate.application.binding.attachments import check_attachments
from legate.application.binding.blueprints import ModelTraits, blueprint_of
from legate.application.binding.mcp_tools import Clients, Discovery
from legate.application.binding.models import Models, activate_model, activated, check_models
from legate.application.binding.overrides import Override, overridden, overrides_of
from legate.application.binding.parts import (
    check_within_reach,
    find_agent_tool,
    find_callback,
    find_deps,
    save_definition,
)
from legate.application.binding.removed import refuse_if_removed
from legate.application.binding.team import team_of
from legate.application.binding.toolsets import Toolset, toolset_of
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.agents import refuse_if_stopped
from legate.application.repositories.sessions import read_outline
from legate.domain.agent.aggregate import AgentDefined, AgentDefinition
from legate.domain.agent.definition import ASK_REMOTE_AGENT, Hook
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.session.requests import RunRequest
from legate.domain.validation import unknown
from legate.extras import missing_extra
from legate.models.base import Model
from legate.models.registry import resolve_model
from legate.runtime.environment import BoundAgent
from legate.store.stream import Stream
from legate.tools.builtin import check_job_status
from legate.tools.tool import Tool


@dataclass
class ActiveAgent:
    """An agent whose model and tools are active, and whose team's definitions are saved."""

    agent_spec: AgentSpec
    ctx: AppContext
    team: BoundAgent
    discovery: Discovery
    saved: list[Stream[AgentDefinition]]
    stored: list[AgentDefined]  # The versions in use of the members that exist only in the store.
    active: AsyncExitStack
    written: Sequence[AgentSpec]
    overrides: list[Override]
    _reading: threading.RLock = field(default_factory=forks.lock)

    @classmethod
    async def start(
        cls,
        agent_spec: AgentSpec,
        ctx: AppContext,
        adapt: Callable[[AgentSpec], AgentSpec] | None = None,
    ) -> ActiveAgent:
        """Activate the team, and then save each definition that has changed.

        Each member runs as its overrides and `adapt` make it, and is saved as it was written.
        """
        adapters = Models()
        written = team_of(ctx, agent_spec)
        overrides = overrides_of(*written.values())
        team = {name: overridden(each) for name, each in written.items()}
        team = {name: adapt(each) for name, each in team.items()} if adapt else team
        other = adapters[agent_spec.other_model] if agent_spec.other_model else None
        if other:
            team = {name: _on_model(ctx, each, other) for name, each in team.items()}
        parts = {name: _Parts.of(ctx, member, adapters, other) for name, member in team.items()}
        factories = {name: find_deps(ctx, member) for name, member in team.items()}
        ctx.log  # noqa: B018  A store that will not open is worth knowing before a download.
        async with AsyncExitStack() as active:
            for each in parts.values():
                for each_model in each.models:
                    await activate_model(ctx, active, each_model, is_alone=not each.fallbacks)
                active.push_async_exit(await activated(ctx, each.tools.values()))
            saved = {
                name: await save_definition(ctx, each)
                for name, each in written.items()
                if not each.graph
            }
            members = []
            for name, member in team.items():
                model, tools, callbacks, toolset, fallbacks = parts[name]
                defined = member.saved or (None if member.graph else saved[name].aggregate.current)
                blueprint = blueprint_of(
                    ctx,
                    member,
                    team,
                    ModelTraits.of(model, member.definition.model_settings),
                    toolset,
                    defined.version if defined else 0,
                    [ModelTraits.of(each) for each in fallbacks],
                )
                if any(spec.kind == "job_status" for spec in blueprint.tools):
                    tools.setdefault(check_job_status.name, check_job_status)
                members.append(
                    BoundAgent(
                        blueprint,
                        model,
                        tools,
                        member.planner,
                        member.parse_output,
                        callbacks,
                        gather=toolset.gather,
                        fallbacks=fallbacks,
                        deps=factories[name],
                    )
                )
            stored = [member.saved for member in team.values() if member.saved]
            clients = await active.enter_async_context(aclosing(Clients(ctx)))
            instances = tuple(each.instance for each in team.values() if each.instance)
            bound = replace(members[0].with_team(members[1:]), instances=instances)
            for name, blueprint in bound.blueprint.members.items():
                if parts[name].model:
                    await check_models(bound.blueprint, blueprint, parts[name].models)
            discovery = Discovery(ctx, bound, clients)
            return cls(
                agent_spec,
                ctx,
                bound,
                discovery,
                list(saved.values()),
                stored,
                active.pop_all(),
                list(written.values()),
                overrides,
            )

    def __post_init__(self) -> None:
        self._skills_version = self._skills_now()

    def _skills_now(self) -> int:
        if not any(each.definition.skills for each in self.team.blueprint.members.values()):
            return 0
        from legate.application.knowledge.skills import refreshes

        return refreshes(self.ctx).version

    async def bind(self, request: RunRequest | None = None) -> BoundAgent:
        """The team for a run, with the tools that its MCP servers offer now."""
        user_id, guest = request.user_id if request else None, False
        if request and user_id is None and self.discovery.has_servers:
            session = read_outline(self.ctx.log, request.session_id)
            user_id = session.started.user_id if session.started else None
            guest = request.guest or session.is_guests
        return await self.discovery.bind((request and request.account) or user_id, guest)

    async def connect(self) -> None:
        """Try the MCP servers. One that needs a consent must wait until a run says whose."""
        await self.discovery.bind(None, guest=False, is_trial=True)

    async def stop(self) -> None:
        await self.active.aclose()

    @property
    def has_other_overrides(self) -> bool:
        """True if an override of its team has begun or ended since it started."""
        return overrides_of(*self.written) != self.overrides

    def is_outdated(self) -> bool:
        """True if the skills, or an agent of the team that lives in the store, have changed."""
        if self.has_other_overrides or self._skills_version != self._skills_now():
            return True
        with self._reading:
            for saved in self.saved:
                saved.refresh()
        now = {saved.aggregate.name: saved.aggregate for saved in self.saved}
        return any(not now[old.name].exists or now[old.name].current != old for old in self.stored)

    def check(self, request: RunRequest) -> None:
        """Raise unless the team takes this message now."""
        target, allowed = request.transfer_to, self.agent_spec.definition.delegates
        if target is not None and target not in allowed:
            raise ConfigurationError(
                f"{self.agent_spec.where} may hand a task only to its sub_agents and those in "
                f"can_delegate_to: {unknown('agent', target, allowed)}"
            )
        check_attachments(self.team, request)
        for saved in self.saved:
            with self._reading:
                saved.refresh()
            saved.aggregate.current  # noqa: B018  Raises if the agent has been deleted.
            refuse_if_stopped(saved.aggregate)
        now = {saved.aggregate.name: saved.aggregate.current for saved in self.saved}
        for member in self.stored:
            refuse_if_removed(self.ctx, now[member.name])


def _on_model(ctx: AppContext, member: AgentSpec, other: Model) -> AgentSpec:
    """The member without the settings that are only for its own model."""
    owner, own = member.model_owner or member, ""
    with suppress(LegateError):  # Its own model need not be usable here.
        own = (
            owner.model or resolve_model(owner.definition.model or ctx.settings.default_model)
        ).name
    return replace(member, definition=member.definition.on_model(own, other.name))


class _Parts(NamedTuple):
    model: Model | None
    tools: dict[str, Tool]
    callbacks: dict[Hook, Callable[..., Any]]
    toolset: Toolset
    fallbacks: Sequence[Model] = ()

    @property
    def models(self) -> list[Model]:
        return [self.model, *self.fallbacks] if self.model else []

    @classmethod
    def of(
        cls, ctx: AppContext, agent_spec: AgentSpec, adapters: Models, other: Model | None
    ) -> _Parts:
        check_within_reach(ctx, agent_spec)
        tools = {
            name: find_agent_tool(ctx, agent_spec, name) for name in agent_spec.definition.tools
        }
        toolset = toolset_of(ctx, agent_spec.definition, agent_spec.place)
        tools = toolset.tools | tools
        if agent_spec.definition.knowledge:
            from legate.application.knowledge.index import indexed

            indexed(ctx, agent_spec.definition.knowledge)
        callbacks = {
            hook: found
            for hook in agent_spec.hooks
            if (found := find_callback(ctx, agent_spec, hook))
        }
        if ASK_REMOTE_AGENT in tools and not find_spec("a2a"):
            raise missing_extra("a2a")
        if agent_spec.definition.type != "llm":
            return cls(None, tools, callbacks, toolset)
        owner = agent_spec.model_owner or agent_spec
        named = owner.definition.model or ctx.settings.default_model
        given = () if other else agent_spec.fallback_models
        fallbacks = [adapters[each] if isinstance(each, str) else each for each in given]
        return cls(other or owner.model or adapters[named], tools, callbacks, toolset, fallbacks)
