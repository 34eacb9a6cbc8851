"""The AgentDefinition aggregate: every version of an agent, and whether it takes runs."""

from dataclasses import dataclass, field
from typing import Any

from legate.domain.agent.definition import Definition
from legate.domain.errors import AgentNotFoundError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.messages import ToolSpec


class AgentEvent(DomainEvent):
    name: str


class AgentDefined(AgentEvent):
    """A new version of an agent."""

    topic = "agent.defined"
    version: int
    definition: Definition
    owner: str | None = None
    """The file that defines the agent."""
    tools: tuple[ToolSpec, ...] = ()
    """The tools that were given as Python objects."""
    code: tuple[str, ...] = ()
    """The names of the other parts that were given as Python objects, such as `model`."""
    restored_from: int | None = None
    project: str | None = None
    """Identifies the project whose `agents/` folder has the `owner`."""


class AgentStopped(AgentEvent):
    topic = "agent.stopped"


class AgentStarted(AgentEvent):
    topic = "agent.started"


class AgentDeleted(AgentEvent):
    topic = "agent.deleted"


@dataclass
class AgentDefinition:
    """An agent's saved versions. A deleted agent keeps them, but no longer `exists`."""

    name: str
    versions: list[AgentDefined] = field(default_factory=list)
    exists: bool = False
    stopped: bool = False

    @property
    def current(self) -> AgentDefined:
        if not self.exists:
            raise AgentNotFoundError(f"unknown agent {self.name!r}")
        return self.versions[-1]

    def evolve(self, event: DomainEvent) -> None:
        match event:
            case AgentDefined():
                self.versions.append(event)
                self.exists = True
            case AgentDeleted():
                self.exists = self.stopped = False
            case AgentStopped() | AgentStarted():
                self.stopped = isinstance(event, AgentStopped)

    def define(self, definition: Definition, **origin: Any) -> list[DomainEvent]:
        """Add a version, unless the current one already has this definition and origin."""
        version = self.versions[-1].version + 1 if self.versions else 1
        new = AgentDefined(name=self.name, version=version, definition=definition, **origin)
        ignored = {"version", "restored_from", "project"}
        old = self.current.model_dump(exclude=ignored) if self.exists else None
        return [] if old == new.model_dump(exclude=ignored) else [new]

    def version(self, number: int) -> AgentDefined:
        if not 1 <= number <= self.current.version:
            raise NotFoundError(
                f"agent {self.name!r} has no version {number}; its latest is {self.current.version}"
            )
        return self.versions[number - 1]

    def start(self) -> list[DomainEvent]:
        event = AgentStarted(name=self.current.name)
        return [event] if self.stopped else []

    def stop(self) -> list[DomainEvent]:
        event = AgentStopped(name=self.current.name)
        return [] if self.stopped else [event]

    def delete(self) -> list[DomainEvent]:
        return [AgentDeleted(name=self.current.name)]
