"""Give an agent the tools of an MCP server. Run with `serve`, this file is that server."""

import sys

if sys.argv[1:] == ["serve"]:
    from mcp.server import MCPServer

    server, shelves = MCPServer("warehouse"), {"lamps": 12}

    @server.tool()
    def stock(item: str) -> int:
        """How many of an item, such as lamps, there are."""
        return shelves.get(item, 0)

    @server.tool()
    def order(item: str, count: int) -> int:
        """Order more of an item. Gives the new stock."""
        shelves[item] = stock(item) + count
        return shelves[item]

    server.run()
    sys.exit()

from _common import model, show, trace

from legate import Agent, Legate
from legate.testing import call

warehouse = {
    "command": sys.executable,
    "args": [__file__, "serve"],
    "effects": {"stock": "read"},  # Any other tool of a server counts as a write.
    "approval": ["order"],
}
script = (
    call("stock", item="lamps"),
    call("order", item="lamps", count=8),
    "There are now 20 lamps.",
)
app = Legate()

with Agent(
    "buyer",
    mcp_servers={"warehouse": warehouse},
    model=model(*script),
    app=app,
) as buyer:
    result = buyer.ask("Check the stock of lamps, and bring it up to 20.", on_event=trace)
    while result.pending:
        waiting = result.pending[0]
        print("waiting for approval:", waiting.tool, waiting.arguments)
        result = app.pending.approve(waiting.id, on_event=trace)
    show(result)

print(
    "identical replays, with the server stopped:", app.sessions.replay(result.session_id).identical
)
