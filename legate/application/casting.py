"""Finding and activating the objects that a recorded blueprint names."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from legate.application import lifecycle
from legate.application.blueprints import on_model
from legate.application.catalog import all_tools, open_agent
from legate.application.core import Core
from legate.application.discovery import Clients
from legate.application.equipment import Equipment, equipment_of
from legate.application.outputs import output_parser
from legate.application.settings import with_dotenv_hint
from legate.application.sources import Source, is_ambiguous, saved_source, sources_named
from legate.application.teams import Team, team_of
from legate.domain.contents import Blueprint
from legate.domain.definition import Definition, Hook
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.messages import ToolSpec
from legate.models.base import Model
from legate.models.registry import resolve_model
from legate.runtime.effects import Cast
from legate.tools.mcp.offering import tool_of
from legate.tools.tool import Tool, spec_of


class Adapters(dict[str, Model]):
    """Agents of a team that name the same model share it, so that a local one loads once."""

    def __missing__(self, name: str) -> Model:
        return self.setdefault(name, resolve_model(name))


async def activated(core: Core, parts: Iterable[object]) -> AsyncExitStack:
    try:
        return await lifecycle.activate(list(parts))
    except ConfigurationError as error:
        raise with_dotenv_hint(error, core.settings) from None


@asynccontextmanager
async def recast(
    core: Core,
    recorded: Blueprint,
    imported: bool,
    source: Source | None = None,
    model: str | Model | None = None,
) -> AsyncIterator[Cast]:
    """The active objects for a recorded run, all on another `model` if one is given.

    What this process lacks is listed as missing: the run may never come to need it.
    """
    name, team, adapters = recorded.definition.name, Team(), Adapters()
    source, absent = (source, "this agent does not have it") if source else _only_source(core, name)
    if source and recorded.team:
        with suppress(LegateError):  # The team of today need not be the recorded one.
            team = team_of(core, source)
    async with AsyncExitStack() as active:
        casts, clients = [], await active.enter_async_context(aclosing(Clients(core)))
        for member in (recorded.but(team=()) if recorded.team else recorded, *recorded.team):
            own = member.definition.name
            found = source if own == name else team.get(own)
            found, why = (found, absent) if found or own == name else _only_source(core, own)
            search = _Search(core, member, imported, found, why, clients)
            casts.append(await search.cast(active, adapters, model))
        yield casts[0].with_team(casts[1:]) if recorded.team else casts[0]


@dataclass
class _Search:
    """For one agent's objects. `absent` is what to say of one that is not in its `source`."""

    core: Core
    recorded: Blueprint
    imported: bool
    source: Source | None
    absent: str
    clients: Clients
    missing: dict[str, str] = field(default_factory=dict)

    async def cast(
        self, active: AsyncExitStack, adapters: Adapters, other: str | Model | None
    ) -> Cast:
        equipment = self._equipment()
        blueprint, tools, model = self.recorded, self._tools(equipment), None
        planner = self.source.planner if self.source else None
        if blueprint.planner and not planner:
            self._lack("planner", self.absent)
        parse_output, callbacks = self._parser(), self._callbacks()
        active.push_async_exit(await activated(self.core, tools.values()))
        if blueprint.definition.type == "llm":
            try:
                given = other or self._own_model() or blueprint.model
                model = adapters[given] if isinstance(given, str) else given
                if self.imported and not other and isinstance(given, str):
                    self._refuse_strange_file(given)
                active.push_async_exit(await activated(self.core, [model]))
            except LegateError as error:
                if other:
                    raise
                self._lack("model", error if model else self.absent)
            if other and model:
                blueprint = on_model(self.core, blueprint, model)
        return Cast(
            blueprint,
            model,
            tools,
            planner,
            parse_output,
            callbacks,
            self.missing,
            gather=equipment.gather,
        )

    def _lack(self, part: str, reason: object) -> None:
        self.missing[part] = f"the run needs its {part}, but {reason}"

    def _equipment(self) -> Equipment:
        """A file from elsewhere must not choose what this process reads or starts."""
        definition = self.recorded.definition
        if self.imported:
            source = self.source or saved_source(self.core, definition.name)
            definition = source.definition if source else Definition(name=definition.name)
        try:
            return equipment_of(self.core, definition)
        except LegateError as error:
            self.absent = str(error)
            return Equipment()

    def _tools(self, equipment: Equipment) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        own = self.source.tools if self.source else _demo_tools(self.recorded.definition.name)
        lent = {n: t for n, t in equipment.tools.items() if n not in self.recorded.definition.tools}
        own = {**own, **lent}
        for spec in self.recorded.tools:
            if spec.kind == "delegation":
                continue
            if self.recorded.host:
                self._lack(f"tool {spec.name}", f"only {self.recorded.host} has it")
            elif spec.server:
                tools |= self._remote(spec)
            elif not (tool := own.get(spec.name) or all_tools(self.core).get(spec.name)):
                self._lack(f"tool {spec.name}", self.absent)
            elif (spec_of(tool).parameters, tool.effect) != (spec.parameters, spec.effect):
                reason = "the tool of that name now has another schema or effect"
                self._lack(f"tool {spec.name}", reason)
            else:
                tools[spec.name] = tool
        return tools

    def _remote(self, spec: ToolSpec) -> dict[str, Tool]:
        """A file from elsewhere must not choose what this process starts or connects to."""
        definition = self.recorded.definition
        server = next((each for each in definition.mcp_servers if each.name == spec.server), None)
        if self.imported:
            source = self.source or saved_source(self.core, definition.name)
            server = server if source and server in source.definition.mcp_servers else None
        if server:
            return {spec.name: tool_of(spec, self.clients.of(server))}
        self._lack(f"tool {spec.name}", f"no agent {definition.name!r} here has that MCP server")
        return {}

    def _parser(self) -> Callable[..., Any] | None:
        source, definition = self.source, self.recorded.definition
        if source and not source.saved and source.definition.output_type == definition.output_type:
            return source.parse_output
        if self.recorded.typed_output:
            self._lack("output_type", self.absent)
        elif definition.output_type:
            return output_parser(definition.output_type, f"agent {definition.name!r}")[1]
        return None

    def _callbacks(self) -> dict[Hook, Callable[..., Any]]:
        """Nor may it choose what this process imports."""
        callbacks, definition = {}, self.recorded.definition
        for hook in self.recorded.callbacks:
            if definition.callback_path(hook) and not self.imported:
                source: Source | None = Source(definition)
            else:
                source = self.source or saved_source(self.core, definition.name)
            try:
                if source and (function := source.callback(self.core, hook)):
                    callbacks[hook] = function
                else:
                    self._lack(f"{hook}_callback", self.absent)
            except ConfigurationError as error:
                self._lack(f"{hook}_callback", error)
        return callbacks

    def _own_model(self) -> Model | None:
        model = self.source and (self.source.lender or self.source).model
        return model if model and model.name == self.recorded.model else None

    def _refuse_strange_file(self, model: str) -> None:
        """Nor what it downloads and loads."""
        named = self.source and (self.source.lender or self.source).definition.model
        if model.startswith("local/") and model not in (self.core.settings.model, named):
            raise ConfigurationError(
                f"an imported session uses {model} only if LEGATE_MODEL names it"
            )


def _demo_tools(agent: str) -> dict[str, Tool]:
    from legate.application import demo_shop

    return demo_shop.TOOLS if agent == demo_shop.AGENT else {}


def _only_source(core: Core, name: str) -> tuple[Source | None, str]:
    """The agent's code if this process has it, and what to say of a part that is not in it."""
    resume = "call `agent.resume(session_id)`"
    if is_ambiguous(core, name):
        return None, f"several agents named {name!r} have different tools; {resume} on one"
    saved = open_agent(core, name).aggregate
    program = (saved.exists and saved.current.owner) or "the program that defines the agent"
    found = sources_named(core, name)
    return found[-1] if found else None, f"it cannot be imported here; {resume} in {program}"
