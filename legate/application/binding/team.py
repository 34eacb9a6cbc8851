"""Find an agent's team, which is every agent that its run can reach, and check it."""

from collections.abc import Iterator
from dataclasses import replace

from legate.application.binding.lookup import is_ambiguous, program_specs, saved_spec, specs_named
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.agents import open_agent
from legate.domain.agent.definition import CHECK_JOB_STATUS, Definition
from legate.domain.errors import AgentNotFoundError, ConfigurationError
from legate.domain.validation import unknown

Team = dict[str, AgentSpec]
"""Agents by name. The first is the one that is asked."""

_MAX_DEPTH = 20


def team_of(ctx: AppContext, root: AgentSpec, delegates: bool = True) -> Team:
    """Find the team. Without `delegates`, find only the sub-agents."""
    given: Team = {}
    _add_objects(root, given)
    team, members = {root.name: root}, [root]
    for member in members:
        for key, name in _references(member.definition, delegates):
            if name not in team:
                found = given.get(name) or find_member(ctx, member, key, name)
                if found.definition.model is None:
                    found = replace(found, model_owner=member.model_owner or member)
                team[name] = found
                members.append(found)
    heights: dict[str, int] = {}
    for member in members:
        _height(team, (member.name,), heights)
    if delegates and not any(member.definition.gains_tools for member in members):
        _check_safety(team)
    return team


def find_member(ctx: AppContext, parent: AgentSpec, key: str, name: str) -> AgentSpec:
    """The agent that `parent` names at `key`: its own, the program's, the project's or a saved."""
    if name in parent.related:
        return parent.related[name]
    for node in parent.definition.nodes.values():
        if isinstance(node, Definition) and node.name == name:
            return AgentSpec.of(node, graph=parent)
    return spec_named(ctx, name, f"{parent.where}: {key}: ")


def spec_named(ctx: AppContext, name: str, where: str = "") -> AgentSpec:
    if is_ambiguous(ctx, name):
        raise ConfigurationError(f"{where}several agents of this program are named {name!r}")
    if found := next(reversed(specs_named(ctx, name)), None) or saved_spec(ctx, name):
        return found
    saved = (each.name for each in ctx.log.names("agent"))
    known = {each for each in saved if open_agent(ctx, each).aggregate.exists}
    known |= {*ctx.project.agents, *(each.name for each in program_specs(ctx))}
    raise AgentNotFoundError(where + unknown("agent", name, known))


def _references(definition: Definition, delegates: bool) -> Iterator[tuple[str, str]]:
    yield from definition.children.items()
    for number, name in enumerate(definition.can_delegate_to if delegates else ()):
        yield f"can_delegate_to.{number}", name


def _add_objects(spec: AgentSpec, given: Team) -> None:
    given[spec.name] = spec
    for name, other in spec.related.items():
        if name not in given:
            _add_objects(other, given)
        elif given[name] is not other:
            raise ConfigurationError(f"{spec.where}: two agents of its team are named {name!r}")


def _height(team: Team, above: tuple[str, ...], known: dict[str, int]) -> int:
    """How many levels the last of `above` makes, with those beneath it."""
    member = team[above[-1]]
    if member.name not in known:
        below = 0
        for key, name in member.definition.children.items():
            if name in above:
                cycle = " → ".join((*above[above.index(name) :], name))
                raise ConfigurationError(f"{member.where}: {key}: it makes a cycle: {cycle}")
            if len(above) + known.get(name, 1) > _MAX_DEPTH:
                raise ConfigurationError(
                    f"{member.where}: {key}: agents nest more than {_MAX_DEPTH} deep"
                )
            below = max(below, _height(team, (*above, name), known))
        known[member.name] = below + 1
    return known[member.name]


def _check_safety(team: Team) -> None:
    """Check that each safety profile names only tools that the team has."""
    definitions = [member.definition for member in team.values()]
    tools = {name for each in definitions for name in (*each.tools, *each.transfers)}
    for member in team.values():
        member.definition.check_safety({*tools, CHECK_JOB_STATUS}, member.where)
