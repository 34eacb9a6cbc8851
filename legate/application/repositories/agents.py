"""Load and change an agent's saved definition."""

import shlex

from legate.application.context import AppContext
from legate.domain.agent.aggregate import AgentDefinition
from legate.domain.agent.definition import Definition
from legate.domain.errors import ConflictError
from legate.domain.values import canonical
from legate.store.commands import Decide
from legate.store.stream import Stream


def open_agent(ctx: AppContext, name: str) -> Stream[AgentDefinition]:
    return Stream(ctx.log, "agent", canonical(name), AgentDefinition(name))


async def change_agent(
    ctx: AppContext, name: str, decide: Decide[AgentDefinition]
) -> Stream[AgentDefinition]:
    stream = open_agent(ctx, name)
    await ctx.execute(stream, decide)
    return stream


def refuse_if_stopped(agent: AgentDefinition) -> None:
    if agent.stopped:
        start = shlex.join(["legate", "agent", "start", agent.name])
        raise ConflictError(f"agent {agent.name!r} is stopped; `{start}` starts it")


def masked(ctx: AppContext, definition: Definition) -> Definition:
    """Return the definition with every known secret masked, as it is to be saved."""
    return Definition.model_validate(canonical(definition, "the definition", ctx.masker()))
