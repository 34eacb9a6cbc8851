"""One MCP server, as an agent uses it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from legate.auth.access import Access
from legate.domain.mcp import McpServer, RemoteTool
from legate.domain.values import Json
from legate.tools.hosting import hosted, soon
from legate.tools.mcp.target import Target, target_of

if TYPE_CHECKING:
    from legate.tools.mcp.pool import Pool

T = TypeVar("T")


class McpClient:
    """It starts its server on first use. `folder` is where a relative `cwd` or command starts."""

    def __init__(self, server: McpServer, folder: Path | None) -> None:
        self.server = server
        self.name = f"the MCP server {server.name!r}"
        self._folder = folder or Path.cwd()
        self._pools: dict[int, Pool] = {}  # By process: a fork must leave its parent's alone.
        weakref.finalize(self, _abandon, self._pools).atexit = False

    async def tools(self, access: Access) -> tuple[RemoteTool, ...]:
        """All that the server offers. It is asked again only if that may have changed."""
        return await self._use(access, lambda pool, target: pool.tools(target))

    async def call(
        self, tool: str, schema: dict[str, Json], arguments: dict[str, Json], access: Access
    ) -> Json:
        """What was approved and recorded is a call of the tool with this schema, and no other."""
        return await self._use(
            access, lambda pool, target: pool.call(target, tool, schema, arguments)
        )

    async def deactivate(self) -> None:
        """Close its connections and end its process. A later use starts it again."""
        if pool := self._pools.get(os.getpid()):
            await hosted(pool.aclose())

    async def _use(
        self,
        access: Access,
        work: Callable[[Pool, Target], Coroutine[Any, Any, T]],
        renewed: bool = False,
    ) -> T:
        pool = self._pools.get(os.getpid()) or await hosted(self._new_pool())
        from legate.tools.mcp.pool import Unauthorized

        target = await target_of(self.server, self._folder, access)
        try:
            return await hosted(work(pool, target))
        except Unauthorized as refusal:
            # A refused call is not sent again, but the next one has the new token.
            if renewed or not await access.rejected() or refusal.of_call:
                raise refusal.error from None
        return await self._use(access, work, renewed=True)

    async def _new_pool(self) -> Pool:
        """The SDK takes a second to import, which no caller's loop should wait for."""
        from legate.tools.mcp.pool import Pool

        return self._pools.setdefault(os.getpid(), Pool(self.server, self.name))


def _abandon(pools: dict[int, Pool]) -> None:
    if pool := pools.get(os.getpid()):
        soon(pool.close)
