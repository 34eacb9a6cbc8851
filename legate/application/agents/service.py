"""Commands and queries on saved agents."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

from legate.application.agents.agent import Agent, agent_of, in_app
from legate.application.arguments import type_checked
from legate.application.binding.lookup import saved_spec
from legate.application.binding.parts import (
    check_new,
    check_within_reach,
    definition_command,
    out_of_reach,
    save_definition,
)
from legate.application.binding.removed import is_removed, refuse_if_removed
from legate.application.binding.team import spec_named, team_of
from legate.application.bootstrap import Application
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec, agent_spec_of
from legate.application.repositories.agents import change_agent, masked, open_agent
from legate.application.sync import run_blocking, threaded
from legate.domain.agent.aggregate import AgentDefined, AgentDefinition
from legate.domain.agent.definition import Definition
from legate.domain.errors import AgentNotFoundError, ConfigurationError, DefinitionStoreError
from legate.domain.events import DomainEvent
from legate.domain.validation import unknown
from legate.domain.values import Frozen, canonical
from legate.formatting.flowchart import flowchart
from legate.models.registry import resolve_model
from legate.store.commands import Decide
from legate.store.rows import to_datetime

OWN_NAMESPACE = "legate/"
"""The namespace of the agents that Legate itself runs. Lists leave them out."""

Precondition = Callable[[AgentDefinition], object]
"""Sees the agent just before a command, with no change in between, and raises to refuse it."""


class AgentRow(Frozen):
    """An agent's current definition, and whether it takes runs."""

    name: str
    description: str
    status: Literal["running", "stopped"]
    """`running` while the agent takes runs."""
    model: str
    """Empty for a workflow that names no model."""
    tools: list[str]
    version: int
    owner: str | None
    """The file that defines the agent."""
    definition: Definition


class VersionRow(Frozen):
    """One version of an agent."""

    version: int
    time: datetime
    actor: str
    owner: str | None
    restored_from: int | None
    changed: list[str]
    """The keys that differ from the version before."""
    definition: Definition
    saved: bool = True
    """False for a change that only the project's file has. It has the file's time and no actor."""


@type_checked
class Agents:
    """The saved agents and the project's.

    A query shows a project's agent as its file has it, with the version that saving would give,
    and writes nothing. The file's definition is saved by a command on the agent, or when it starts.
    """

    def __init__(self, ctx: AppContext, app: Application) -> None:
        self._ctx = ctx
        self._app = app
        self._from_project: dict[str, Agent] = {}

    def list(self) -> builtins.list[AgentRow]:
        """Return every agent, in order of name."""
        agents = sorted(self._current().items())
        return [self._row(agent) for name, agent in agents if not name.startswith(OWN_NAMESPACE)]

    def status(self, name: str) -> AgentRow:
        """Return an agent's definition, and whether it takes runs."""
        if not (agent := self._current(canonical(name)).get(name)):
            raise self._not_found(name)
        return self._row(agent)

    def get(self, name: str) -> Agent:
        """Return the agent, ready to be asked."""
        if spec := self._ctx.project.agents.get(name):
            if name not in self._from_project:
                self._from_project[name] = in_app(spec, self._app)
            return self._from_project[name]
        if not (spec := saved_spec(self._ctx, name)):
            raise self._not_found(name)
        check_within_reach(self._ctx, spec)
        return agent_of(spec, self._app)

    def load(self, name: str, model: str | None = None) -> Agent:
        """Return a new object for the agent. With a `model`, its whole team uses that one."""
        return agent_of(replace(agent_spec_of(self.get(name)), other_model=model), self._app)

    def team(self, name: str) -> dict[str, Definition]:
        """Return the definition of every agent that this one's runs can reach, its own first."""
        team = team_of(self._ctx, AgentSpec.of(self.status(name).definition))
        return {each: member.definition for each, member in team.items()}

    def export(self, name: str, format: Literal["yaml", "json", "mermaid"] = "yaml") -> str:
        """Return the definition as a file's text, or a Mermaid flowchart of the agent's team."""
        from legate.application.definitions.files import write_definition

        if format not in ("yaml", "json", "mermaid"):
            raise ConfigurationError(f"the format is yaml, json or mermaid, not {format!r}")
        if format == "mermaid":
            return flowchart(self.team(name))
        return write_definition(self.status(name).definition, as_json=format == "json")

    def history(self, name: str) -> builtins.list[VersionRow]:
        """Return every version, oldest first. A deleted agent keeps its history."""
        log, agent = self._ctx.log, AgentDefinition(name)
        rows: builtins.list[VersionRow] = []

        def add(event: DomainEvent, **origin: Any) -> None:
            agent.evolve(event)
            if isinstance(event, AgentDefined):
                changed = _changed(rows[-1].definition if rows else None, event.definition)
                fields = event.model_dump(exclude={"name", "tools", "code", "project"})
                rows.append(VersionRow(changed=changed, **fields, **origin))

        if stream := log.find("agent", canonical(name)):
            for each in log.read(stream):
                add(each.event, time=to_datetime(each.time), actor=log.actor_name(each.actor_id))
        if spec := self._ctx.project.agents.get(name):
            for event in definition_command(self._ctx, spec)(agent):
                add(event, time=_modified_at(spec.file), actor="", saved=False)
        if not rows:
            raise self._not_found(name)
        return rows

    def owning_program(self, name: str) -> str | None:
        """If the agent needs Python objects that only another program has, return that program."""
        if name in self._ctx.project.agents or not (root := saved_spec(self._ctx, name)):
            return None
        for member in team_of(self._ctx, root).values():
            if member.saved and out_of_reach(self._ctx, member):
                return member.saved.owner or "the program that defined it"
        return None

    def model_name(self, model: str) -> str:
        """Check a model's name, and return it as sessions record it."""
        return resolve_model(model).name

    def save(self, /, name: str, **fields: Any) -> AgentRow:
        """Create an agent, or change the keys given. A key set to None returns to its default.

        A key such as `budget.run_tokens` changes that part, and keeps the others.
        """
        return self.update(name, fields)

    def update(
        self, name: str, fields: Mapping[str, Any], *, precondition: Precondition | None = None
    ) -> AgentRow:
        """Like `save`, with the keys in a mapping."""

        def decide(agent: AgentDefinition) -> Sequence[DomainEvent]:
            known = agent.current.definition.written() if agent.exists else {}
            for key, value in fields.items():
                outer, _, inner = key.partition(".")
                if inner and isinstance(parts := known.get(outer) or {}, dict):
                    known[outer] = parts | {inner: value}
                else:
                    known[key] = value
            return self._define(agent, Definition.parse(known | {"name": name}, f"agent {name!r}"))

        return self._row(self._execute(name, decide, precondition))

    def define(
        self, definition: Definition, *, precondition: Precondition | None = None
    ) -> AgentRow:
        """Create an agent, or replace its whole definition."""
        decide = partial(self._define, definition=definition)
        return self._row(self._execute(definition.name, decide, precondition))

    def import_file(self, file: str | os.PathLike[str]) -> AgentRow:
        """Save the definition in a YAML or JSON file. The file does not become its owner."""
        from legate.application.definitions.files import read_definition

        definition = read_definition(Path(file))
        decide = partial(self._define, definition=definition, file=Path(file))
        return self._row(self._execute(definition.name, decide, None))

    def rollback(
        self, name: str, version: int, *, precondition: Precondition | None = None
    ) -> AgentRow:
        """Save an earlier version's definition as the newest."""
        self._require(name)

        def decide(agent: AgentDefinition) -> Sequence[DomainEvent]:
            return self._define(agent, agent.version(version).definition, version)

        return self._row(self._execute(name, decide, precondition))

    def start(self, name: str, *, precondition: Precondition | None = None) -> AgentRow:
        """Check that the agent loads and connects, and let it take runs."""
        self._require(name)
        if (spec := spec_named(self._ctx, name)).saved:
            refuse_if_removed(self._ctx, spec.saved)
        with agent_of(spec, self._app):
            return self._row(self._execute(name, AgentDefinition.start, precondition))

    def stop(self, name: str, *, precondition: Precondition | None = None) -> AgentRow:
        """Refuse new runs of the agent, in every process, until `start`."""
        self._require(name)
        return self._row(self._execute(name, AgentDefinition.stop, precondition))

    def delete(self, name: str, *, precondition: Precondition | None = None) -> None:
        """Delete a saved agent. Its sessions and its history stay."""
        self._require(name)
        if name in self._ctx.project.agents:
            raise DefinitionStoreError(
                f"agent {name!r} is defined in {self.status(name).owner}; remove it there first, "
                "and then delete it again if a saved version is still listed"
            )
        self._execute(name, AgentDefinition.delete, precondition)

    list_async = threaded(list)
    status_async = threaded(status)
    get_async = threaded(get)
    load_async = threaded(load)
    team_async = threaded(team)
    export_async = threaded(export)
    history_async = threaded(history)
    owning_program_async = threaded(owning_program)
    model_name_async = threaded(model_name)
    save_async = threaded(save)
    update_async = threaded(update)
    define_async = threaded(define)
    import_file_async = threaded(import_file)
    rollback_async = threaded(rollback)
    start_async = threaded(start)
    stop_async = threaded(stop)
    delete_async = threaded(delete)

    def _current(self, name: str | None = None) -> dict[str, AgentDefinition]:
        """Read all agents, or the named one, and apply the project's unsaved changes in memory."""
        sources = [each for each in self._ctx.project.agents.values() if name in (None, each.name)]
        agents = self._ctx.queries.agents(name)
        for spec in sources:
            agent = agents.setdefault(spec.name, AgentDefinition(spec.name))
            for event in definition_command(self._ctx, spec)(agent):
                agent.evolve(event)
        return {each: agent for each, agent in agents.items() if agent.exists}

    def _execute(
        self, name: str, decide: Decide[AgentDefinition], precondition: Precondition | None
    ) -> AgentDefinition:
        """Save what has changed in the agent's file, if it has one, and then run the command."""

        def checked(agent: AgentDefinition) -> Sequence[DomainEvent]:
            if precondition:
                precondition(agent)
            return decide(agent)

        if spec := self._ctx.project.agents.get(name):
            run_blocking(save_definition(self._ctx, spec))
        return run_blocking(change_agent(self._ctx, name, checked)).aggregate

    def _define(
        self,
        agent: AgentDefinition,
        definition: Definition,
        restored_from: int | None = None,
        file: Path | None = None,
    ) -> Sequence[DomainEvent]:
        owner = agent.current.owner if agent.exists else None
        if owner and self._ctx.project.has_file(owner) and not is_removed(self._ctx, agent.current):
            raise DefinitionStoreError(f"agent {agent.name!r} is defined in {owner}; edit it there")
        # Its delegates may be saved later, as two agents can delegate to each other.
        team = team_of(self._ctx, AgentSpec.of(definition, file=file), delegates=False)
        for spec in team.values():
            if spec.graph or spec.name == agent.name:
                check_new(self._ctx, spec)
        return agent.define(masked(self._ctx, definition), restored_from=restored_from)

    def _require(self, name: str) -> None:
        if (
            name not in self._ctx.project.agents
            and not open_agent(self._ctx, name).aggregate.exists
        ):
            raise self._not_found(name)

    def _not_found(self, name: str) -> AgentNotFoundError:
        message, settings = unknown("agent", name, self._current()), self._ctx.settings
        if not settings.project:
            message += (
                " (this folder is no project, as there is no legate.toml here or above; "
                f"the store is {settings.database})"
            )
        return AgentNotFoundError(message)

    def _row(self, agent: AgentDefinition) -> AgentRow:
        definition = agent.current.definition
        default_model = self._ctx.settings.default_model if definition.type == "llm" else ""
        is_stopped = agent.stopped or is_removed(self._ctx, agent.current)
        return AgentRow(
            name=agent.name,
            description=definition.description,
            status="stopped" if is_stopped else "running",
            model=definition.model or default_model,
            tools=list(definition.tools),
            version=agent.current.version,
            owner=agent.current.owner,
            definition=definition,
        )


def _changed(before: Definition | None, after: Definition) -> list[str]:
    if before is None:
        return [key for key in after.written() if key != "name"]
    return [key for key, value in after if value != getattr(before, key)]


def _modified_at(file: Path | None) -> datetime:
    if file and file.exists():
        return datetime.fromtimestamp(file.stat().st_mtime, UTC)
    return datetime.now(UTC)
