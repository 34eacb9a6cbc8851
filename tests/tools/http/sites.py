"""Web sites on loopback, and a network in which nothing else exists."""

import socket
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from email.message import Message
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpcore

PUBLIC = "93.184.216.34"


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes


def reply(body=b"", status=200, **headers):
    data = body.encode() if isinstance(body, str) else body
    fields = {"Content-Length": len(data), **{k.replace("_", "-"): v for k, v in headers.items()}}
    lines = [f"HTTP/1.1 {status} Whatever", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
    return "\r\n".join(lines).encode() + data


def redirect(location, status=302):
    return reply(status=status, Location=location)


class Site(ThreadingHTTPServer):
    """Answers a path with bytes, or with what a function of the request returns or yields."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls = tls
        self.routes = {}
        self.seen = []
        self.ended = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    def server_bind(self):  # The inherited one looks up the machine's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request, address):
        secure = partial(self.tls.wrap_socket, server_side=True) if self.tls else nullcontext
        with suppress(OSError), secure(request) as peer:
            super().finish_request(peer, address)

    def hang(self, _):
        self.ended.wait()
        return b""

    def stop(self):
        self.ended.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers, body)
        self.server.seen.append(seen)
        route = self.server.routes.get(self.path.partition("?")[0], reply("ok"))
        parts = route(seen) if callable(route) else route
        for part in [parts] if isinstance(parts, bytes) else parts:
            self.wfile.write(part)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer


class Network(httpcore.AsyncNetworkBackend):
    """Names resolve as `hosts` says. Any address leads to loopback, where only sites listen."""

    def __init__(self):
        self.hosts = {"127.0.0.1": ["127.0.0.1"]}
        self.ports = {}
        self.down = set()
        self.dialled = []
        self.sockets = []

    async def resolve(self, host):
        found = self.hosts.get(host)
        if found is None:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return found() if callable(found) else found

    async def connect_tcp(self, host, port, timeout=None):
        self.dialled.append(host)
        if host in self.down or port not in self.ports:
            raise httpcore.ConnectError from ConnectionRefusedError(111, "refused")
        stream = await httpcore.AnyIOBackend().connect_tcp("127.0.0.1", self.ports[port], 5)
        self.sockets.append(stream.get_extra_info("socket"))
        return stream
