"""Find and check the tools and callbacks that an agent's definition names, and save it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from legate.application.binding.removed import project_of
from legate.application.binding.toolsets import toolset_of
from legate.application.context import AppContext
from legate.application.credentials.webhook_secrets import check_secret
from legate.application.definitions.spec import (
    AgentSpec,
)
from legate.application.repositories.agents import change_agent, masked, open_agent
from legate.application.repositories.tools import find_tool
from legate.domain.agent.aggregate import AgentDefinition
from legate.domain.agent.definition import Hook
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.messages import ToolSpec
from legate.domain.values import canonical
from legate.models.registry import resolve_model
from legate.runtime.effects.callbacks import PARAMETERS
from legate.store.commands import Decide
from legate.store.stream import Stream
from legate.tools.builtin import BUILT_IN
from legate.tools.tool import Tool, spec_of


def find_agent_tool(ctx: AppContext, agent_spec: AgentSpec, name: str) -> Tool:
    try:
        return agent_spec.tools.get(name) or find_tool(ctx, name)
    except NotFoundError as error:
        has_servers = bool(agent_spec.definition.mcp_servers)
        hint = "; an MCP server's tools are chosen in its own `tools`" if has_servers else ""
        raise NotFoundError(f"{agent_spec.where}: {error}{hint}") from None


def tool_spec(ctx: AppContext, agent_spec: AgentSpec, name: str) -> ToolSpec:
    return _unreachable_tools(ctx, agent_spec).get(name) or spec_of(
        find_agent_tool(ctx, agent_spec, name)
    )


def find_callback(ctx: AppContext, agent_spec: AgentSpec, hook: Hook) -> Callable[..., Any] | None:
    path, where = agent_spec.definition.callback_path(hook), f"{agent_spec.where}: {hook}_callback"
    function = ctx.project.function(path, where) if path else agent_spec.callbacks.get(hook)
    return _taking(PARAMETERS[hook], function, where)


def find_deps(ctx: AppContext, agent_spec: AgentSpec) -> Callable[..., Any] | None:
    path, where = agent_spec.definition.deps, f"{agent_spec.where}: deps"
    function = ctx.project.function(path, where) if path else agent_spec.deps
    return _taking(("context",), function, where)


def _taking(
    parameters: tuple[str, ...], function: Callable[..., Any] | None, where: str
) -> Callable[..., Any] | None:
    if function:
        try:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(function).bind(*parameters)
        except TypeError:
            raise ConfigurationError(f"{where} must take ({', '.join(parameters)})") from None
    return function


def check_names(ctx: AppContext, agent_spec: AgentSpec) -> None:
    """Raise unless each tool, callback and credential that it names can be found."""
    for name in agent_spec.definition.tools:
        tool_spec(ctx, agent_spec, name)
    for hook in agent_spec.hooks:
        find_callback(ctx, agent_spec, hook)
    find_deps(ctx, agent_spec)
    toolset_of(ctx, agent_spec.definition)
    _check_webhook_secret(ctx, agent_spec)


def check_new(ctx: AppContext, agent_spec: AgentSpec) -> None:
    """Check a definition that is about to be saved: its names, and its model's too."""
    check_names(ctx, agent_spec)
    if agent_spec.definition.model is not None:
        resolve_model(agent_spec.definition.model)


def out_of_reach(ctx: AppContext, agent_spec: AgentSpec) -> list[str]:
    """The parts of a saved agent that only the program that defined it has."""
    tools = (f"tool {name}" for name in _unreachable_tools(ctx, agent_spec))
    return [*tools, *agent_spec.saved.code] if agent_spec.saved else []


def check_within_reach(ctx: AppContext, agent_spec: AgentSpec) -> None:
    if agent_spec.saved and (missing := out_of_reach(ctx, agent_spec)):
        raise ConfigurationError(
            f"agent {agent_spec.name!r} needs Python objects ({', '.join(missing)}) that only "
            f"{agent_spec.saved.owner or 'the program that defined it'} has; run it from there, "
            "or define it in a project's agents/ folder"
        )


async def save_definition(ctx: AppContext, agent_spec: AgentSpec) -> Stream[AgentDefinition]:
    """Save a new version if the definition, or the schema of a tool in code, has changed."""
    if agent_spec.saved:
        return open_agent(ctx, agent_spec.name)
    return await change_agent(ctx, agent_spec.name, definition_command(ctx, agent_spec))


def definition_command(ctx: AppContext, agent_spec: AgentSpec) -> Decide[AgentDefinition]:
    """Return the command that brings a saved agent up to date with its file or its code."""
    own = [
        spec_of(tool) for name, tool in agent_spec.tools.items() if tool is not BUILT_IN.get(name)
    ]
    owner = ctx.project.label(agent_spec.file) if agent_spec.file else None
    origin = canonical({"owner": owner, "tools": own, "code": agent_spec.code}, mask=ctx.masker())
    definition = masked(ctx, agent_spec.definition)

    def decide(agent: AgentDefinition) -> list[DomainEvent]:
        if events := agent.define(definition, **origin, project=project_of(ctx, agent_spec)):
            _check_webhook_secret(ctx, agent_spec)
        return events

    return decide


def _check_webhook_secret(ctx: AppContext, agent_spec: AgentSpec) -> None:
    """Refuse a secret that was given in place of its name, before it reaches the log."""
    if (webhook := agent_spec.definition.webhook) and webhook.secret:
        check_secret(ctx, webhook.secret, f"{agent_spec.where}: webhook.secret")


def _unreachable_tools(ctx: AppContext, agent_spec: AgentSpec) -> dict[str, ToolSpec]:
    kept = agent_spec.saved.tools if agent_spec.saved else ()
    return {spec.name: spec for spec in kept if spec.name not in ctx.project.tools}
