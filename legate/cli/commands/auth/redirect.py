"""A listener on this machine for the redirect that ends a consent."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def listening(consent_url: str) -> Iterator[Callable[[], str] | None]:
    """Yield a function that waits for the redirect's URL. None if its address is not to be had."""
    asked = _query(consent_url)
    address, redirects = urlsplit(asked["redirect_uri"]), queue.SimpleQueue[str]()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if _query(self.path).get("state") != asked["state"]:
                self.send_error(404, "This is not the consent that Legate waits for")
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this page, and go back to the terminal.")
            redirects.put(self.path)

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing, as the request holds the code."""

    is_local = address.scheme == "http" and address.hostname in ("127.0.0.1", "localhost")
    try:
        server = (
            ThreadingHTTPServer(("127.0.0.1", address.port or 80), Handler) if is_local else None
        )
    except OSError:
        server = None
    if not server:
        yield None
        return
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield redirects.get
        finally:
            server.shutdown()


def _query(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))
