"""From an agent as written to one that can run."""

from __future__ import annotations

import threading
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from legate.application.casting import activated, blueprint_of
from legate.application.catalog import refuse_if_stopped
from legate.application.finding import find_session
from legate.application.recording import OnEvent
from legate.application.results import Question, Result
from legate.application.running import Runner
from legate.application.sources import Source
from legate.domain.agents import AgentDefinition
from legate.models.base import OnText
from legate.models.registry import resolve_model
from legate.runtime.effects import Cast
from legate.store.stream import Stream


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
        core = runner.core
        tools = source.all_tools(core)
        model = source.model or resolve_model(
            source.definition.model or core.settings.default_model
        )
        core.log  # noqa: B018  A store that will not open is worth knowing before a download.
        async with await activated(core, [model, *tools.values()]) as active:
            blueprint = blueprint_of(core, source, model.name, model.native_tools)
            cast = Cast(blueprint, model, tools, source.planner, source.parse_output)
            saved = await source.save(core)
            version = source.saved_version or saved.aggregate.current.version
            return cls(source, runner, cast, saved, version, active.pop_all())

    async def stop(self) -> None:
        await self.active.aclose()

    async def ask(
        self, question: Question, on_event: OnEvent | None, on_text: OnText | None = None
    ) -> Result:
        with self._reading:
            self.saved.refresh()
        self.saved.aggregate.current  # noqa: B018  Raises if the agent has been deleted.
        refuse_if_stopped(self.saved.aggregate)
        return await self.runner.ask(self.cast, self.version, question, on_event, on_text)

    async def resume(self, session_id: str, on_event: OnEvent | None) -> Result:
        name = find_session(self.runner.core.log, session_id).name
        return await self.runner.resume(name, on_event, self.source)
