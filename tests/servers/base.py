"""What the fake providers share: scripts, records and HTTP."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl

Json = Any


@dataclass(frozen=True)
class Call:
    """A tool call. Text `arguments` are sent as they are. With no `id`, the server makes one."""

    name: str
    arguments: dict[str, Json] | str | None = None
    id: str | None = None


def call(name: str, /, **arguments: Json) -> Call:
    return Call(name, arguments)


@dataclass(frozen=True)
class Turn:
    """A reply. It costs 10 input tokens and 5 output tokens, and 3 more with a `thought`.

    `finish` is the provider's own word for why it ended. With `cut`, a stream lacks its end.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    thought: str = ""
    finish: str = ""
    cut: bool = False


@dataclass(frozen=True)
class Failure:
    """An error in the provider's format. `fields` are added to its error object."""

    status: int
    message: str = "Something went wrong."
    headers: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """Exactly this response: bytes, an iterator of pieces of bytes, or a value to send as JSON.

    With `drop`, the connection breaks before the body's end.
    """

    body: Json
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)
    drop: bool = False


Step = str | Call | list[Call] | Turn | Failure | Raw
Script = Iterable[Step] | Callable[[Json], Step]


def sse(*events: Json) -> Raw:
    """A stream of server-sent events, each a value or ready bytes."""
    pieces = (b"data: %b\n\n" % encode(event) for event in events)
    return Raw(pieces, content_type="text/event-stream")


def encode(value: Json) -> bytes:
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()


def fragments(text: str) -> list[str]:
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def subschemas(schema: Json) -> Iterator[Json]:
    """A JSON Schema and all the schemas within it."""
    yield schema
    if isinstance(schema, dict):
        children = [schema[key] for key in ("items",) if key in schema]
        if isinstance(schema.get("additionalProperties"), dict):
            children.append(schema["additionalProperties"])
        for key in ("properties", "$defs", "definitions"):
            children += schema.get(key, {}).values()
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            children += schema.get(key, [])
        for child in children:
            yield from subschemas(child)


class Refused(Exception):
    """The provider would not accept this request."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, message: str, status: int = 400) -> None:
    if not condition:
        raise Refused(message, status)


class Server:
    """A provider on a free loopback port, for the length of a `with` block.

    `script` is a list of steps, one a request, or a function from a request's body to a step,
    which runs in the request's own thread and so may block. A step is text, a `Call`, a list of
    calls, a `Turn`, a `Failure` or `Raw`. A refused request uses no step, and one that comes after
    the last step is refused.

    Attributes:
        model: a name for `resolve_model` or `Agent`.
        env: the environment variables that lead an adapter here.
        script: may be replaced at any time.
        requests: the body of each request for a reply, refused or not.
        headers: the headers of each, in lower case.
        refusals: why each refused request was refused.
        connections: every connection accepted so far.
    """

    model: str

    def __init__(self, script: Script = ()) -> None:
        self.script = script
        self.requests: list[Json] = []
        self.headers: list[dict[str, str]] = []
        self.refusals: list[str] = []
        self.connections: list[socket.socket] = []

    @property
    def script(self) -> Script:
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        self._script = script if callable(script) else iter(script)

    @property
    def env(self) -> dict[str, str]:
        raise NotImplementedError

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        """Raise Refused where the provider would refuse."""
        raise NotImplementedError

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        raise NotImplementedError

    def error(self, failure: Failure) -> Json:
        raise NotImplementedError

    def listing(self, path: str) -> Json:
        """What a GET of `path` gives, or None for a 404."""
        return None

    def answer(self, path: str, headers: dict[str, str], body: Json) -> Raw:
        self.requests.append(body)
        self.headers.append(headers)
        try:
            self.check(path, headers, body)
            step = self._next_step(body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            step = Failure(refusal.status, str(refusal))
        match step:
            case Raw():
                return step
            case Failure():
                return Raw(self.error(step), step.status, headers=step.headers)
            case str():
                step = Turn(step)
            case Call():
                step = Turn(calls=[step])
            case list():
                step = Turn(calls=step)
        return self.render(step, path, body)

    def call_id(self, made: Call, position: int) -> str:
        return f"call_{len(self.requests)}_{position}" if made.id is None else made.id

    def _next_step(self, body: Json) -> Step:
        if callable(self._script):
            return self._script(body)
        for step in self._script:
            return step
        raise Refused("The script has no step left.")

    def __enter__(self) -> Self:
        self._http = _Listener(self)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._thread.join()
        self._http.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, provider: Server) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.provider.connections.append(self.connection)
        # Clients hang up when they are cancelled or killed.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        data = self.rfile.read(int(headers["content-length"]))
        is_form = "urlencoded" in headers.get("content-type", "")
        body = dict(parse_qsl(data.decode())) if is_form else json.loads(data)
        self._reply(self.server.provider.answer(self.path, headers, body))

    def do_GET(self) -> None:
        found = self.server.provider.listing(self.path)
        self._reply(Raw({"error": "Not found."}, 404) if found is None else Raw(found))

    def _reply(self, response: Raw) -> None:
        self.send_response(response.status)
        fixed = {"content-type": response.content_type, "transfer-encoding": "chunked"}
        for name, value in {**fixed, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        pieces = response.body if isinstance(response.body, Iterator) else [encode(response.body)]
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if response.drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        """Keep standard error for the code under test."""
