"""What today's definitions allow of a run that goes on with its recorded ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from legate.domain.agent.definition import DELEGATE_TASK, Definition
from legate.domain.limits import Safety
from legate.domain.messages import Effect, ToolSpec
from legate.runtime.environment import BoundAgent

Team = Mapping[str, BoundAgent]


def refusal_today(team: Team, agents: Sequence[str], tool: ToolSpec, effect: Effect) -> str | None:
    """Why a call by the last of `agents`, each of which works for the one before, is barred now."""
    for name in agents:
        if name in team and team[name].is_deleted:
            return f"the agent {name!r} has been deleted"
    for above, below in pairwise(agents):
        if not all(_may_use(now, below) for now in _today(team, above)):
            return f"the agent {above!r} no longer works with {below!r}"
    then = team[agents[-1]].blueprint.definition
    if not all(_keeps(now, then, tool) for now in _today(team, then.name)):
        return f"the agent {then.name!r} no longer has the tool {tool.name}"
    refusals = (safety.refusal(tool.names, effect) for safety in profiles_today(team, agents))
    return next(filter(None, refusals), None)


def profiles_today(team: Team, agents: Sequence[str]) -> Iterator[Safety]:
    return (now.safety for name in agents for now in _today(team, name) if now.safety)


def _today(team: Team, agent: str) -> Sequence[Definition]:
    return team[agent].today if agent in team else ()


def _may_use(now: Definition, agent: str) -> bool:
    if now.type != "llm":
        return agent in now.children.values()
    routes = [tool for tool, target in now.transfers.items() if target == agent]
    if routes and DELEGATE_TASK in now.tools:
        routes.append(DELEGATE_TASK)
    return any(not (now.safety and now.safety.refusal((tool,), "read")) for tool in routes)


def _keeps(now: Definition, then: Definition, tool: ToolSpec) -> bool:
    if tool.server:
        name, servers = tool.original or tool.name, now.mcp_servers
        return any(s.name == tool.server and s.offers(name) for s in servers)
    if tool.name in now.tools:
        return True
    if then.type == "tool" and now.type == "llm":  # A job, whose tool may be a skill's.
        return bool(now.skills)
    return tool.name not in then.tools and ("*" in now.skills or {*then.skills} <= {*now.skills})
