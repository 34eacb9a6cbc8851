"""What a run records of the agents that it is made of."""

from collections.abc import Iterator
from typing import NamedTuple

from legate.application.catalog import open_agent
from legate.application.core import Core
from legate.application.equipment import Equipment, equipment_of
from legate.application.sources import Source, sources_named
from legate.application.teams import Team, team_of
from legate.domain.contents import Blueprint
from legate.domain.definition import CHECK_JOB_STATUS, DELEGATE_TASK
from legate.domain.messages import ToolSpec
from legate.domain.values import canonical
from legate.models.base import Model, window_of
from legate.models.registry import resolve_model
from legate.runtime.delegation import delegate_spec, transfer_spec
from legate.runtime.prompts import prompts_for
from legate.tools.builtin import check_job_status
from legate.tools.tool import spec_of


class Traits(NamedTuple):
    """What a blueprint has of its model."""

    model: str = ""
    native_tools: bool = False
    model_window: int | None = None

    @classmethod
    def of(cls, model: Model | None) -> "Traits":
        return cls(model.name, model.native_tools, window_of(model)) if model else cls()


def blueprint_of(
    core: Core, source: Source, team: Team, model: Traits, equipment: Equipment, version: int = 0
) -> Blueprint:
    """Of one member of the team."""
    planner = type(source.planner).__qualname__ if source.planner else "planner"
    return finished(
        core,
        Blueprint(
            definition=source.definition,
            **model._asdict(),
            tools=_specs(core, source, team, equipment),
            skills=equipment.skills,
            planner=planner if "planner" in source.code else None,
            typed_output="output_type" in source.code,
            callbacks=source.hooks,
            version=version,
        ),
    )


def on_model(core: Core, recorded: Blueprint, model: Model) -> Blueprint:
    return finished(core, recorded.but(**Traits.of(model)._asdict()))


def todays_blueprint(core: Core, recorded: Blueprint, source: Source | None = None) -> Blueprint:
    """What a run of the same agent would be made of now. No model is activated to find out."""
    if recorded.host:  # What it adapted, and how, is not recorded.
        return recorded
    name = recorded.definition.name
    if not (source := source or next(reversed(sources_named(core, name)), None)):
        saved = open_agent(core, name).aggregate.current
        source = Source.of(saved.definition, saved=saved)
    team = team_of(core, source)

    def today(member: Source) -> Blueprint:
        old = recorded.members.get(member.name, recorded)
        model = _model_name(member.lender or member, old) if member.definition.type == "llm" else ""
        traits = Traits(model, old.native_tools, old.model_window)
        now = blueprint_of(core, member, team, traits, equipment_of(core, member.definition))
        return finished(core, now.but(tools=(*now.tools, *_still_offered(old, now))))

    root, *others = map(today, team.values())
    # A delegated task's session also cites the workflows that it was delegated from.
    others += [each for each in recorded.team if each.definition.name not in team]
    return root.but(team=tuple(others))


def _still_offered(old: Blueprint, now: Blueprint) -> Iterator[ToolSpec]:
    """MCP servers are not asked: their tools are the recorded ones that are still chosen."""
    servers = {server.name: server for server in now.definition.mcp_servers}
    for spec in old.tools:
        name, server = spec.original or spec.name, servers.get(spec.server or "")
        if server and (server.tools is None or name in server.tools):
            yield spec.model_copy(update={"effect": server.effect_of(name, spec.effect)})


def _model_name(source: Source, recorded: Blueprint) -> str:
    """An agent that names no model has not changed it, whatever this machine's default is."""
    if (name := source.definition.model) is None:
        return recorded.model
    return name if "model" in source.code else resolve_model(name).name


def _specs(core: Core, source: Source, team: Team, equipment: Equipment) -> tuple[ToolSpec, ...]:
    definition = source.definition
    specs = {name: source.spec(core, name) for name in definition.tools}
    specs |= {name: spec_of(tool) for name, tool in equipment.tools.items() if name not in specs}
    if DELEGATE_TASK in specs and specs[DELEGATE_TASK].kind == "delegation":
        specs[DELEGATE_TASK] = delegate_spec([team[n].definition for n in definition.delegates])
    for tool, agent in definition.transfers.items():
        specs[tool] = transfer_spec(tool, team[agent].definition)
    if definition.type == "llm" and any(spec.kind == "job" for spec in specs.values()):
        specs.setdefault(CHECK_JOB_STATUS, spec_of(check_job_status))
    return tuple(specs.values())


def finished(core: Core, draft: Blueprint) -> Blueprint:
    """With its prompts, and masked."""
    fields = draft.model_dump() | {"prompts": prompts_for(draft)}
    return Blueprint.model_validate(canonical(fields, "the agent", core.masker()))
