"""Add to a team the tools that its MCP servers offer now."""

import asyncio
import logging
import shlex
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace

from legate import forks
from legate.application.binding.blueprints import complete_blueprint
from legate.application.context import AppContext
from legate.application.credentials.tool_access import CallAccess
from legate.application.settings import with_dotenv_hint
from legate.auth.access import ConsentNeeded
from legate.domain.agent.definition import CHECK_JOB_STATUS
from legate.domain.agent.mcp import McpServer, RemoteTool
from legate.domain.errors import ConfigurationError, LegateError, McpConsentError
from legate.domain.values import canonical, to_json
from legate.runtime.environment import BoundAgent
from legate.tools.mcp.client import McpClient
from legate.tools.mcp.toolset import specs_of, tool_of

_Listing = Sequence[RemoteTool] | None
_logger = logging.getLogger("legate")


class Clients:
    """MCP clients. Holders of the same entry share one, until the last of them closes.

    So a call that waited for approval finds the server as the calls before it left it.
    """

    _open: "weakref.WeakKeyDictionary[Clients, None]" = weakref.WeakKeyDictionary()
    _lock = forks.lock()

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._held: dict[str, McpClient] = {}

    def of(self, server: McpServer) -> McpClient:
        key = to_json(server.model_dump(exclude_defaults=True))  # Once recorded, 30 is 30.0.
        with self._lock:
            if key not in self._held:
                project = self._ctx.settings.project
                self._held[key] = self._shared(key) or McpClient(server, project)
                self._open[self] = None
            return self._held[key]

    async def aclose(self) -> None:
        with self._lock:
            self._open.pop(self, None)
            last = [client for key, client in self._held.items() if not self._shared(key)]
        await asyncio.gather(*(client.deactivate() for client in last))

    def _shared(self, key: str) -> McpClient | None:
        found = (other._held.get(key) for other in self._open if other._ctx is self._ctx)
        return next(filter(None, found), None)


class Discovery:
    """Lists a team's MCP tools for each run. They join its blueprint, so replay needs no server."""

    def __init__(self, ctx: AppContext, bound: BoundAgent, clients: Clients) -> None:
        self._ctx = ctx
        self._clients = clients
        self._members = list((bound.members | {bound.name: bound.with_team([])}).values())
        self._latest: tuple[list[_Listing], BoundAgent] = [], bound
        self._wanted = [
            (member.name, server)
            for member in self._members
            for server in member.blueprint.definition.mcp_servers
        ]
        self.has_servers = bool(self._wanted)
        if not self.has_servers:
            _check_safety(self._members)

    async def bind(self, user_id: str | None, guest: bool, is_trial: bool = False) -> BoundAgent:
        """List the tools for a user. A trial, which is for no run, asks for no one's consent."""
        if not self.has_servers:
            return self._latest[1]
        listings = await asyncio.gather(
            *(self._list(*each, user_id, guest, is_trial) for each in self._wanted)
        )
        if listings != self._latest[0]:
            rest = iter(listings)
            root, *others = (self._with_tools(member, rest) for member in self._members)
            _check_safety([] if None in listings else [root, *others])
            self._latest = listings, root.with_team(others)
        return self._latest[1]

    async def _list(
        self, agent: str, server: McpServer, user_id: str | None, guest: bool, is_trial: bool
    ) -> _Listing:
        client, mask = self._clients.of(server), self._ctx.masker()
        try:
            listed = await client.tools(CallAccess(self._ctx, mask, user_id, agent, guest))
        except ConsentNeeded as needed:
            if is_trial:
                return None
            user = [] if user_id is None else [f"--user={user_id}"]
            command = shlex.join(["legate", "auth", "login", needed.credential, *user])
            reason = f"{client.name} cannot list its tools yet: to sign in, run `{command}`"
            if not server.optional:
                reason += f"; or, while Legate's server is running, open {needed.url}"
                raise McpConsentError(
                    reason, credential=needed.credential, url=needed.url
                ) from None
        except LegateError as failure:
            reason = mask(str(failure))
            if isinstance(failure, ConfigurationError):
                reason = mask(str(with_dotenv_hint(failure, self._ctx.settings)))
            if not server.optional:
                raise type(failure)(reason) from None
        else:
            return [
                RemoteTool(*each) for each in canonical(listed, f"the list of {client.name}", mask)
            ]
        _logger.warning("%s; agent %r goes on without it", reason, agent)
        return None

    def _with_tools(self, member: BoundAgent, listings: Iterator[_Listing]) -> BoundAgent:
        blueprint = member.blueprint
        servers = {server.name: server for server in blueprint.definition.mcp_servers}
        found = [(server, next(listings)) for server in servers.values()]
        specs = specs_of(
            [(s, tools) for s, tools in found if tools is not None],
            [t.name for t in blueprint.tools],
        )
        tools = {s.name: tool_of(s, self._clients.of(servers[s.server or ""])) for s in specs}
        blueprint = complete_blueprint(self._ctx, blueprint.but(tools=(*blueprint.tools, *specs)))
        return replace(member, blueprint=blueprint, tools={**member.tools, **tools})


def _check_safety(team: Sequence[BoundAgent]) -> None:
    names = {name for each in team for spec in each.blueprint.tools for name in spec.names}
    for member in team:
        member.blueprint.definition.check_safety(
            {*names, CHECK_JOB_STATUS}, f"agent {member.name!r}"
        )
