"""A server on the official SDK. With `http` it prints its port, and serves /mcp and /sse."""

import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("sdk")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@server.tool()
def words(text: str) -> list[str]:
    return text.split()


@server.tool()
def broken() -> str:
    raise RuntimeError("no luck")


if sys.argv[1] == "stdio":
    server.run()
else:
    app = server.streamable_http_app()
    app.routes.extend(server.sse_app().routes)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app)).run([listener])
