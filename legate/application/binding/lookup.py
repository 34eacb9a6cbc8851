"""Find an agent by its name: in the program, in the project's files, or in the store."""

from __future__ import annotations

from legate.application.context import AppContext
from legate.application.definitions.spec import (
    AgentSpec,
    registered,
)
from legate.application.repositories.agents import open_agent
from legate.application.settings import load_settings


def saved_spec(ctx: AppContext, name: str) -> AgentSpec | None:
    agent = open_agent(ctx, name).aggregate
    return AgentSpec.of(agent.current.definition, saved=agent.current) if agent.exists else None


def program_specs(ctx: AppContext) -> list[AgentSpec]:
    """The program's agents of this store, oldest first."""
    default = load_settings().database
    return [each for each in registered() if (each.store or default) == ctx.settings.database]


def specs_named(ctx: AppContext, name: str) -> list[AgentSpec]:
    """The program's agents of this name, or else the project's."""
    found = [spec for spec in program_specs(ctx) if spec.name == name]
    if not found and name in ctx.project.agents:
        return [ctx.project.agents[name]]
    return found


def is_ambiguous(ctx: AppContext, name: str) -> bool:
    """True if agents of this name have different code.

    They may be bound to different customers, so a guess could act for the wrong one.
    """
    found = [_objects(spec) for spec in specs_named(ctx, name)]
    return any(objects != found[0] for objects in found)


def _objects(spec: AgentSpec) -> object:
    related = {name: _objects(other) for name, other in spec.related.items()}
    return spec.tools, spec.callbacks, related
