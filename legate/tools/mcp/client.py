"""One MCP server, as an agent uses it."""

from pathlib import Path
from typing import NamedTuple

from legate.auth.access import Access
from legate.domain.mcp import McpServer
from legate.domain.messages import Effect
from legate.domain.values import Json


class RemoteTool(NamedTuple):
    """`hinted` is the effect that the server claims for it."""

    name: str
    description: str
    parameters: dict[str, Json]
    hinted: Effect


class McpClient:
    """It starts its server on first use. `folder` is where a relative `cwd` or command starts."""

    def __init__(self, server: McpServer, folder: Path | None) -> None:
        self.server = server
        self.name = f"the MCP server {server.name!r}"

    async def tools(self, access: Access) -> tuple[RemoteTool, ...]:
        """All that the server offers. It is asked again only if that may have changed."""
        raise NotImplementedError

    async def call(self, tool: str, arguments: dict[str, Json], access: Access) -> Json:
        raise NotImplementedError

    async def deactivate(self) -> None:
        """Close its connections and end its process. A later use starts it again."""
