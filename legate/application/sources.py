"""An agent as written: its definition, and the Python objects behind the names in it."""

from __future__ import annotations

import gc
import inspect
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legate.application.catalog import change_agent, find_tool, masked, open_agent
from legate.application.core import Core
from legate.application.equipment import equipment_of
from legate.application.outputs import output_parser
from legate.application.settings import load_settings
from legate.application.webhook_secrets import check_secret
from legate.domain.agents import AgentDefined, AgentDefinition
from legate.domain.definition import HOOKS, Definition, Hook
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.messages import ToolSpec
from legate.domain.values import Json, canonical
from legate.domain.webhooks import Step
from legate.models.base import Model
from legate.models.registry import resolve_model
from legate.runtime.callbacks import PARAMETERS
from legate.runtime.planner import Planner
from legate.store.locations import Location
from legate.store.stream import Stream
from legate.tools.builtin import BUILT_IN
from legate.tools.tool import Tool, spec_of

if TYPE_CHECKING:
    from legate.knowledge.language_server import Place

_alive: weakref.WeakKeyDictionary[Source, None] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Source:
    """`related` are the other agents that it was given as objects.

    `store` is None for the default one, and `saved` is set if it came from the log. In a team,
    `lender` is the agent whose model it uses, and `graph` the one that it is written inside.
    `other_model` takes the place of all its team's models, and is no part of its definition.
    `place` says where its language servers find their folders, if not where they are.
    """

    definition: Definition
    file: Path | None = None
    tools: Mapping[str, Tool] = field(default_factory=dict)
    model: Model | None = None
    planner: Planner | None = None
    parse_output: Callable[[Json], Any] | None = None
    typed_output: bool = False
    callbacks: Mapping[Hook, Callable[..., Any]] = field(default_factory=dict)
    webhook_steps: Mapping[Step, Callable[..., Any]] = field(default_factory=dict)
    related: Mapping[str, Source] = field(default_factory=dict)
    store: Location | None = None
    saved: AgentDefined | None = None
    lender: Source | None = None
    graph: Source | None = None
    other_model: str | None = None
    place: Callable[[Path], Place] | None = None

    @classmethod
    def of(cls, definition: Definition, **origin: Any) -> Source:
        """From a file's definition, or from a saved one."""
        schema, where = definition.output_type, f"agent {definition.name!r}"
        parse_output = output_parser(schema, where)[1] if schema else None
        return cls(definition, parse_output=parse_output, **origin)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def where(self) -> str:
        """What an error calls it."""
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
        own = (name for name, part in parts.items() if part)
        return (*own, *(f"{hook}_callback" for hook in self.callbacks))

    @property
    def hooks(self) -> tuple[Hook, ...]:
        paths = self.definition.callback_path
        return tuple(hook for hook in HOOKS if paths(hook) or f"{hook}_callback" in self.code)

    def tool(self, core: Core, name: str) -> Tool:
        try:
            return self.tools.get(name) or find_tool(core, name)
        except NotFoundError as error:
            hint = "; an MCP server's tools are chosen in its own `tools`" * bool(
                self.definition.mcp_servers
            )
            raise NotFoundError(f"{self.where}: {error}{hint}") from None

    def spec(self, core: Core, name: str) -> ToolSpec:
        return self._unreachable_tools(core).get(name) or spec_of(self.tool(core, name))

    def callback(self, core: Core, hook: Hook) -> Callable[..., Any] | None:
        path, where = self.definition.callback_path(hook), f"{self.where}: {hook}_callback"
        if function := core.project.function(path, where) if path else self.callbacks.get(hook):
            try:
                with suppress(ValueError):  # Some built-in functions have no signature.
                    inspect.signature(function).bind(*PARAMETERS[hook])
            except TypeError:
                raise ConfigurationError(
                    f"{where} must take ({', '.join(PARAMETERS[hook])})"
                ) from None
        return function

    def check_names(self, core: Core) -> None:
        """Raise unless each tool, callback and credential that it names can be found."""
        for name in self.definition.tools:
            self.spec(core, name)
        for hook in self.hooks:
            self.callback(core, hook)
        equipment_of(core, self.definition)
        self._check_webhook_secret(core)

    def check_new(self, core: Core) -> None:
        """What a definition must pass before it is kept: its names, and its model's too."""
        self.check_names(core)
        if self.definition.model is not None:
            resolve_model(self.definition.model)

    def out_of_reach(self, core: Core) -> list[str]:
        """What a saved agent needs, and only the program that defined it has."""
        tools = (f"tool {name}" for name in self._unreachable_tools(core))
        return [*tools, *self.saved.code] if self.saved else []

    def check_within_reach(self, core: Core) -> None:
        if self.saved and (missing := self.out_of_reach(core)):
            raise ConfigurationError(
                f"agent {self.name!r} needs Python objects ({', '.join(missing)}) that only "
                f"{self.saved.owner or 'the program that defined it'} has; run it from there, "
                "or define it in a project's agents/ folder"
            )

    async def save(self, core: Core) -> Stream[AgentDefinition]:
        """Save a new version if the definition, or the schema of a tool in code, has changed."""
        if self.saved:
            return open_agent(core, self.name)
        own = [spec_of(tool) for name, tool in self.tools.items() if tool is not BUILT_IN.get(name)]
        owner = core.project.label(self.file) if self.file else None
        origin = canonical({"owner": owner, "tools": own, "code": self.code}, mask=core.masker())
        definition = masked(core, self.definition)

        def decide(agent: AgentDefinition) -> list[DomainEvent]:
            if events := agent.define(definition, **origin):
                self._check_webhook_secret(core)
            return events

        return await change_agent(core, self.name, decide)

    def _check_webhook_secret(self, core: Core) -> None:
        """A secret that was given in place of its name must not reach the log."""
        if (webhook := self.definition.webhook) and webhook.secret:
            check_secret(core, webhook.secret, f"{self.where}: webhook.secret")

    def _unreachable_tools(self, core: Core) -> dict[str, ToolSpec]:
        kept = self.saved.tools if self.saved else ()
        return {spec.name: spec for spec in kept if spec.name not in core.project.tools}


def register(source: Source) -> None:
    """Let decisions and replays find a program's agent by its name, for as long as it lives."""
    _alive[source] = None


def saved_source(core: Core, name: str) -> Source | None:
    agent = open_agent(core, name).aggregate
    return Source.of(agent.current.definition, saved=agent.current) if agent.exists else None


def program_sources(core: Core) -> list[Source]:
    """The program's agents of this store, oldest first."""
    default, alive = load_settings().database, (reference() for reference in _alive.keyrefs())
    return [each for each in alive if each and (each.store or default) == core.settings.database]


def sources_named(core: Core, name: str) -> list[Source]:
    """The program's agents of this name, or else the project's."""
    from legate.application.agent import source_of

    found = [source for source in program_sources(core) if source.name == name]
    if not found and (agent := core.project.agents.get(name)):
        return [source_of(agent)]
    return found


def is_ambiguous(core: Core, name: str) -> bool:
    """Namesakes may be bound to different customers, so a guess could act for the wrong one."""

    def differ() -> bool:
        found = [_objects(source) for source in sources_named(core, name)]
        return any(objects != found[0] for objects in found)

    if not differ():
        return False
    gc.collect()  # Some may be garbage.
    return differ()


def _objects(source: Source) -> object:
    related = {name: _objects(other) for name, other in source.related.items()}
    return source.tools, source.callbacks, related
