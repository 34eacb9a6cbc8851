"""Changing an agent's saved definition, and finding tools by name."""

import shlex
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from legate.application.core import Core
from legate.domain.agents import AgentDefinition
from legate.domain.definition import Definition
from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.names import unknown
from legate.domain.values import canonical
from legate.store.stream import Stream, change
from legate.tools.builtin import BUILT_IN
from legate.tools.plugins import InstalledTools
from legate.tools.tool import Tool


def open_agent(core: Core, name: str) -> Stream[AgentDefinition]:
    return Stream(core.log, "agent", canonical(name), AgentDefinition(name))


async def change_agent(
    core: Core, name: str, decide: Callable[[AgentDefinition], Sequence[DomainEvent]]
) -> Stream[AgentDefinition]:
    opening = partial(open_agent, core, name)
    return await change(opening, lambda stream: decide(stream.aggregate), await core.actor_id())


def refuse_if_stopped(agent: AgentDefinition) -> None:
    if agent.stopped:
        start = shlex.join(["legate", "agent", "start", agent.name])
        raise ConflictError(f"agent {agent.name!r} is stopped; `{start}` starts it")


def masked(core: Core, definition: Definition) -> Definition:
    return Definition.model_validate(canonical(definition, "the definition", core.masker()))


def all_tools(core: Core) -> Mapping[str, Tool]:
    """A project's tool takes the place of a built-in one, and that of an installed one."""
    sources: list[Any] = [core.project.tools, BUILT_IN, InstalledTools()]
    return ChainMap(*sources)


def find_tool(core: Core, name: str) -> Tool:
    tools = all_tools(core)
    if name not in tools:
        raise NotFoundError(unknown("tool", name, tools))
    return tools[name]
