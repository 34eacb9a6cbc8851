"""Call an HTTP API from a tool, with the guarded client `context.http`."""

import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from _common import model, show, trace

from legate import Agent, ToolContext, configure, tool
from legate.testing import call

POSTS = {"/posts/1": {"title": "Opening hours"}}


class Blog(BaseHTTPRequestHandler):
    """Stands in for somebody's API."""

    def do_GET(self):
        post = POSTS.get(self.path)
        self.answer(200 if post else 404, post or {"error": "no such post"})

    def do_POST(self):
        number = len(POSTS) + 1
        POSTS[f"/posts/{number}"] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(201, {"number": number})

    def answer(self, status, body):
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


server = TCPServer(("127.0.0.1", 0), Blog)
threading.Thread(target=server.serve_forever, daemon=True).start()
API = f"http://127.0.0.1:{server.server_address[1]}"


@tool(effect="read")
def read_post(number: int, context: ToolContext) -> dict:
    """A post of the blog."""
    return context.http.get(f"{API}/posts/{number}").json()


@tool
async def publish(title: str, context: ToolContext) -> dict:
    """Publish a post, and get its number."""
    response = await context.http.post(f"{API}/posts", json={"title": title})
    return response.json()


# Tools may reach only public addresses unless you say otherwise, and this API is on loopback.
configure(allow_private_tool_urls=True)

editor = Agent(
    "editor",
    instruction="Look after the blog with your tools.",
    tools=[read_post, publish],
    model=model(
        call("read_post", number=2),
        call("publish", title="New lamps"),
        call("read_post", number=2),
        "There was no post 2, so I published it.",
    ),
)
show(editor.ask("If there is no post 2, publish 'New lamps' and check it.", on_event=trace))
