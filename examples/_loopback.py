"""For the examples of authentication: a server on this machine, and leave to call it."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from legate import Legate, NotFoundError, configure


def serve(answer: Callable[[str, dict, dict], tuple[int, dict]]) -> str:
    """Gives the URL of a server whose status and JSON come from `answer(path, headers, form)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, content = answer(self.path, dict(self.headers), dict(parse_qsl(body)))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_POST = do_GET

        def log_message(self, *arguments: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def app_without(name: str) -> Legate:
    """The examples' store, rid of the credential and scheme that an earlier run left in it."""
    configure(allow_private_tool_urls=True, allow_private_auth_urls=True)
    app = Legate()
    for delete in (app.auth.delete_credential, app.auth.delete_scheme):
        with suppress(NotFoundError):
            delete(name, with_mappings=True)
    return app
