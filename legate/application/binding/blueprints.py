"""Build blueprints: what a run records of its agent's definition, model, tools and prompts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from legate.application.binding.lookup import specs_named
from legate.application.binding.overrides import overridden
from legate.application.binding.parts import tool_spec
from legate.application.binding.team import Team, team_of
from legate.application.binding.toolsets import Toolset, toolset_of
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.agents import open_agent
from legate.domain.agent.definition import CHECK_JOB_STATUS, DELEGATE_TASK
from legate.domain.messages import ModelSettings, ToolSpec
from legate.domain.session.contents import Blueprint, Fallback
from legate.domain.values import canonical
from legate.models.base import Model, window_of
from legate.models.registry import resolve_model
from legate.runtime.delegation import delegate_spec, transfer_spec
from legate.runtime.prompts import prompts_for
from legate.tools.builtin import check_job_status
from legate.tools.tool import spec_of


class ModelTraits(NamedTuple):
    """What a blueprint records of a model."""

    model: str = ""
    native_tools: bool = False
    model_window: int | None = None

    @classmethod
    def of(cls, model: Model | None, settings: ModelSettings | None = None) -> "ModelTraits":
        return cls(model.name, model.native_tools, window_of(model, settings)) if model else cls()


def blueprint_of(
    ctx: AppContext,
    agent_spec: AgentSpec,
    team: Team,
    model: ModelTraits,
    toolset: Toolset,
    version: int = 0,
    fallbacks: Sequence[ModelTraits] = (),
) -> Blueprint:
    """Build the blueprint of one member of a team."""
    planner = type(agent_spec.planner).__qualname__ if agent_spec.planner else "planner"
    return complete_blueprint(
        ctx,
        Blueprint(
            definition=agent_spec.definition,
            **model._asdict(),
            tools=_specs(ctx, agent_spec, team, toolset),
            skills=toolset.skills,
            planner=planner if "planner" in agent_spec.code else None,
            typed_output="output_type" in agent_spec.code,
            callbacks=agent_spec.hooks,
            has_deps=agent_spec.has_deps,
            version=version,
            fallbacks=tuple(Fallback(**each._asdict()) for each in fallbacks),
        ),
    )


def on_model(ctx: AppContext, recorded: Blueprint, model: Model) -> Blueprint:
    """The blueprint on another model alone, with no fallbacks."""
    definition, traits = (
        recorded.definition.on_model(recorded.model, model.name),
        ModelTraits.of(model),
    )
    return complete_blueprint(
        ctx, recorded.but(definition=definition, fallbacks=(), **traits._asdict())
    )


def todays_spec(ctx: AppContext, name: str, given: AgentSpec | None) -> AgentSpec:
    """The given agent, or else the newest of this name, or else its saved version."""
    if found := given or next(reversed(specs_named(ctx, name)), None):
        return found
    saved = open_agent(ctx, name).aggregate.current
    return AgentSpec.of(saved.definition, saved=saved)


def todays_blueprint(
    ctx: AppContext, recorded: Blueprint, agent_spec: AgentSpec | None = None
) -> Blueprint:
    """The blueprint that a run of the same agent would have now. It activates no model."""
    if recorded.host:  # What it adapted, and how, is not recorded.
        return recorded
    team = team_of(ctx, todays_spec(ctx, recorded.definition.name, agent_spec))

    def today(member: AgentSpec) -> Blueprint:
        old = recorded.members.get(member.name, recorded)
        model = (
            _model_name(member.model_owner or member, old)
            if member.definition.type == "llm"
            else ""
        )
        traits = ModelTraits(model, old.native_tools, old.model_window)
        toolset, fallbacks = toolset_of(ctx, member.definition), list(_fallbacks(member, old))
        now = blueprint_of(ctx, member, team, traits, toolset, fallbacks=fallbacks)
        return complete_blueprint(ctx, now.but(tools=(*now.tools, *_still_offered(old, now))))

    root, *others = map(today, map(overridden, team.values()))
    # A delegated task's session also cites the workflows that it was delegated from.
    others += [
        _with_todays_profile(ctx, each)
        for each in recorded.team
        if each.definition.name not in team
    ]
    return root.but(team=tuple(others))


def _with_todays_profile(ctx: AppContext, caller: Blueprint) -> Blueprint:
    """A caller's safety profile also binds the tasks that it delegates."""
    if not (today := specs_named(ctx, caller.definition.name)):
        return caller
    safety = {"safety": today[-1].definition.safety}
    return caller.but(definition=caller.definition.model_copy(update=safety))


def _still_offered(old: Blueprint, now: Blueprint) -> Iterator[ToolSpec]:
    """The recorded MCP tools that the definition still chooses. No server is asked."""
    servers = {server.name: server for server in now.definition.mcp_servers}
    for spec in old.tools:
        name, server = spec.original or spec.name, servers.get(spec.server or "")
        if server and server.offers(name):
            yield spec.model_copy(update={"effect": server.effect_of(name, spec.effect)})


def _fallbacks(agent_spec: AgentSpec, recorded: Blueprint) -> Iterator[ModelTraits]:
    """Today's fallbacks. One that was recorded has its recorded traits."""
    known = {each.model: each for each in recorded.by_model}
    for given in agent_spec.fallback_models if agent_spec.definition.type == "llm" else ():
        name = (resolve_model(given) if isinstance(given, str) else given).name
        old = known.get(name, recorded)
        yield ModelTraits(name, old.native_tools, old.model_window)


def _model_name(agent_spec: AgentSpec, recorded: Blueprint) -> str:
    """Today's model. An agent that names none keeps the recorded one, not this machine's."""
    if (name := agent_spec.definition.model) is None:
        return recorded.model
    return name if "model" in agent_spec.code else resolve_model(name).name


def _specs(
    ctx: AppContext, agent_spec: AgentSpec, team: Team, toolset: Toolset
) -> tuple[ToolSpec, ...]:
    definition = agent_spec.definition
    specs = {name: tool_spec(ctx, agent_spec, name) for name in definition.tools}
    specs |= {name: spec_of(tool) for name, tool in toolset.tools.items() if name not in specs}
    if DELEGATE_TASK in specs and specs[DELEGATE_TASK].kind == "delegation":
        specs[DELEGATE_TASK] = delegate_spec([team[n].definition for n in definition.delegates])
    for tool, agent in definition.transfers.items():
        specs[tool] = transfer_spec(tool, team[agent].definition)
    if definition.type == "llm" and any(spec.kind == "job" for spec in specs.values()):
        specs.setdefault(CHECK_JOB_STATUS, spec_of(check_job_status))
    return tuple(specs.values())


def complete_blueprint(ctx: AppContext, draft: Blueprint) -> Blueprint:
    """Add the strategy's prompts to a blueprint, and mask its secrets."""
    fields = draft.model_dump()
    fields["prompts"] = own = prompts_for(draft)
    for fallback, blueprint in zip(fields["fallbacks"], draft.by_model[1:], strict=True):
        fallback["prompts"] = None if (prompts := prompts_for(blueprint)) == own else prompts
    return Blueprint.model_validate(canonical(fields, "the agent", ctx.masker()))
