"""Turn the options of `Agent(...)` into an `AgentSpec`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from legate.application.binding.overrides import Override
from legate.application.definitions.output_types import output_parser
from legate.application.definitions.spec import AgentSpec, DefinedAgent, agent_spec_of
from legate.domain.agent.definition import HOOKS, Definition
from legate.domain.agent.webhook import IN_CODE, STEPS
from legate.domain.errors import ConfigurationError, SerializationError
from legate.domain.values import canonical
from legate.models.base import Model
from legate.runtime.strategies.planner import Planner
from legate.store.locations import Location
from legate.tools.tool import Tool, spec_of, tool


def spec_from(fields: dict[str, Any], file: Path | None, store: Location | None) -> AgentSpec:
    where = f"agent {fields['name']!r}"
    model, planner, output_type = fields["model"], fields.pop("planner"), fields["output_type"]
    fallbacks = list(_listed(fields, "fallback_models", where))
    if not all(isinstance(each, str | Model) for each in (model or "", *fallbacks)):
        raise ConfigurationError(f"{where}: a model has `name`, `native_tools` and `respond`")
    if not isinstance(planner, Planner | None):
        raise ConfigurationError(f"{where}: a planner has a method `plan`")
    if planner and fields["planning_strategy"] is None:
        fields["planning_strategy"] = "plan"
    tools = [_as_tool(each) for each in _listed(fields, "tools", where)]
    fields["tools"] = [each if isinstance(each, str) else spec_of(each).name for each in tools]
    skills = _listed(fields, "skills", where)
    fields["skills"] = [str(each.absolute()) if isinstance(each, Path) else each for each in skills]
    if isinstance(model, Model):
        fields["model"] = model.name
    fields["fallback_models"] = [each if isinstance(each, str) else each.name for each in fallbacks]
    parse_output = None
    if output_type in (None, str):
        fields["output_type"] = None
    else:
        fields["output_type"], parse_output = output_parser(output_type, where)
    given = [hook for hook in HOOKS if callable(fields[f"{hook}_callback"])]
    callbacks = {hook: fields.pop(f"{hook}_callback") for hook in given}
    deps = fields.pop("deps") if callable(fields["deps"]) else None
    if not isinstance(fields.get("deps"), str | None):
        raise ConfigurationError(
            f"{where}: deps is a function that is called for each run, not a "
            f"{type(fields['deps']).__name__}; write deps=lambda context: ..."
        )
    related = _name_agents(fields, where)
    steps = {}
    if isinstance(webhook := fields["webhook"], Mapping):
        steps = {step: webhook[step] for step in STEPS if callable(webhook.get(step))}
        fields["webhook"] = {**webhook, **dict.fromkeys(steps, IN_CODE)}
    return AgentSpec(
        definition=Definition.parse(fields, where),
        file=file,
        tools={each.name: each for each in tools if isinstance(each, Tool)},
        model=model if isinstance(model, Model) else None,
        fallbacks={n: each for n, each in enumerate(fallbacks) if isinstance(each, Model)},
        planner=planner,
        parse_output=parse_output,
        typed_output=parse_output is not None and not isinstance(output_type, dict),
        callbacks=callbacks,
        deps=deps,
        webhook_steps=steps,
        related=related,
        store=store,
    )


def override_from(spec: AgentSpec, model: Any, tools: Any, deps: Any) -> Override:
    """Check the arguments of `agent.override`."""
    where, named = f"the override of agent {spec.name!r}", None
    if not isinstance(model, str | Model | None):
        raise ConfigurationError(f"{where}: a model has `name`, `native_tools` and `respond`")
    if tools is not None:
        given = [_as_tool(each) for each in _listed({"tools": tools}, "tools", where)]
        names = [each if isinstance(each, str) else spec_of(each).name for each in given]
        Definition.parse(spec.definition.written() | {"tools": names, "safety": None}, where)
        objects = (each if isinstance(each, Tool) else None for each in given)
        named = dict(zip(names, objects, strict=True))
    factory = deps if deps is None or callable(deps) else lambda context: deps
    return Override(spec, model, named, factory)


def _name_agents(fields: dict[str, Any], where: str) -> dict[str, AgentSpec]:
    """Put names in the place of the agents that were given as objects."""

    related: dict[str, AgentSpec] = {}

    def named(given: object) -> object:
        if not isinstance(given, DefinedAgent):
            return given
        spec = agent_spec_of(given)
        if related.setdefault(spec.name, spec) is not spec:
            raise ConfigurationError(f"{where}: two agents of its team are named {spec.name!r}")
        return spec.name

    for key in ("sub_agents", "can_delegate_to"):
        fields[key] = [named(each) for each in _listed(fields, key, where)]
    if isinstance(nodes := fields["nodes"], Mapping):
        fields["nodes"] = {node: named(agent) for node, agent in nodes.items()}
        for node, keys in nodes.items():
            if isinstance(keys, Mapping):
                _check_is_data(keys, f"{where}: nodes.{node}")
    fields["edges"] = list(_listed(fields, "edges", where))
    return related


def _check_is_data(keys: Mapping[str, Any], where: str) -> None:
    for key, value in keys.items():
        try:
            canonical(value, f"{where}.{key}")
        except SerializationError as error:
            raise ConfigurationError(
                f"{error}; a node that needs Python objects is given as Agent(…, {key}=…)"
            ) from None


def _listed(fields: dict[str, Any], key: str, where: str) -> Iterable[Any]:
    given = fields[key]
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable | None):
        raise ConfigurationError(f"{where}: {key} is a list, such as [{given!r}]")
    return given or ()


def _as_tool(given: Tool | str | Callable[..., Any]) -> Tool | str:
    if isinstance(given, type) and issubclass(given, Tool):
        raise ConfigurationError(f"give the agent an instance of the tool: {given.__name__}()")
    return given if isinstance(given, Tool | str) else tool(given)
