"""Finding the objects that a blueprint names, and making the blueprint of those objects."""

import gc
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from legate.application import lifecycle
from legate.application.catalog import all_tools, find_tool, open_agent
from legate.application.core import Core
from legate.application.outputs import output_parser
from legate.application.settings import with_dotenv_hint
from legate.application.sources import Source, sources_named
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.events import Blueprint
from legate.domain.messages import ToolSpec
from legate.domain.values import canonical
from legate.models.base import Model
from legate.models.registry import resolve_model
from legate.runtime.effects import Cast
from legate.runtime.prompts import prompts_for
from legate.tools.tool import Tool, spec_of


def make_blueprint(
    core: Core,
    definition: Definition,
    model: str,
    native_tools: bool,
    tools: Iterable[ToolSpec],
    planner: str | None,
    typed_output: bool,
) -> Blueprint:
    fields = {
        "definition": definition,
        "model": model,
        "native_tools": native_tools,
        "tools": list(tools),
        "prompts": prompts_for(definition, native_tools, planner is not None),
        "planner": planner,
        "typed_output": typed_output,
    }
    return Blueprint.model_validate(canonical(fields, "the agent", core.masker()))


def blueprint_of(core: Core, source: Source, model: str, native_tools: bool) -> Blueprint:
    tools = map(spec_of, source.all_tools(core).values())
    planner = type(source.planner).__qualname__ if source.planner else None
    definition = source.definition
    return make_blueprint(
        core, definition, model, native_tools, tools, planner, source.typed_output
    )


def todays_blueprint(core: Core, recorded: Blueprint, source: Source | None = None) -> Blueprint:
    """What a run of the same agent would be made of now. No model is activated to find out."""
    name = recorded.definition.name
    if not (source := source or next(reversed(sources_named(core, name)), None)):
        saved = open_agent(core, name).aggregate.current
        own = {spec.name: spec for spec in saved.tools}
        tools = [own.get(t) or spec_of(find_tool(core, t, name)) for t in saved.definition.tools]
        model = _model_name(saved.definition, "model" in saved.code, recorded)
        planner = (recorded.planner or "planner") if "planner" in saved.code else None
        typed = "output_type" in saved.code
        native = recorded.native_tools
        return make_blueprint(core, saved.definition, model, native, tools, planner, typed)
    model = _model_name(source.definition, source.model is not None, recorded)
    return blueprint_of(core, source, model, recorded.native_tools)


def _model_name(definition: Definition, is_object: bool, recorded: Blueprint) -> str:
    """An agent that names no model has not changed it, whatever this machine's default is."""
    if definition.model is None:
        return recorded.model
    return definition.model if is_object else resolve_model(definition.model).name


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
    """The active objects for a recorded run, on another `model` if one is given.

    What this process lacks is listed as missing: the run may never come to need it.
    """
    blueprint, name = recorded, recorded.definition.name
    source, absent = (source, "this agent does not have it") if source else _only_source(core, name)
    missing: dict[str, str] = {}

    def lack(part: str, reason: object) -> None:
        missing[part] = f"the run needs its {part}, but {reason}"

    tools: dict[str, Tool] = {}
    for spec in recorded.tools:
        tool = (source.tools.get(spec.name) if source else None) or all_tools(core).get(spec.name)
        if not tool:
            lack(f"tool {spec.name}", absent)
        elif (spec_of(tool).parameters, tool.effect) != (spec.parameters, spec.effect):
            lack(f"tool {spec.name}", "the tool of that name now has another schema or effect")
        else:
            tools[spec.name] = tool
    planner = source.planner if source else None
    if recorded.planner and not planner:
        lack("planner", absent)
    parse_output, schema = None, recorded.definition.output_type
    if source and source.definition.output_type == schema:
        parse_output = source.parse_output
    elif recorded.typed_output:
        lack("output_type", absent)
    elif schema:
        parse_output = output_parser(schema, f"agent {name!r}")[1]

    async with await activated(core, tools.values()) as active:
        own = (
            source.model
            if source and source.model and source.model.name == recorded.model
            else None
        )
        chosen = None
        try:
            given = model or own or recorded.model
            chosen = resolve_model(given) if isinstance(given, str) else given
            if imported and not (model or own):
                _refuse_strange_file(core, recorded.model, source)
            active.push_async_exit(await activated(core, [chosen]))
        except LegateError as error:
            if model:
                raise
            lack("model", error if chosen else absent)
        if model and chosen:
            rest = recorded.tools, recorded.planner, recorded.typed_output
            blueprint = make_blueprint(
                core, recorded.definition, chosen.name, chosen.native_tools, *rest
            )
        yield Cast(blueprint, chosen, tools, planner, parse_output, missing)


def _refuse_strange_file(core: Core, model: str, source: Source | None) -> None:
    """A file from elsewhere must not choose what this process downloads and loads."""
    known = (core.settings.model, source.definition.model if source else None)
    if model.startswith("local/") and model not in known:
        raise ConfigurationError(f"an imported session uses {model} only if LEGATE_MODEL names it")


def _only_source(core: Core, name: str) -> tuple[Source | None, str]:
    """The agent's code if this process has it, and what to say of a part that is not in it."""
    resume = "call `agent.resume(session_id)`"
    if _differ(sources_named(core, name)):
        gc.collect()  # Some may be garbage.
        if _differ(sources_named(core, name)):
            # They may be bound to different customers, so a guess could act for the wrong one.
            return None, f"several agents named {name!r} have different tools; {resume} on one"
    saved = open_agent(core, name).aggregate
    program = (saved.exists and saved.current.owner) or "the program that defines the agent"
    found = sources_named(core, name)
    return found[-1] if found else None, f"it cannot be imported here; {resume} in {program}"


def _differ(sources: list[Source]) -> bool:
    return any(source.tools != sources[0].tools for source in sources)
