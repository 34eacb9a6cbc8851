"""The tools and agents that MCP clients may call, and the sessions that they may read."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from legate.application.agent import Agent, agent_of, source_of
from legate.application.agents import only_program
from legate.application.app import Legate, core_of
from legate.application.catalog import find_tool
from legate.application.finding import ExactId
from legate.application.results import Result
from legate.application.sources import Source, register
from legate.domain.definition import CHECK_JOB_STATUS, Definition
from legate.domain.errors import ConfigurationError, LegateError, NotFoundError
from legate.domain.messages import ToolSpec
from legate.domain.names import unknown
from legate.domain.values import Json, canonical, digest, to_json
from legate.projections.records import Page, SessionRow
from legate.tools.builtin import ask_user
from legate.tools.parameters import SignatureParameters
from legate.tools.tool import Tool, spec_of

_NAMESPACE = "mcp/"


def _ask(
    prompt: Annotated[str, Field(description="The message for the agent.")],
    session_id: Annotated[
        str | None, Field(description="From an earlier result, to continue that conversation.")
    ] = None,
) -> None:
    """Only its parameters are used."""


def _resume(session_id: str) -> None:
    """Only its parameters are used."""


_ASKING = SignatureParameters("run_agent", _ask)
_RESUMING = SignatureParameters("resume_session", _resume)
_RESUME = ToolSpec(
    name="resume_session",
    description="Go on with a suspended call once a person has decided, and give its result. "
    "It decides nothing itself.",
    parameters=_RESUMING.schema,
    effect="idempotent",
)


@dataclass(frozen=True)
class Offered:
    """`source` is the agent that runs a call, or its name. The tool that resumes has none."""

    spec: ToolSpec
    source: Source | str | None
    is_tool: bool = False


class Offering:
    """If `agents` is None, it has every agent that this process can run.

    Its sessions are those of one user, which is how they are told from all others.
    """

    def __init__(
        self,
        app: Legate,
        tools: Sequence[Tool | str],
        agents: Sequence[Agent | str] | None,
        user_id: str,
        all_sessions: bool,
        program: Path | None,
    ) -> None:
        self.app, self.core = app, core_of(app)
        self._agents = agents
        self._user_id = user_id
        self._all_sessions = all_sessions
        self._started: dict[Source, Agent] = {}
        self._tools = [self._offer_tool(each, program) for each in tools]
        kinds = {each.spec.kind for each in self._tools}
        if "job" in kinds and "job_status" not in kinds:
            self._tools.append(self._offer_tool(CHECK_JOB_STATUS, None))
        self._asks = any(
            t.approval or t.credentials or t is ask_user for t in map(self._find_tool, tools)
        )
        for name in (each for each in agents or () if isinstance(each, str)):
            app.agents.get(name)  # Raises if it needs what only another program has.
        if agents is not None:
            self.offered()  # A wrong choice stops the start, rather than the first client.

    def offered(self) -> dict[str, Offered]:
        """By the name that a client calls. Agents are looked up anew, as they can be edited."""
        agents = self._offer_agents()
        found = [*self._tools, *agents]
        if agents or self._asks:
            found.append(Offered(_RESUME, None))
        for name, count in Counter(each.spec.name for each in found).items():
            if count > 1:
                raise ConfigurationError(f"MCP clients would be offered two tools named {name!r}")
        return {each.spec.name: each for each in found}

    def find(self, name: str) -> Offered:
        known = {each.spec.name: each for each in self._tools}
        known = known if name in known else self.offered()
        if name not in known:
            raise NotFoundError(unknown("tool", name, known))
        return known[name]

    def schema_of(self, name: str) -> dict[str, Json] | None:
        """Of a tool that is offered as itself."""
        return next((each.spec.parameters for each in self._tools if each.spec.name == name), None)

    async def call(self, offered: Offered, arguments: dict[str, Json]) -> Result:
        """One recorded run. Only what prevents a run is raised."""
        if offered.source is None:
            return await self._resume(**_RESUMING.bind(arguments, None)[1])
        if offered.is_tool:
            prompt, session_id = to_json(canonical(arguments, "the input")), None
        else:
            given = _ASKING.bind(arguments, None)[1]
            prompt, session_id = given["prompt"], given["session_id"] or None
        async with self._agent(offered.source) as agent:
            return await agent.ask_async(prompt, session_id=session_id, user_id=self._user_id)

    def sessions(self, limit: int, cursor: str | None = None) -> Page[SessionRow]:
        if self._all_sessions:
            return self.app.sessions.list(limit=limit, cursor=cursor)
        return self.app.sessions.list(
            user_id=self._user_id, app_name=self.core.settings.app_name, limit=limit, cursor=cursor
        )

    def session(self, session_id: str, *, to_change: bool = False) -> SessionRow:
        """One that is not offered looks like one that does not exist."""
        with suppress(NotFoundError):
            row = self.app.sessions.get(ExactId(session_id))
            is_own = (row.user_id, row.app_name) == (self._user_id, self.core.settings.app_name)
            if is_own or (self._all_sessions and not to_change):
                return row
        raise NotFoundError(f"unknown session {session_id!r}")

    async def close(self) -> None:
        """Stop the agents that calls have started."""
        async with AsyncExitStack() as stopping:
            while self._started:
                stopping.push_async_callback(self._started.popitem()[1].stop_async)

    async def _resume(self, session_id: str) -> Result:
        row = await asyncio.to_thread(self.session, session_id, to_change=True)
        for each in (await asyncio.to_thread(self.offered)).values():
            if each.source and row.agent == getattr(each.source, "name", each.source):
                async with self._agent(each.source) as agent:
                    return await agent.resume_async(ExactId(row.id))
        raise NotFoundError(f"session {row.id!r} is one of {row.agent!r}, which is not offered")

    @asynccontextmanager
    async def _agent(self, source: Source | str) -> AsyncIterator[Agent]:
        """An agent in code stays started. A saved one may have a new version at the next call."""
        if isinstance(source, str):
            source = source_of(await asyncio.to_thread(self.app.agents.get, source))
        if source.saved:
            async with agent_of(source, self.app) as agent:
                yield agent
        else:
            yield self._started.setdefault(source, agent_of(source, self.app))

    def _find_tool(self, tool: Tool | str) -> Tool:
        return find_tool(self.core, tool) if isinstance(tool, str) else tool

    def _offer_tool(self, tool: Tool | str, program: Path | None) -> Offered:
        """As an agent of type tool, so that a call is recorded, approved and replayed like any."""
        spec = spec_of(self._find_tool(tool))
        if spec.kind == "delegation":
            raise ConfigurationError(f"{spec.name} works only in an agent; offer that agent")
        plain = _plain(spec.name, 100)
        keys = {
            "name": _NAMESPACE + (plain if plain == spec.name else f"{plain}_{_mark(spec.name)}"),
            "type": "tool",
            "tools": [spec.name],
            "description": "Records MCP clients' calls of its tool.",
        }
        source = Source(Definition.parse(keys, f"tool {spec.name!r}"))
        if isinstance(tool, Tool):
            store = self.core.settings.database
            source = replace(source, tools={spec.name: tool}, file=program, store=store)
            register(source)
        return Offered(spec, source, is_tool=True)

    def _offer_agents(self) -> list[Offered]:
        found: dict[str, Offered] = {}
        # Of `a/b` and `a_b`, the one whose name needs no change keeps it.
        for definition, source in sorted(
            self._chosen(), key=lambda c: _plain(c[0].name) != c[0].name
        ):
            name = f"run_agent_{_plain(definition.name)}"
            if name in found and _plain(definition.name) != definition.name:
                name += f"_{_mark(definition.name)}"
            if name in found:
                raise ConfigurationError(f"two of the offered agents are named {definition.name!r}")
            spec = ToolSpec(
                name=name,
                description=definition.description or f"Ask the agent {definition.name}.",
                parameters=_ASKING.schema,
                effect="write",
            )
            found[name] = Offered(spec, source)
        return list(found.values())

    def _chosen(self) -> Iterator[tuple[Definition, Source | str]]:
        """An agent that has been deleted, or whose team is broken, hides no other."""
        if self._agents is None:
            for row in self.app.agents.list():
                if row.status == "running" and not runs_tool(row.name):
                    with suppress(LegateError):
                        if not only_program(self.core, row.name):
                            yield row.definition, row.name
        for agent in self._agents or ():
            if isinstance(agent, Agent):
                yield source_of(agent).definition, source_of(agent)
            else:
                with suppress(NotFoundError):
                    yield self.app.agents.status(agent).definition, agent


def runs_tool(agent: str) -> bool:
    """Whether an agent only stands for an offered tool."""
    return agent.startswith(_NAMESPACE)


def _plain(name: str, length: int = 109) -> str:
    """Within what every MCP client and model provider takes as a tool's name."""
    return re.sub(r"^-|[^A-Za-z0-9_-]", "_", name)[:length]


def _mark(name: str) -> str:
    return digest(name)[:8]
