"""Fetch every page of a server's list of tools."""

from mcp import ClientSession, types
from mcp.shared.exceptions import MCPError

from legate.domain.agent.mcp import RemoteTool
from legate.domain.errors import McpProtocolError
from legate.domain.messages import Effect
from legate.domain.values import MAX_BYTES, to_json
from legate.tools.mcp.errors import Fault

Listing = tuple[RemoteTool, ...]

_MAX_PAGES = 1000


async def listing_of(session: ClientSession) -> Listing:
    tools: dict[str, RemoteTool] = {}
    after, size = None, 0
    for _ in range(_MAX_PAGES):
        try:
            page = await session.list_tools(params=after)
        except MCPError as error:
            offers = session.server_capabilities
            if error.code == types.METHOD_NOT_FOUND and not (offers and offers.tools):
                return ()
            raise
        found = [
            RemoteTool(t.name, t.description or "", t.input_schema, _hint(t)) for t in page.tools
        ]
        tools |= {tool.name: tool for tool in found}
        if (size := size + len(to_json(found))) > MAX_BYTES:
            raise Fault(f"lists more than {MAX_BYTES >> 20} MB of tools", McpProtocolError)
        if not page.next_cursor:
            return tuple(tools.values())
        after = types.PaginatedRequestParams(cursor=page.next_cursor)
    raise Fault(f"lists more than {_MAX_PAGES:,} pages of tools", McpProtocolError)


def _hint(tool: types.Tool) -> Effect:
    hints = tool.annotations or types.ToolAnnotations()
    return "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
