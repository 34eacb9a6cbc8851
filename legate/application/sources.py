"""An agent as written: its definition, and the Python objects behind the names in it."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from legate.application.catalog import change_agent, find_tool, masked, open_agent
from legate.application.core import Core
from legate.application.settings import load_settings
from legate.domain.agents import AgentDefinition
from legate.domain.definition import Definition
from legate.domain.values import Json, canonical
from legate.models.base import Model
from legate.runtime.planner import Planner
from legate.store.stream import Stream
from legate.tools.builtin import BUILT_IN
from legate.tools.tool import Tool, spec_of

_alive: weakref.WeakKeyDictionary["Source", None] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Source:
    """`store` is None for the default one. `saved_version` is set if it came from the log."""

    definition: Definition
    file: Path | None
    tools: Mapping[str, Tool]
    model: Model | None
    planner: Planner | None
    parse_output: Callable[[Json], Any] | None
    typed_output: bool
    store: Path | None
    saved_version: int | None = None

    def all_tools(self, core: Core) -> dict[str, Tool]:
        agent, names = self.definition.name, self.definition.tools
        return {name: self.tools.get(name) or find_tool(core, name, agent) for name in names}

    async def save(self, core: Core) -> Stream[AgentDefinition]:
        """Save a new version if the definition, or the schema of a tool in code, has changed."""
        if self.saved_version:
            return open_agent(core, self.definition.name)
        own = [spec_of(tool) for name, tool in self.tools.items() if tool is not BUILT_IN.get(name)]
        parts = {"model": self.model, "planner": self.planner, "output_type": self.typed_output}
        origin = {
            "owner": core.project.label(self.file) if self.file else None,
            "tools": own,
            "code": [name for name, part in parts.items() if part],
        }
        definition, origin = masked(core, self.definition), canonical(origin, mask=core.masker())
        return await change_agent(
            core, definition.name, lambda agent: agent.define(definition, **origin)
        )


def register(source: Source) -> None:
    """Let decisions and replays find a program's agent by its name, for as long as it lives."""
    _alive[source] = None


def sources_named(core: Core, name: str) -> list[Source]:
    """The program's agents of this name and store, oldest first, or else the project's."""
    from legate.application.agent import source_of

    default = load_settings().database
    alive = (reference() for reference in _alive.keyrefs())
    found = [
        source
        for source in alive
        if source
        and source.definition.name == name
        and (source.store or default) == core.settings.database
    ]
    if not found and (agent := core.project.agents.get(name)):
        return [source_of(agent)]
    return found
