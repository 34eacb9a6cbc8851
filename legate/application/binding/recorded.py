"""Bind a recorded blueprint to this process's objects, to resume or fork its run."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from legate.application.binding.blueprints import on_model
from legate.application.binding.lookup import (
    BY_NAME,
    is_shared,
    saved_spec,
    speaks_for,
    spec_for_run,
)
from legate.application.binding.mcp_tools import Clients
from legate.application.binding.models import Models, activate_model, activated
from legate.application.binding.overrides import overridden, overriding_model
from legate.application.binding.parts import find_callback, find_deps
from legate.application.binding.team import Team, team_of
from legate.application.binding.toolsets import Toolset, toolset_of
from legate.application.context import AppContext
from legate.application.definitions.output_types import output_parser
from legate.application.definitions.registry import trusted
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.agents import open_agent, refuse_if_stopped
from legate.application.repositories.tools import all_tools
from legate.domain.agent.aggregate import AgentDefinition
from legate.domain.agent.definition import Definition, Hook
from legate.domain.agent.mcp import McpServer
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.messages import ToolSpec
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import RunStarted
from legate.models.base import Model
from legate.runtime.environment import BoundAgent
from legate.tools.mcp.toolset import tool_of
from legate.tools.plugins import installed_tools_of
from legate.tools.tool import Tool, spec_of

_RISK = ("read", "idempotent", "write")


@asynccontextmanager
async def bind_recorded(
    ctx: AppContext,
    recorded: Blueprint,
    started: RunStarted,
    imported: bool,
    given: AgentSpec | None = None,
    model: str | Model | None = None,
) -> AsyncIterator[BoundAgent]:
    """Find and activate a recorded run's objects, all on another `model` if one is given.

    What this process lacks is listed as missing: the run may never come to need it.
    """
    saved = {name: open_agent(ctx, name).aggregate for name in recorded.members}
    for agent in saved.values():
        refuse_if_stopped(agent)
    found, adapters = _find_team(ctx, recorded, started.instances, given), Models()
    outright = _own_team(given) if given else {}
    async with AsyncExitStack() as active:
        members, clients = [], await active.enter_async_context(aclosing(Clients(ctx)))
        for member in (recorded.but(team=()) if recorded.team else recorded, *recorded.team):
            name = member.definition.name
            spec, absent = found[name]
            spec = spec and overridden(spec)
            today = _today(member, spec, saved[name], name in outright, imported)
            servers = _servers(ctx, spec, today, name in outright, started.instances)
            if (chosen := trusted(ctx.settings.database, name)) and name not in outright:
                today = (overridden(chosen).definition, *today)
            search = _Search(
                ctx, member, imported, spec, absent, clients, saved[name], today, servers
            )
            members.append(await search.bind(active, adapters, model))
        team = members[0].with_team(members[1:]) if recorded.team else members[0]
        yield replace(team, instances=started.instances)


def _find_team(
    ctx: AppContext, recorded: Blueprint, instances: Collection[str], given: AgentSpec | None
) -> dict[str, tuple[AgentSpec | None, str]]:
    """For each recorded member, its code, and what to say of a part that is not in it."""
    name, lacks = recorded.definition.name, "this agent does not have it"
    root, absent = (given, lacks) if given else spec_for_run(ctx, name, instances)
    # A root that only stands in vouches for none of its team.
    vouches = root and (given or is_shared(ctx, root) or root.instance in instances)
    team, own = Team(), _own_team(root) if root and vouches else {}
    if root and recorded.team:
        with suppress(LegateError):  # The team of today need not be the recorded one.
            team = team_of(ctx, root)
    found = {name: (root, absent)}
    for member in recorded.members.keys() - {name}:
        spec, why = spec_for_run(ctx, member, instances)
        today, began = team.get(member), spec and spec.instance in instances
        if member in own and (given or not began):
            spec = own[member]
        elif today and not (today.instance or began):  # A file's, a saved one or a graph's node.
            spec = today
        if spec and today and spec.definition.model is None:
            spec = replace(spec, model_owner=today.model_owner)
        found[member] = spec, why
    return found


def _own_team(spec: AgentSpec) -> Team:
    """An agent, and those that it was given as objects."""
    below = (_own_team(other) for other in spec.related.values())
    return {name: each for team in below for name, each in team.items()} | {spec.name: spec}


def _today(
    recorded: Blueprint,
    spec: AgentSpec | None,
    saved: AgentDefinition,
    is_given: bool,
    imported: bool,
) -> tuple[Definition, ...]:
    """The definitions that bind a member now: its code's, and any version saved since its run."""
    written = [spec.definition] if spec else []
    is_newer = saved.exists and (imported or saved.current.version > recorded.version)
    return (*written, saved.current.definition) if is_newer and not is_given else (*written,)


def _servers(
    ctx: AppContext,
    spec: AgentSpec | None,
    today: tuple[Definition, ...],
    is_given: bool,
    instances: Collection[str],
) -> tuple[McpServer, ...]:
    """The entries that say where its servers are now. Another object's may be another user's."""
    if spec and spec.instance:
        return spec.definition.mcp_servers if is_given or speaks_for(ctx, spec, instances) else ()
    was_object = not spec and tuple(instances) not in ((), BY_NAME)
    return today[-1].mcp_servers if today and not was_object else ()


@dataclass
class _Search:
    """Finds one agent's objects. `absent` is the reason to give for one that it cannot find."""

    ctx: AppContext
    recorded: Blueprint
    imported: bool
    agent_spec: AgentSpec | None
    absent: str
    clients: Clients
    saved: AgentDefinition
    today: tuple[Definition, ...]
    servers: tuple[McpServer, ...]
    missing: dict[str, str] = field(default_factory=dict)

    async def bind(
        self, active: AsyncExitStack, adapters: Models, other: str | Model | None
    ) -> BoundAgent:
        toolset = self._toolset()
        blueprint, tools, model = self.recorded, self._tools(toolset), None
        planner = self.agent_spec.planner if self.agent_spec else None
        if blueprint.planner and not planner:
            self._note_missing("planner", self.absent)
        parse_output, callbacks = self._parser(), self._callbacks()
        active.push_async_exit(await activated(self.ctx, tools.values()))
        if blueprint.definition.type == "llm":
            try:
                given = other or self._own_model() or blueprint.model
                model = adapters[given] if isinstance(given, str) else given
                if self.imported and not other and isinstance(given, str):
                    self._check_local_model(given)
                is_alone = bool(other) or not blueprint.fallbacks
                await activate_model(self.ctx, active, model, is_alone)
            except LegateError as error:
                if other:
                    raise
                self._note_missing("model", error if model else self.absent)
            if other and model:
                blueprint = on_model(self.ctx, blueprint, model)
        return BoundAgent(
            blueprint,
            model,
            tools,
            planner,
            parse_output,
            callbacks,
            self.missing,
            gather=toolset.gather,
            fallbacks=[
                await self._fallback(active, adapters, position, each.model)
                for position, each in enumerate(blueprint.fallbacks)
            ],
            deps=self._deps(),
            goes_on=True,
            today=self.today,
            is_deleted=bool(self.saved.versions) and not self.saved.exists,
        )

    async def _fallback(
        self, active: AsyncExitStack, adapters: Models, position: int, name: str
    ) -> Model | None:
        own = self.agent_spec.fallback_models if self.agent_spec else []
        alike = (each for each in own[position:] + own if isinstance(each, Model))
        model = next((each for each in alike if each.name == name), None)
        try:
            if not model and self.imported and name not in own:
                raise ConfigurationError(f"no agent here falls back to {name}")
            model = model or adapters[name]
            await activate_model(self.ctx, active, model, is_alone=False)
        except LegateError as error:
            self._note_missing(f"fallback model {name}", error if model else self.absent)
        return model

    def _note_missing(self, part: str, reason: object) -> None:
        self.missing[part] = f"the run needs its {part}, and {reason}"

    def _toolset(self) -> Toolset:
        """Build the toolsets. An imported session must not choose what is read or started."""
        definition = self.recorded.definition
        if self.imported:
            agent_spec = self.agent_spec or saved_spec(self.ctx, definition.name)
            definition = agent_spec.definition if agent_spec else Definition(name=definition.name)
        try:
            return toolset_of(self.ctx, definition)
        except LegateError as error:
            self.absent = str(error)
            return Toolset()

    def _tools(self, toolset: Toolset) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        own = (
            self.agent_spec.tools
            if self.agent_spec
            else installed_tools_of(self.recorded.definition.name)
        )
        added = {n: t for n, t in toolset.tools.items() if n not in self.recorded.definition.tools}
        own = {**own, **added}
        for spec in self.recorded.tools:
            if spec.kind == "delegation":
                continue
            if self.recorded.host:
                self._note_missing(f"tool {spec.name}", f"only {self.recorded.host} has it")
            elif spec.server:
                tools |= self._remote(spec)
            elif not (tool := own.get(spec.name) or all_tools(self.ctx).get(spec.name)) or (
                spec.name not in own and self._is_namesake(spec, tool)
            ):
                self._note_missing(f"tool {spec.name}", self.absent)
            elif _RISK.index(tool.effect) > _RISK.index(spec.effect):
                reason = f"its effect has changed from {spec.effect} to {tool.effect}"
                self._note_missing(f"tool {spec.name}", reason)
            else:
                tools[spec.name] = tool
        return tools

    def _is_namesake(self, spec: ToolSpec, tool: Tool) -> bool:
        """True if the run had a Python object, and this tool of the same name is not like it."""
        version = next((v for v in self.saved.versions if v.version == self.recorded.version), None)
        was_object = self.imported or not version or any(t.name == spec.name for t in version.tools)
        return was_object and spec_of(tool).parameters != spec.parameters

    def _remote(self, spec: ToolSpec) -> dict[str, Tool]:
        """Find an MCP tool. An imported session must not choose the server."""
        definition = self.recorded.definition
        server = next((each for each in definition.mcp_servers if each.name == spec.server), None)
        if self.imported:
            agent_spec = self.agent_spec or saved_spec(self.ctx, definition.name)
            server = server if agent_spec and server in agent_spec.definition.mcp_servers else None
        if server:
            server = next((each for each in self.servers if each.name == spec.server), server)
            entries = (each for now in self.today for each in now.mcp_servers)
            rules = [each for each in entries if each.name == spec.server]
            return {spec.name: tool_of(spec, self.clients.of(server), rules)}
        self._note_missing(
            f"tool {spec.name}", f"no agent {definition.name!r} here has that MCP server"
        )
        return {}

    def _parser(self) -> Callable[..., Any] | None:
        agent_spec, definition = self.agent_spec, self.recorded.definition
        if (
            agent_spec
            and not agent_spec.saved
            and agent_spec.definition.output_type == definition.output_type
        ):
            return agent_spec.parse_output
        if self.recorded.typed_output:
            self._note_missing("output_type", self.absent)
        elif definition.output_type:
            return output_parser(definition.output_type, f"agent {definition.name!r}")[1]
        return None

    def _callbacks(self) -> dict[Hook, Callable[..., Any]]:
        """Find the callbacks. An imported session must not choose what this process imports."""
        callbacks, definition = {}, self.recorded.definition
        for hook in self.recorded.callbacks:
            if definition.callback_path(hook) and not self.imported:
                agent_spec: AgentSpec | None = AgentSpec(definition)
            else:
                agent_spec = self.agent_spec or saved_spec(self.ctx, definition.name)
            try:
                if agent_spec and (function := find_callback(self.ctx, agent_spec, hook)):
                    callbacks[hook] = function
                else:
                    self._note_missing(f"{hook}_callback", self.absent)
            except ConfigurationError as error:
                self._note_missing(f"{hook}_callback", error)
        return callbacks

    def _deps(self) -> Callable[..., Any] | None:
        """Find today's factory, as today's tools are to use it, or else the recorded one."""
        definition = self.recorded.definition
        agent_spec = self.agent_spec or saved_spec(self.ctx, definition.name)
        if definition.deps and not (self.imported or (agent_spec and agent_spec.has_deps)):
            agent_spec = AgentSpec(definition)
        try:
            factory, why = find_deps(self.ctx, agent_spec) if agent_spec else None, self.absent
        except ConfigurationError as error:
            factory, why = None, str(error)
        if not factory and (self.recorded.has_deps or (agent_spec and agent_spec.has_deps)):
            self._note_missing("deps factory", why)
        return factory

    def _own_model(self) -> str | Model | None:
        if self.agent_spec and (overriding := overriding_model(self.agent_spec)):
            return overriding
        model = self.agent_spec and (self.agent_spec.model_owner or self.agent_spec).model
        return model if model and model.name == self.recorded.model else None

    def _check_local_model(self, model: str) -> None:
        """Reject a local model that only an imported session names."""
        named = (
            self.agent_spec and (self.agent_spec.model_owner or self.agent_spec).definition.model
        )
        if model.startswith("local/") and model not in (self.ctx.settings.model, named):
            raise ConfigurationError(
                f"an imported session uses {model} only if LEGATE_MODEL names it"
            )
