"""The tools and agents that MCP clients may call, and the sessions that they may read."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from legate.application.agents.agent import Agent, agent_of, run_request
from legate.application.agents.service import Agents
from legate.application.binding.lookup import BY_NAME
from legate.application.bootstrap import Application
from legate.application.context import AppContext
from legate.application.definitions.registry import register
from legate.application.definitions.spec import AgentSpec, agent_spec_of
from legate.application.repositories.sessions import find_session, read_outline
from legate.application.repositories.tools import find_tool
from legate.application.results import ExactId, Result, new_request
from legate.application.runs.pool import RunPool
from legate.application.sessions.service import Sessions
from legate.domain.agent.definition import CHECK_JOB_STATUS, Definition
from legate.domain.attachments import Attachment, loaded
from legate.domain.errors import (
    ConfigurationError,
    ConflictError,
    LegateError,
    NotFoundError,
    ToolError,
)
from legate.domain.messages import ToolSpec
from legate.domain.session.accounts import account_of
from legate.domain.session.events import RunFinished
from legate.domain.validation import unknown
from legate.domain.values import Json, canonical, digest, to_json
from legate.projections.records import Page, SessionRow
from legate.tools.builtin import ask_user, sleep
from legate.tools.invoke import describe
from legate.tools.parameters import SignatureParameters
from legate.tools.tool import Tool, spec_of
from legate.tools.user_code import USER_FAULTS, call_user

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
class McpSelection:
    """What a program chose to offer. If `agents` is None, it offers all that it can run."""

    tools: Sequence[Tool | str]
    agents: Sequence[Agent | str] | None
    resources: Mapping[str, Callable[..., Any]]
    user_id: str
    all_sessions: bool
    program: Path | None


@dataclass(frozen=True)
class McpTool:
    """A tool that clients see. `source` is the agent that runs its calls, if there is one."""

    spec: ToolSpec
    source: AgentSpec | str | None
    is_tool: bool = False


class McpCatalog:
    """Lists and runs an MCP server's tools. Its sessions are those of the selection's user."""

    def __init__(
        self,
        ctx: AppContext,
        app: Application,
        agents: Agents,
        sessions: Sessions,
        selection: McpSelection,
    ) -> None:
        self.selection = selection
        self.masker = ctx.masker
        self.pool: RunPool | None = None
        """The server's pool, if calls come through one."""
        self._ctx = ctx
        self._app = app
        self._agents = agents
        self._sessions = sessions
        self._started: dict[AgentSpec, Agent] = {}
        self._tools = [self._offer_tool(each, selection.program) for each in selection.tools]
        kinds = {each.spec.kind for each in self._tools}
        if "job" in kinds and "job_status" not in kinds:
            self._tools.append(self._offer_tool(CHECK_JOB_STATUS, None))
        tools = map(self._find_tool, selection.tools)
        self._may_suspend = any(
            t.approval or t.approvers or t.credentials or t in (ask_user, sleep) for t in tools
        )
        for agent in selection.agents or ():
            if isinstance(agent, str):
                agents.get(agent)  # Raises if it needs what only another program has.
        if selection.agents is not None:
            self.tools()  # A wrong choice stops the start, rather than the first client.

    def tools(self) -> dict[str, McpTool]:
        """Return the tools by name. Agents are looked up each time, as they can be edited."""
        agents = self._offer_agents()
        found = [*self._tools, *agents]
        if agents or self._may_suspend:
            found.append(McpTool(_RESUME, None))
        for name, count in Counter(each.spec.name for each in found).items():
            if count > 1:
                raise ConfigurationError(f"MCP clients would be offered two tools named {name!r}")
        return {each.spec.name: each for each in found}

    def find(self, name: str) -> McpTool:
        known = {each.spec.name: each for each in self._tools}
        known = known if name in known else self.tools()
        if name not in known:
            raise NotFoundError(unknown("tool", name, known))
        return known[name]

    def schema_of(self, name: str) -> dict[str, Json] | None:
        """Return a tool's input schema, unless the tool stands for an agent."""
        return next((each.spec.parameters for each in self._tools if each.spec.name == name), None)

    async def call(self, offered: McpTool, arguments: dict[str, Json], actor: str | None) -> Result:
        """Run a call as a recorded run. A run that fails is a result, and is not raised.

        `actor` is that of the caller's API token, whose consents then replace the user's.
        """
        # Inline, so that a client's cancellation reaches the run.
        with self.pool.current("inline") if self.pool else nullcontext():
            if offered.source is None:
                return await self._resume(**_RESUMING.bind(arguments, None)[1])
            if offered.is_tool:
                prompt, session_id = to_json(canonical(arguments, "the input")), None
            else:
                given = _ASKING.bind(arguments, None)[1]
                prompt, session_id = given["prompt"], given["session_id"] or None
            request = new_request(prompt, session_id, self.selection.user_id)
            request = replace(request, account=actor and account_of(actor))
            if session_id:
                await asyncio.to_thread(self._check_own, session_id)
            async with self._agent(offered.source) as agent:
                return await run_request(agent, request)

    def files_of(self, result: Result) -> list[Attachment]:
        """The files that an offered tool has returned, with their bytes."""
        if not runs_tool(result.agent):
            return []
        log = self._ctx.log
        events = (each.event for each in log.read(find_session(log, ExactId(result.session_id))))
        ends = (e for e in events if isinstance(e, RunFinished) and e.run_id == result.run_id)
        return [loaded(file) for end in ends for file in end.attachments]

    async def read_resource(
        self, uri: str, read: Callable[..., Any], arguments: Mapping[str, Any]
    ) -> Any:
        """Call a resource's function. Raises ToolError, with secrets masked, if it fails."""
        try:
            return await call_user(read, **arguments)
        except LegateError:
            raise
        except USER_FAULTS as error:
            raise ToolError(f"{uri} cannot be read: {describe(error, self.masker())}") from None

    def sessions(self, limit: int, cursor: str | None = None) -> Page[SessionRow]:
        if self.selection.all_sessions:
            return self._sessions.list(limit=limit, cursor=cursor)
        user_id, app_name = self.selection.user_id, self._ctx.settings.app_name
        return self._sessions.list(user_id=user_id, app_name=app_name, limit=limit, cursor=cursor)

    def session(self, session_id: str, *, to_change: bool = False) -> SessionRow:
        """Return a session. One that clients may not see looks like one that does not exist."""
        with suppress(NotFoundError):
            row, owner = self._sessions.get(ExactId(session_id)), self.selection.user_id
            is_own = (row.user_id, row.app_name) == (owner, self._ctx.settings.app_name)
            if is_own or (self.selection.all_sessions and not to_change):
                return row
        raise NotFoundError(f"unknown session {session_id!r}")

    async def close(self) -> None:
        """Stop the agents that calls have started."""
        async with AsyncExitStack() as stopping:
            while self._started:
                stopping.push_async_callback(self._started.popitem()[1].stop_async)

    def _check_own(self, session_id: str) -> None:
        """Refuse another's session. A message from this user would take over a guest's."""
        started, user_id = (
            read_outline(self._ctx.log, canonical(session_id)).started,
            self.selection.user_id,
        )
        if started and started.user_id != user_id:
            raise ConflictError(f"session {started.name!r} is not a session of {user_id!r}")

    async def _resume(self, session_id: str) -> Result:
        row = await asyncio.to_thread(self.session, session_id, to_change=True)
        for each in (await asyncio.to_thread(self.tools)).values():
            if each.source and row.agent == getattr(each.source, "name", each.source):
                async with self._agent(each.source) as agent:
                    return await agent.resume_async(ExactId(row.id))
        raise NotFoundError(f"session {row.id!r} is one of {row.agent!r}, which is not offered")

    @asynccontextmanager
    async def _agent(self, source: AgentSpec | str) -> AsyncIterator[Agent]:
        """Start an agent. One in code stays started; a saved one may change by the next call."""
        if isinstance(source, str):
            source = agent_spec_of(await asyncio.to_thread(self._agents.get, source))
        if source.saved:
            async with agent_of(source, self._app) as agent:
                yield agent
        else:
            yield self._started.setdefault(source, agent_of(source, self._app))

    def _find_tool(self, tool: Tool | str) -> Tool:
        return find_tool(self._ctx, tool) if isinstance(tool, str) else tool

    def _offer_tool(self, tool: Tool | str, program: Path | None) -> McpTool:
        """Wrap a tool in an agent, so that its calls are recorded, approved and replayed."""
        spec = spec_of(self._find_tool(tool))
        if spec.kind == "delegation":
            raise ConfigurationError(f"{spec.name} works only in an agent; offer that agent")
        plain = _plain(spec.name, 100)
        keys = {
            "name": _NAMESPACE
            + (plain if plain == spec.name else f"{plain}_{_short_digest(spec.name)}"),
            "type": "tool",
            "tools": [spec.name],
            "description": "Records MCP clients' calls of its tool.",
        }
        source = AgentSpec(Definition.parse(keys, f"tool {spec.name!r}"))
        if isinstance(tool, Tool):
            store = self._ctx.settings.database
            source = replace(source, tools={spec.name: tool}, file=program, store=store)
            source = replace(source, instance=BY_NAME[0])  # It serves all clients.
            source = register(source, None)
        return McpTool(spec, source, is_tool=True)

    def _offer_agents(self) -> list[McpTool]:
        found: dict[str, McpTool] = {}
        # Of `a/b` and `a_b`, the one whose name needs no change keeps it.
        for definition, source in sorted(
            self._chosen(), key=lambda c: _plain(c[0].name) != c[0].name
        ):
            name = f"run_agent_{_plain(definition.name)}"
            if name in found and _plain(definition.name) != definition.name:
                name += f"_{_short_digest(definition.name)}"
            if name in found:
                raise ConfigurationError(f"two of the offered agents are named {definition.name!r}")
            spec = ToolSpec(
                name=name,
                description=definition.description or f"Ask the agent {definition.name}.",
                parameters=_ASKING.schema,
                effect="write",
            )
            found[name] = McpTool(spec, source)
        return list(found.values())

    def _chosen(self) -> Iterator[tuple[Definition, AgentSpec | str]]:
        """Yield the selected agents, except those that are deleted or whose team is broken."""
        if self.selection.agents is None:
            for row in self._agents.list():
                if row.status == "running" and not runs_tool(row.name):
                    with suppress(LegateError):
                        if not self._agents.owning_program(row.name):
                            yield row.definition, row.name
        for agent in self.selection.agents or ():
            if isinstance(agent, Agent):
                yield agent_spec_of(agent).definition, agent_spec_of(agent)
            else:
                with suppress(NotFoundError):
                    yield self._agents.status(agent).definition, agent


def runs_tool(agent: str) -> bool:
    """True if an agent is only the wrapper of an offered tool."""
    return agent.startswith(_NAMESPACE)


def _plain(name: str, length: int = 109) -> str:
    """Reduce a name to what every MCP client and model provider accepts for a tool."""
    return re.sub(r"^-|[^A-Za-z0-9_-]", "_", name)[:length]


def _short_digest(name: str) -> str:
    return digest(name)[:8]
