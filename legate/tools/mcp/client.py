"""The client through which an agent uses one MCP server."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from legate.auth.access import Access, SignIn
from legate.domain.agent.mcp import McpServer, RemoteTool
from legate.domain.errors import ConfigurationError, McpConnectionError, ToolError
from legate.domain.values import Json
from legate.tools.background_loop import call_soon, in_background
from legate.tools.mcp.target import Target, target_of

if TYPE_CHECKING:
    from legate.tools.mcp.pool import Pool, Unauthorized

T = TypeVar("T")


class McpClient:
    """An MCP client that connects on first use. Relative paths start from `folder`."""

    def __init__(self, server: McpServer, folder: Path | None) -> None:
        self.server = server
        self.name = f"the MCP server {server.name!r}"
        self._folder = folder or Path.cwd()
        self._pools: dict[int, Pool] = {}  # By process: a fork must leave its parent's alone.
        weakref.finalize(self, _abandon, self._pools).atexit = False

    async def tools(self, access: Access) -> tuple[RemoteTool, ...]:
        """List the server's tools, from a cache unless they may have changed."""
        return await self._use(access, lambda pool, target: pool.tools(target))

    async def call(
        self,
        tool: str,
        schema: dict[str, Json],
        arguments: dict[str, Json],
        access: Access,
        owner: tuple[str, ...] = (),
        used: list[str] | None = None,
    ) -> Json:
        """Call a tool, unless its schema is no longer the one that was approved and recorded.

        At a URL, each `owner` has a session of its own. `used` gains the id of the process or
        the session that the call was sent to, if the server has one.
        """
        # One process serves all: a second might need the same port, or overwrite the same file.
        owner, noted = () if self.server.type == "stdio" else owner, [] if used is None else used
        return await self._use(
            access,
            lambda pool, target: pool.call(
                replace(target, owner=owner), tool, schema, arguments, noted
            ),
        )

    async def deactivate(self) -> None:
        """Close its connections and end its process. A later use starts it again."""
        if pool := self._pools.get(os.getpid()):
            await in_background(pool.aclose())

    async def _use(
        self,
        access: Access,
        work: Callable[[Pool, Target], Coroutine[Any, Any, T]],
        renewed: bool = False,
    ) -> T:
        pool = self._pools.get(os.getpid()) or await in_background(self._new_pool())
        from legate.tools.mcp.pool import Unauthorized

        target = await target_of(self.server, self._folder, access)
        try:
            return await in_background(work(pool, target))
        except Unauthorized as refusal:
            if target.sign_in and (renewed or not target.is_signed_in):
                await _require_consent(access, target.sign_in, refusal)
            may_succeed = not renewed and (await access.rejected() or target.sign_in)
            # A refused call is not sent again, but the next one has the new token.
            if refusal.of_call or not may_succeed:
                raise refusal.error from None
        return await self._use(access, work, renewed=True)

    async def _new_pool(self) -> Pool:
        """Create the pool. Run on the background loop, since the SDK takes a second to import."""
        from legate.tools.mcp.pool import Pool

        return self._pools.setdefault(os.getpid(), Pool(self.server, self.name))


async def _require_consent(access: Access, sign_in: SignIn, refusal: Unauthorized) -> None:
    """Find the provider of a server that answered 401. Raises unless the user has a token of it."""
    try:
        credential = await access.discover(sign_in, refusal.challenge)
    except (ToolError, ConfigurationError) as error:
        raise McpConnectionError(f"{refusal.error}; OAuth cannot be used: {error}") from None
    await access.require(credential)


def _abandon(pools: dict[int, Pool]) -> None:
    if pool := pools.get(os.getpid()):
        call_soon(pool.close)
