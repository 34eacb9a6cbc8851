"""Offer tools over MCP. This program starts itself as the server, and is then its client."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from legate import Legate, tool
from legate.api import McpOffer


@tool(effect="read")
def stock(product: str) -> dict:
    """How many of a product are in stock."""
    return {"product": product, "left": {"lamp": 12}.get(product, 0)}


@tool(approval=True)
def refund(order: str) -> str:
    """Pay an order's money back."""
    return f"Refunded {order}."


async def be_the_client():
    import _common  # noqa: F401  It prints, which a server over standard output must not.

    home = str(Path(__file__).parent / ".legate")
    server = StdioServerParameters(command=sys.executable, args=[__file__, home])
    async with Client(server) as client:
        print("tools:", [each.name for each in (await client.list_tools()).tools])
        print("stock:", (await client.call_tool("stock", {"product": "lamp"})).structured_content)

        waiting = (await client.call_tool("refund", {"order": "A-7"})).structured_content
        print("refund:", waiting["status"])
        # No client can approve. A person does, as with `legate pending approve`.
        Legate().pending.approve(waiting["pending"][0]["id"], resume=False)
        done = await client.call_tool("resume_session", {"session_id": waiting["session_id"]})
        print("after approval:", done.content[0].text)

        for session in (await client.list_resources()).resources:
            print(session.description)


if sys.argv[1:]:
    McpOffer(tools=[stock, refund]).serve(Legate(home=sys.argv[1]))
else:
    asyncio.run(be_the_client())
