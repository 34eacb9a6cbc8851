"""Finding every agent that an agent's run can come to, and checking that they fit together."""

from collections.abc import Iterator
from dataclasses import replace

from legate.application.catalog import open_agent
from legate.application.core import Core
from legate.application.sources import (
    Source,
    is_ambiguous,
    program_sources,
    saved_source,
    sources_named,
)
from legate.domain.definition import CHECK_JOB_STATUS, Definition
from legate.domain.errors import AgentNotFoundError, ConfigurationError
from legate.domain.names import unknown

Team = dict[str, Source]
"""By name, the first being the one that is asked."""

_MAX_DEPTH = 20


def team_of(core: Core, root: Source, delegates: bool = True) -> Team:
    """Without `delegates`, only the hierarchy."""
    given: Team = {}
    _add_objects(root, given)
    team, members = {root.name: root}, [root]
    for member in members:
        for key, name in _references(member.definition, delegates):
            if name not in team:
                found = given.get(name) or find_source(core, member, key, name)
                if found.definition.model is None:
                    found = replace(found, lender=member.lender or member)
                team[name] = found
                members.append(found)
    heights: dict[str, int] = {}
    for member in members:
        _height(team, (member.name,), heights)
    if delegates and not any(member.definition.gains_tools for member in members):
        _check_safety(team)
    return team


def find_source(core: Core, parent: Source, key: str, name: str) -> Source:
    """The agent that `parent` names at `key`: its own, the program's, the project's or a saved."""
    if name in parent.related:
        return parent.related[name]
    for node in parent.definition.nodes.values():
        if isinstance(node, Definition) and node.name == name:
            return Source.of(node, graph=parent)
    return source_named(core, name, f"{parent.where}: {key}: ")


def source_named(core: Core, name: str, where: str = "") -> Source:
    if is_ambiguous(core, name):
        raise ConfigurationError(f"{where}several agents of this program are named {name!r}")
    if found := next(reversed(sources_named(core, name)), None) or saved_source(core, name):
        return found
    saved = (each.name for each in core.log.names("agent"))
    known = {each for each in saved if open_agent(core, each).aggregate.exists}
    known |= {*core.project.agents, *(each.name for each in program_sources(core))}
    raise AgentNotFoundError(where + unknown("agent", name, known))


def _references(definition: Definition, delegates: bool) -> Iterator[tuple[str, str]]:
    yield from definition.children.items()
    for number, name in enumerate(definition.can_delegate_to if delegates else ()):
        yield f"can_delegate_to.{number}", name


def _add_objects(source: Source, given: Team) -> None:
    given[source.name] = source
    for name, other in source.related.items():
        if name not in given:
            _add_objects(other, given)
        elif given[name] is not other:
            raise ConfigurationError(f"{source.where}: two agents of its team are named {name!r}")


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
    """A team that gains tools is checked once it has them."""
    definitions = [member.definition for member in team.values()]
    tools = {name for each in definitions for name in (*each.tools, *each.transfers)}
    for member in team.values():
        member.definition.check_safety({*tools, CHECK_JOB_STATUS}, member.where)
