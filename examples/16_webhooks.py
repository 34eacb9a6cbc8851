"""Send a signed webhook. The model names the credential, and never sees its secret."""

import hmac
import os
import secrets
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from _common import model, show, trace

from legate import Agent, Legate, configure
from legate.testing import call

KEY = os.environ["WAREHOUSE_KEY"] = secrets.token_hex()


class Warehouse(BaseHTTPRequestHandler):
    """The receiver, which shares the key and checks each delivery."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        expected = "sha256=" + hmac.digest(KEY.encode(), body, "sha256").hex()
        genuine = hmac.compare_digest(self.headers.get("X-Hub-Signature-256", ""), expected)
        print(f"  received {body.decode()}, signature {'valid' if genuine else 'not valid'}")
        self.send_response_only(202 if genuine else 401)
        self.end_headers()


server = TCPServer(("127.0.0.1", 0), Warehouse)
threading.Thread(target=server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{server.server_address[1]}/orders"

# Tools may reach only public addresses unless you say otherwise, and this receiver is on loopback.
configure(allow_private_tool_urls=True)

with Legate() as app:
    if "order-signing" not in [each.name for each in app.auth.credentials()]:
        app.auth.create_credential("order-signing", "api_key", api_key="ENV:WAREHOUSE_KEY")
    # A credential signs only for the URLs that it is mapped to.
    if URL not in [each.pattern for each in app.auth.mappings()]:
        app.auth.create_mapping(URL, credential="order-signing")

    dispatcher = Agent(
        "dispatcher",
        instruction=f"Post paid orders as JSON to {URL}. Sign with the credential `order-signing`.",
        tools=["webhook_tool"],
        model=model(
            call("webhook_tool", url=URL, payload={"paid": "A-7"}, credential="order-signing"),
            "The warehouse has been told.",
        ),
        app=app,
    )
    show(dispatcher.ask("Order A-7 has been paid.", on_event=trace))
