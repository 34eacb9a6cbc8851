"""Send requests to a Legate server, and raise its problem documents as Legate's errors."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter

from legate.application.results import AmbiguousId
from legate.domain.errors import ConfigurationError, ConflictError, LegateError, NotFoundError
from legate.domain.values import Json, canonical
from legate.projections.records import Event, Page

T = TypeVar("T")

_ERRORS = {404: NotFoundError, 409: ConflictError}
_TIMEOUT = httpx.Timeout(30, read=None)  # A decision answers when its run has ended.
_STREAM_TIMEOUT_S = 60  # The server sends a keep-alive every 15 seconds.
_RECONNECT_S = 30
_PAGE = 1000


class Unreachable(LegateError):
    """The server gave no answer, or a proxy says that it is away."""


class LiveText(BaseModel):
    """Text that a model is writing, as a session's stream sends it."""

    run_id: str
    text: str


class _Listing(BaseModel):
    items: list[object]
    next_cursor: str | None


class _Content(TypedDict, total=False):
    params: Mapping[str, Json]
    json: Json
    content: bytes


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            base = httpx.URL(url)
        except (httpx.InvalidURL, ValueError):
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or base.userinfo or base.query:
            raise ConfigurationError("--server takes a URL such as http://127.0.0.1:4567")
        if not token:
            raise ConfigurationError("a server asks for a token: set LEGATE_API_TOKEN")
        if not token.isprintable():
            raise ConfigurationError("LEGATE_API_TOKEN must be one line of text")
        self.url = url.rstrip("/").removesuffix("/api/v1")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={b"Authorization": b"Bearer " + token.strip().encode(errors="surrogateescape")},
            timeout=_TIMEOUT,
        )

    def close(self) -> None:
        self._http.close()

    def get(self, kind: type[T], path: str, **query: object) -> T:
        return self.send(kind, "GET", path, params=given(query))

    def post(self, kind: type[T], path: str, **body: object) -> T:
        return self.send(kind, "POST", path, json=canonical(body, "the request"))

    def send(self, kind: type[T], method: str, path: str, **options: Unpack[_Content]) -> T:
        with self._translating_errors():
            return TypeAdapter(kind).validate_json(self.text(method, path, **options))

    def text(self, method: str, path: str, **options: Unpack[_Content]) -> str:
        with self._translating_errors():
            return self._checked(self._http.request(method, path, **options)).text

    def page(
        self, kind: type[T], path: str, limit: int | None = None, **filters: object
    ) -> Page[T]:
        """Fetch up to `limit` rows, from as many of the server's pages as that takes."""
        rows: list[T] = []
        cursor = None
        while True:
            size = min(_PAGE, limit - len(rows)) if limit else _PAGE
            more = self.listing(kind, path, **filters, limit=size, cursor=cursor)
            rows, cursor = rows + more, more.next_cursor
            if not cursor or len(rows) == limit:
                return Page(rows, cursor)

    def listing(self, kind: type[T], path: str, **query: object) -> Page[T]:
        found = self.get(_Listing, path, **query)
        with self._translating_errors():
            return Page(map(TypeAdapter(kind).validate_python, found.items), found.next_cursor)

    def events(self, path: str, after: int) -> Iterator[Event | LiveText]:
        """Follow a session's stream for ever, and reconnect if the server restarts."""
        give_up = time.monotonic() + _RECONNECT_S
        while True:
            try:
                for event in self._stream(path, after):
                    after, give_up = int(event.get("id", after)), time.monotonic() + _RECONNECT_S
                    if event.get("event") == "event":
                        yield Event.model_validate(json.loads(event["data"]))
                    elif event.get("event") == "text":
                        yield LiveText.model_validate(json.loads(event["data"]))
            except Unreachable:
                if time.monotonic() > give_up:
                    raise
            time.sleep(0.25)

    def _stream(self, path: str, after: int) -> Iterator[dict[str, str]]:
        """Read server-sent events. `iter_lines` is not used, as it also splits at U+2028."""
        stream = self._http.stream("GET", path, params={"after": after}, timeout=_STREAM_TIMEOUT_S)
        with self._translating_errors(), stream as response:
            rest = ""
            for text in self._checked(response).iter_text():
                *frames, rest = (rest + text).split("\n\n")
                for frame in frames:
                    yield dict(line.partition(": ")[::2] for line in frame.split("\n"))

    def _checked(self, response: httpx.Response) -> httpx.Response:
        status = response.status_code
        if response.is_success:
            return response
        if response.headers.get("Content-Type") != "application/problem+json":
            kind = Unreachable if status in (502, 503, 504) else LegateError
            raise kind(f"{self.url} answered {status}, and not as a Legate server would")
        problem = json.loads(response.read())
        is_ambiguous = problem["type"] == AmbiguousId.problem_type
        raise (AmbiguousId if is_ambiguous else _ERRORS.get(status, LegateError))(problem["detail"])

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise Unreachable(f"no answer from {self.url}: {error or repr(error)}") from None
        except (ValueError, KeyError):
            raise LegateError(f"{self.url} did not answer as a Legate server would") from None


def route(*segments: object) -> str:
    """Build a URL path. Dots are encoded too, so that the name `..` does not move up."""
    encoded = (quote(canonical(str(each)), safe="").replace(".", "%2E") for each in segments)
    if "" in (parts := list(encoded)):
        raise NotFoundError("a name or an id cannot be empty")
    return "/" + "/".join(parts)


def given(values: Mapping[str, object]) -> dict[str, Json]:
    """The values that are not None, as JSON data."""
    return {
        name: value.isoformat() if isinstance(value, datetime) else canonical(value)
        for name, value in values.items()
        if value is not None
    }
