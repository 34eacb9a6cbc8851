"""An agent as written: its definition, and the Python objects behind the names in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legate.application.definitions.output_types import output_parser
from legate.domain.agent.aggregate import AgentDefined
from legate.domain.agent.definition import HOOKS, Definition, Hook
from legate.domain.agent.webhook import Step
from legate.domain.values import Json
from legate.models.base import Model
from legate.runtime.strategies.planner import Planner
from legate.store.locations import Location
from legate.tools.deps import Factory
from legate.tools.tool import Tool

if TYPE_CHECKING:
    from legate.knowledge.language_server import Place


@dataclass(frozen=True, eq=False)
class AgentSpec:
    """An agent's definition, with the Python objects that it was given."""

    definition: Definition
    file: Path | None = None
    tools: Mapping[str, Tool] = field(default_factory=dict)
    model: Model | None = None
    fallbacks: Mapping[int, Model] = field(default_factory=dict)
    """Those of its `fallback_models` that are objects, by their position."""
    planner: Planner | None = None
    parse_output: Callable[[Json], Any] | None = None
    typed_output: bool = False
    callbacks: Mapping[Hook, Callable[..., Any]] = field(default_factory=dict)
    deps: Factory | None = None
    webhook_steps: Mapping[Step, Callable[..., Any]] = field(default_factory=dict)
    related: Mapping[str, AgentSpec] = field(default_factory=dict)
    """The other agents that it was given as objects."""
    store: Location | None = None
    """None for the default store."""
    saved: AgentDefined | None = None
    """The saved version, if it came from the log."""
    model_owner: AgentSpec | None = None
    """In a team, the agent whose model it uses."""
    graph: AgentSpec | None = None
    """The graph agent that it is written inside."""
    other_model: str | None = None
    """Replaces all its team's models, and is no part of its definition."""
    place: Callable[[Path], Place] | None = None
    """Where its language servers find their folders, if not in their own places."""
    instance: str | None = None
    """Tells an `Agent` object from every other, in any process."""

    @classmethod
    def of(cls, definition: Definition, **origin: Any) -> AgentSpec:
        """Make the spec of a definition that came from a file or from the store."""
        schema, where = definition.output_type, f"agent {definition.name!r}"
        parse_output = output_parser(schema, where)[1] if schema else None
        return cls(definition, parse_output=parse_output, **origin)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def where(self) -> str:
        """How an error message names it."""
        if self.graph:
            return f"{self.graph.where}: nodes.{self.name.removeprefix(f'{self.graph.name}.')}"
        if self.file and self.file.suffix.lower() != ".py":
            return str(self.file)
        return (f"{self.file}, " if self.file else "") + f"agent {self.name!r}"

    @property
    def code(self) -> tuple[str, ...]:
        """Its parts, besides tools, that are Python objects."""
        if self.saved:
            return self.saved.code
        parts = {"model": self.model, "planner": self.planner, "output_type": self.typed_output}
        parts["fallback_models"] = bool(self.fallbacks)
        parts["deps"] = bool(self.deps)
        own = (name for name, part in parts.items() if part)
        return (*own, *(f"{hook}_callback" for hook in self.callbacks))

    @property
    def fallback_models(self) -> list[str | Model]:
        """Its own fallbacks, or else those of the agent whose model it uses."""
        owner = self if self.definition.fallback_models else self.model_owner or self
        names = enumerate(owner.definition.fallback_models)
        return [owner.fallbacks.get(position, name) for position, name in names]

    @property
    def has_deps(self) -> bool:
        return bool(self.deps or self.definition.deps or "deps" in self.code)

    @property
    def hooks(self) -> tuple[Hook, ...]:
        paths = self.definition.callback_path
        return tuple(hook for hook in HOOKS if paths(hook) or f"{hook}_callback" in self.code)


class DefinedAgent:
    """The base of `Agent`, by which lower layers recognise one among a module's objects."""

    _spec: AgentSpec


def agent_spec_of(agent: DefinedAgent) -> AgentSpec:
    return agent._spec
