"""From an agent as written to one that can run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from legate.application import lifecycle
from legate.application.catalog import change_agent, find_tool, masked, open_agent
from legate.application.core import Core
from legate.application.recording import OnEvent
from legate.application.running import Cast, Question, Result, Runner
from legate.application.settings import with_dotenv_hint
from legate.domain.agents import AgentDefinition
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.events import Blueprint
from legate.domain.values import Json, canonical
from legate.models.base import Model, OnText
from legate.models.registry import resolve_model
from legate.runtime.planner import Planner
from legate.runtime.prompts import prompts_for
from legate.store.log import Stream
from legate.tools.builtin import BUILT_IN
from legate.tools.tool import Tool, spec_of


@dataclass(frozen=True)
class Source:
    """A definition and the objects behind its names. `saved_version` if it came from the log."""

    definition: Definition
    file: Path | None
    tools: Mapping[str, Tool]
    model: Model | None
    planner: Planner | None
    parse_output: Callable[[Json], Any] | None
    typed_output: bool
    saved_version: int | None = None

    @property
    def code(self) -> tuple[str, ...]:
        """The parts that the saved definition cannot bring back."""
        tools = [f"tool {name}" for name, t in self.tools.items() if t is not BUILT_IN.get(name)]
        others = {"model": self.model, "planner": self.planner, "output_type": self.typed_output}
        return (*tools, *(name for name, part in others.items() if part))

    async def save(self, core: Core) -> Stream[AgentDefinition]:
        """Save a new version if the definition has changed."""
        if self.saved_version:
            return open_agent(core, self.definition.name)
        owner = canonical(core.project.label(self.file)) if self.file else None
        return await change_agent(
            core,
            self.definition.name,
            lambda agent: agent.define(masked(core, self.definition), owner, self.code),
        )


@dataclass
class Started:
    source: Source
    runner: Runner
    cast: Cast
    saved: Stream[AgentDefinition]
    version: int
    active: AsyncExitStack
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    async def start(cls, source: Source, runner: Runner) -> Started:
        """Nothing is saved unless all that the agent needs is there."""
        core, definition = runner.core, source.definition
        tools = {
            name: source.tools.get(name) or find_tool(core, name, definition.name)
            for name in definition.tools
        }
        model = source.model or resolve_model(definition.model or core.settings.default_model)
        core.log  # noqa: B018  A store that will not open is worth knowing before a download.
        async with AsyncExitStack() as undo:
            try:
                active = await lifecycle.activate([model, *tools.values()])
            except ConfigurationError as error:
                raise with_dotenv_hint(error, core.settings) from None
            undo.push_async_exit(active)
            blueprint = Blueprint(
                definition=definition,
                model=model.name,
                native_tools=model.native_tools,
                tools=tuple(map(spec_of, tools.values())),
                prompts=prompts_for(definition, model.native_tools, source.planner is not None),
                planner=source.planner and type(source.planner).__qualname__,
            )
            blueprint = Blueprint.model_validate(canonical(blueprint, "the agent", core.masker()))
            saved = await source.save(core)
            undo.pop_all()
        cast = Cast(blueprint, model, tools, source.planner, source.parse_output)
        version = source.saved_version or saved.aggregate.current.version
        return cls(source, runner, cast, saved, version, active)

    async def stop(self) -> None:
        await self.active.aclose()

    async def ask(
        self, question: Question, on_event: OnEvent | None, on_text: OnText | None = None
    ) -> Result:
        with self._reading:
            self.saved.refresh()
        name = self.saved.aggregate.current.name
        if self.saved.aggregate.stopped:
            raise ConflictError(f"agent {name!r} is stopped; `legate agent start {name}` starts it")
        return await self.runner.run(self.cast, self.version, question, on_event, on_text)
