"""From an agent as written to one that can run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, NamedTuple

from legate.application import logs
from legate.application.blueprints import Traits, blueprint_of
from legate.application.casting import Adapters, activated
from legate.application.catalog import refuse_if_stopped
from legate.application.core import Core
from legate.application.discovery import Clients, Discovery
from legate.application.equipment import Equipment, equipment_of
from legate.application.finding import find_session, user_of
from legate.application.recording import OnEvent
from legate.application.results import Question, Result
from legate.application.running import Runner
from legate.application.sources import Source
from legate.application.teams import team_of
from legate.domain.agents import AgentDefined, AgentDefinition
from legate.domain.definition import ASK_REMOTE_AGENT, Hook
from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown
from legate.extras import missing_extra
from legate.models.base import Model, OnText
from legate.runtime.effects import Cast
from legate.store.stream import Stream
from legate.tools.builtin import check_job_status
from legate.tools.tool import Tool


@dataclass
class Started:
    """`saved` are the definitions of the agent and its team; `stored` came from the log."""

    source: Source
    runner: Runner
    team: Cast
    discovery: Discovery
    saved: list[Stream[AgentDefinition]]
    stored: list[AgentDefined]
    active: AsyncExitStack
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    async def start(
        cls, source: Source, runner: Runner, adapt: Callable[[Source], Source] | None = None
    ) -> Started:
        """Nothing is saved unless all that the team needs is there.

        Each member runs as `adapt` makes it, and is saved as it was written.
        """
        core, adapters = runner.core, Adapters()
        written = team_of(core, source)
        team = {name: adapt(each) for name, each in written.items()} if adapt else written
        other = adapters[source.other_model] if source.other_model else None
        parts = {name: _Parts.of(core, member, adapters, other) for name, member in team.items()}
        core.log  # noqa: B018  A store that will not open is worth knowing before a download.
        objects = [part for each in parts.values() for part in (each.model, *each.tools.values())]
        async with await activated(core, objects) as active:
            saved = {
                name: await each.save(core) for name, each in written.items() if not each.graph
            }
            casts = []
            for name, member in team.items():
                model, tools, callbacks, equipment = parts[name]
                defined = member.saved or (None if member.graph else saved[name].aggregate.current)
                blueprint = blueprint_of(
                    core,
                    member,
                    team,
                    Traits.of(model),
                    equipment,
                    defined.version if defined else 0,
                )
                if any(spec.kind == "job_status" for spec in blueprint.tools):
                    tools.setdefault(check_job_status.name, check_job_status)
                casts.append(
                    Cast(
                        blueprint,
                        model,
                        tools,
                        member.planner,
                        member.parse_output,
                        callbacks,
                        gather=equipment.gather,
                    )
                )
            stored = [member.saved for member in team.values() if member.saved]
            clients = await active.enter_async_context(aclosing(Clients(core)))
            cast = casts[0].with_team(casts[1:])
            discovery = Discovery(core, cast, clients)
            return cls(
                source, runner, cast, discovery, list(saved.values()), stored, active.pop_all()
            )

    def __post_init__(self) -> None:
        self._skills_version = self._skills_now()

    def _skills_now(self) -> int:
        if not any(each.definition.skills for each in self.team.blueprint.members.values()):
            return 0
        from legate.application.skills import refreshes

        return refreshes(self.runner.core).version

    async def cast(self, question: Question | None = None) -> Cast:
        """With the tools that MCP servers offer now, which starts those that were never asked."""
        user_id = question.user_id if question else None
        if question and user_id is None and self.discovery.has_servers:
            user_id = user_of(self.runner.core.log, question.session_id)
        return await self.discovery.cast(user_id)

    async def stop(self) -> None:
        await self.active.aclose()

    def is_outdated(self) -> bool:
        """Whether the skills, or an agent of the team that lives in the store, have changed."""
        if self._skills_version != self._skills_now():
            return True
        with self._reading:
            for saved in self.saved:
                saved.refresh()
        now = {saved.aggregate.name: saved.aggregate for saved in self.saved}
        return any(not now[old.name].exists or now[old.name].current != old for old in self.stored)

    def check(self, question: Question) -> None:
        """Raise unless the team takes this message now."""
        target, allowed = question.transfer_to, self.source.definition.delegates
        if target is not None and target not in allowed:
            raise ConfigurationError(
                f"{self.source.where} may hand a task only to its sub_agents and those in "
                f"can_delegate_to: {unknown('agent', target, allowed)}"
            )
        for saved in self.saved:
            with self._reading:
                saved.refresh()
            saved.aggregate.current  # noqa: B018  Raises if the agent has been deleted.
            refuse_if_stopped(saved.aggregate)

    async def ask(
        self, question: Question, on_event: OnEvent | None, on_text: OnText | None = None
    ) -> Result:
        self.check(question)
        with logs.about(question.session_id, question.run_id):
            return await self.runner.ask(await self.cast(question), question, on_event, on_text)

    async def resume(self, session_id: str, on_event: OnEvent | None) -> Result:
        name = find_session(self.runner.core.log, session_id, to_change=True).name
        return await self.runner.resume(name, on_event, self.source)


class _Parts(NamedTuple):
    model: Model | None
    tools: dict[str, Tool]
    callbacks: dict[Hook, Callable[..., Any]]
    equipment: Equipment

    @classmethod
    def of(cls, core: Core, source: Source, adapters: Adapters, other: Model | None) -> _Parts:
        source.check_within_reach(core)
        tools = {name: source.tool(core, name) for name in source.definition.tools}
        equipment = equipment_of(core, source.definition, source.place)
        tools = equipment.tools | tools
        if source.definition.knowledge:
            from legate.application.knowledge import indexed

            indexed(core, source.definition.knowledge)
        callbacks = {hook: found for hook in source.hooks if (found := source.callback(core, hook))}
        if ASK_REMOTE_AGENT in tools and not find_spec("a2a"):
            raise missing_extra("a2a")
        if source.definition.type != "llm":
            return cls(None, tools, callbacks, equipment)
        owner = source.lender or source
        named = owner.definition.model or core.settings.default_model
        return cls(other or owner.model or adapters[named], tools, callbacks, equipment)
