"""Commands and queries on saved agents."""

from __future__ import annotations

import builtins
import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from legate.application.agent import Agent, agent_of, in_app, source_of
from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.catalog import change_agent, masked, open_agent
from legate.application.core import Core
from legate.application.sources import Source, saved_source
from legate.application.teams import source_named, team_of
from legate.domain.agents import AgentDefined, AgentDefinition
from legate.domain.definition import Definition
from legate.domain.errors import AgentNotFoundError, ConfigurationError, DefinitionStoreError
from legate.domain.events import DomainEvent
from legate.domain.flowcharts import flowchart
from legate.domain.names import unknown
from legate.domain.values import Frozen
from legate.store.rows import to_datetime
from legate.store.stream import Stream

if TYPE_CHECKING:
    from legate.application.app import Legate

OWN_NAMESPACE = "legate/"
"""Of the agents that Legate itself runs. Lists leave them out."""


class AgentRow(Frozen):
    """`status` is `running` while the agent takes runs; `owner` is the file that defines it.

    A workflow that names no model has an empty `model`.
    """

    name: str
    description: str
    status: Literal["running", "stopped"]
    model: str
    tools: list[str]
    version: int
    owner: str | None
    definition: Definition


class VersionRow(Frozen):
    """`changed` names the keys that differ from the version before."""

    version: int
    time: datetime
    actor: str
    owner: str | None
    restored_from: int | None
    changed: list[str]
    definition: Definition


@type_checked
class Agents:
    """The first call saves what has changed in the project's files."""

    def __init__(self, core: Core, app: Legate) -> None:
        self._core = core
        self._app = app
        self._project_saved = False
        self._precondition: Callable[[AgentDefinition], object] = lambda agent: None

    def list(self) -> builtins.list[AgentRow]:
        self._save_project()
        return [self._row(a) for a in self._existing() if not a.name.startswith(OWN_NAMESPACE)]

    def status(self, name: str) -> AgentRow:
        return self._row(self._open(name).aggregate)

    def get(self, name: str) -> Agent:
        """The agent, ready to be asked."""
        current = self._open(name).aggregate.current
        if agent := self._core.project.agents.get(name):
            return in_app(agent, self._app)
        source = Source.of(current.definition, saved=current)
        source.check_within_reach(self._core)
        return agent_of(source, self._app)

    def save(self, /, name: str, **fields: Any) -> AgentRow:
        """Create an agent, or change the keys given. A key set to None returns to its default.

        A key such as `budget.run_tokens` changes that part, and keeps the others.
        """
        self._save_project()

        def decide(agent: AgentDefinition) -> Sequence[DomainEvent]:
            known = agent.current.definition.model_dump() if agent.exists else {}
            for key, value in fields.items():
                outer, _, inner = key.partition(".")
                if inner and isinstance(parts := known.get(outer) or {}, dict):
                    known[outer] = parts | {inner: value}
                else:
                    known[key] = value
            merged = Definition.parse(known | {"name": name}, f"agent {name!r}")
            return self._define(agent, merged)

        return self._change(name, decide)

    def import_file(self, file: str | os.PathLike[str]) -> AgentRow:
        """Save the definition in a YAML or JSON file. The file does not become its owner."""
        from legate.application.definition_files import read_definition

        definition = read_definition(Path(file))
        self._save_project()
        return self._change(
            definition.name, lambda agent: self._define(agent, definition, file=Path(file))
        )

    def export(self, name: str, format: Literal["yaml", "json", "mermaid"] = "yaml") -> str:
        """The definition, or a Mermaid flowchart of the agent and its team."""
        from legate.application.definition_files import write_definition

        if format not in ("yaml", "json", "mermaid"):
            raise ConfigurationError(f"the format is yaml, json or mermaid, not {format!r}")
        if format == "mermaid":
            return flowchart(team_definitions(self._core, self.status(name).definition))
        return write_definition(self.status(name).definition, as_json=format == "json")

    def history(self, name: str) -> builtins.list[VersionRow]:
        """Every version, oldest first. A deleted agent keeps its history."""
        self._save_project()
        log, stream = self._core.log, open_agent(self._core, name)
        if not stream.version:
            raise self._not_found(name)
        rows, before = [], Definition(name=name)
        for _, _, event, time, actor_id, _ in log.read(stream.name):
            if isinstance(event, AgentDefined):
                rows.append(
                    VersionRow(
                        time=to_datetime(time),
                        actor=log.actor_name(actor_id),
                        changed=[k for k, v in event.definition if v != getattr(before, k)],
                        **event.model_dump(exclude={"name", "tools", "code"}),
                    )
                )
                before = event.definition
        return rows

    def rollback(self, name: str, version: int) -> AgentRow:
        """Save an earlier version's definition as the newest."""
        self._open(name)
        return self._change(
            name, lambda agent: self._define(agent, agent.version(version).definition, version)
        )

    def start(self, name: str) -> AgentRow:
        """Check that the agent loads and connects, and let it take runs."""
        self._open(name)
        with agent_of(source_named(self._core, name), self._app):
            return self._change(name, lambda saved: saved.set_stopped(False))

    def stop(self, name: str) -> AgentRow:
        """Refuse new runs of the agent, in every process, until `start`."""
        self._open(name)
        return self._change(name, lambda saved: saved.set_stopped(True))

    def delete(self, name: str) -> None:
        """Its sessions and its history stay."""
        owner = self._open(name).aggregate.current.owner
        if name in self._core.project.agents:
            raise DefinitionStoreError(
                f"agent {name!r} is defined in {owner}; remove it there first, and then delete it "
                "again, as its saved version stays until you do"
            )
        self._commit(name, AgentDefinition.delete)

    def _define(
        self,
        agent: AgentDefinition,
        definition: Definition,
        restored_from: int | None = None,
        file: Path | None = None,
    ) -> Sequence[DomainEvent]:
        owner = agent.current.owner if agent.exists else None
        if owner and self._core.project.has_file(owner):
            raise DefinitionStoreError(f"agent {agent.name!r} is defined in {owner}; edit it there")
        # Its delegates may be saved later, as two agents can delegate to each other.
        team = team_of(self._core, Source.of(definition, file=file), delegates=False)
        for source in (each for each in team.values() if each.graph or each.name == agent.name):
            source.check_new(self._core)
        return agent.define(masked(self._core, definition), restored_from=restored_from)

    def _change(
        self, name: str, decide: Callable[[AgentDefinition], Sequence[DomainEvent]]
    ) -> AgentRow:
        return self._row(self._commit(name, decide))

    def _commit(
        self, name: str, decide: Callable[[AgentDefinition], Sequence[DomainEvent]]
    ) -> AgentDefinition:
        def checked(agent: AgentDefinition) -> Sequence[DomainEvent]:
            self._precondition(agent)
            return decide(agent)

        return run_blocking(change_agent(self._core, name, checked)).aggregate

    def _open(self, name: str) -> Stream[AgentDefinition]:
        self._save_project()
        stream = open_agent(self._core, name)
        if not stream.aggregate.exists:
            raise self._not_found(name)
        return stream

    def _not_found(self, name: str) -> AgentNotFoundError:
        message, settings = (
            unknown("agent", name, (a.name for a in self._existing())),
            self._core.settings,
        )
        if not settings.project:
            message += (
                " (this folder is no project, as there is no legate.toml here or above; "
                f"the store is {settings.database})"
            )
        return AgentNotFoundError(message)

    def _existing(self) -> builtins.list[AgentDefinition]:
        names = self._core.log.names("agent")
        agents = (open_agent(self._core, each.name).aggregate for each in names)
        return [agent for agent in agents if agent.exists]

    def _save_project(self) -> None:
        if not self._project_saved:
            for agent in self._core.project.agents.values():
                run_blocking(source_of(agent).save(self._core))
            self._project_saved = True

    def _row(self, agent: AgentDefinition) -> AgentRow:
        definition = agent.current.definition
        return AgentRow(
            name=agent.name,
            description=definition.description,
            status="stopped" if agent.stopped else "running",
            model=definition.model
            or self._core.settings.default_model * (definition.type == "llm"),
            tools=list(definition.tools),
            version=agent.current.version,
            owner=agent.current.owner,
            definition=definition,
        )


def provided(agents: Agents, precondition: Callable[[AgentDefinition], object]) -> Agents:
    """The same commands, which `precondition` may stop by raising. No change can come between."""
    agents._save_project()
    conditional = copy.copy(agents)
    conditional._precondition = precondition
    return conditional


def define(agents: Agents, definition: Definition) -> AgentRow:
    """Create an agent, or replace its whole definition."""
    agents._save_project()
    return agents._change(definition.name, lambda agent: agents._define(agent, definition))


def on_model(agents: Agents, name: str, model: str | None) -> Agent:
    """A new object for the agent, whose whole team uses `model` if one is given."""
    return agent_of(replace(source_of(agents.get(name)), other_model=model), agents._app)


def team_definitions(core: Core, root: Definition) -> dict[str, Definition]:
    """Of every agent that its run can come to, its own first."""
    return {name: member.definition for name, member in team_of(core, Source.of(root)).items()}


def only_program(core: Core, name: str) -> str | None:
    """The program that alone has Python objects which the agent needs, if there is one."""
    if name in core.project.agents or not (root := saved_source(core, name)):
        return None
    for member in team_of(core, root).values():
        if member.saved and member.out_of_reach(core):
            return member.saved.owner or "the program that defined it"
    return None
