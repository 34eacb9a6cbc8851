"""The AgentDefinition aggregate: every version of an agent, and whether it takes runs."""

from dataclasses import dataclass, field
from typing import Any

from legate.domain.definition import Definition
from legate.domain.errors import AgentNotFoundError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.messages import ToolSpec


class AgentEvent(DomainEvent):
    name: str


class AgentDefined(AgentEvent):
    """`owner` is the file that defines the agent.

    `tools` are those that only its code holds, and `code` names its other such parts.
    """

    topic = "agent.defined"
    version: int
    definition: Definition
    owner: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    code: tuple[str, ...] = ()
    restored_from: int | None = None


class AgentStopped(AgentEvent):
    topic = "agent.stopped"


class AgentStarted(AgentEvent):
    topic = "agent.started"


class AgentDeleted(AgentEvent):
    topic = "agent.deleted"


@dataclass
class AgentDefinition:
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
        """A new version, unless the current one is the same but for where it was restored from."""
        version = len(self.versions) + 1
        new = AgentDefined(name=self.name, version=version, definition=definition, **origin)
        ignored = {"version", "restored_from"}
        same = self.exists and self.current.model_dump(exclude=ignored) == new.model_dump(
            exclude=ignored
        )
        return [] if same else [new]

    def version(self, number: int) -> AgentDefined:
        if not 1 <= number <= self.current.version:
            raise NotFoundError(
                f"agent {self.name!r} has no version {number}; its latest is {self.current.version}"
            )
        return self.versions[number - 1]

    def set_stopped(self, stopped: bool) -> list[DomainEvent]:
        event = (AgentStopped if stopped else AgentStarted)(name=self.current.name)
        return [] if stopped == self.stopped else [event]

    def delete(self) -> list[DomainEvent]:
        return [AgentDeleted(name=self.current.name)]
