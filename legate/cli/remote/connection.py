"""Requests to a Legate server, and its problem documents as our errors."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from legate.application.finding import AmbiguousId
from legate.domain.errors import ConfigurationError, ConflictError, LegateError, NotFoundError
from legate.domain.values import canonical
from legate.projections.records import Page

T = TypeVar("T")

_ERRORS = {404: NotFoundError, 409: ConflictError}
_TIMEOUT = httpx.Timeout(30, read=None)  # A decision answers when its run has ended.
_SILENCE_S = 60  # A stream says something every 15 seconds.
_PATIENCE_S = 30
_PAGE = 1000


class Unreachable(LegateError):
    """The server gave no answer, or a proxy says that it is away."""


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

    def get(self, kind: type[T], path: str, **query: Any) -> T:
        return self.send(kind, "GET", path, params=given(query))

    def post(self, kind: type[T], path: str, **body: Any) -> T:
        return self.send(kind, "POST", path, json=canonical(body, "the request"))

    def send(self, kind: type[T], method: str, path: str, **options: Any) -> T:
        with self._answering():
            return TypeAdapter(kind).validate_json(self.text(method, path, **options))

    def text(self, method: str, path: str, **options: Any) -> str:
        with self._answering():
            return self._checked(self._http.request(method, path, **options)).text

    def page(self, kind: type[T], path: str, limit: int | None = None, **filters: Any) -> Page[T]:
        """As many of the server's pages as `limit` takes."""
        rows: list[T] = []
        cursor = None
        while True:
            size = min(_PAGE, limit - len(rows)) if limit else _PAGE
            more = self.listing(kind, path, **filters, limit=size, cursor=cursor)
            rows, cursor = rows + more, more.next_cursor
            if not cursor or len(rows) == limit:
                return Page(rows, cursor)

    def listing(self, kind: type[T], path: str, **query: Any) -> Page[T]:
        found = self.get(dict[str, Any], path, **query)
        with self._answering():
            return Page(
                map(TypeAdapter(kind).validate_python, found["items"]), found["next_cursor"]
            )

    def events(self, path: str, after: int) -> Iterator[tuple[str, Any]]:
        """Each event's name and data, without end. It rides out a restart of the server."""
        give_up = time.monotonic() + _PATIENCE_S
        while True:
            try:
                for event in self._stream(path, after):
                    after, give_up = int(event.get("id", after)), time.monotonic() + _PATIENCE_S
                    if "data" in event:
                        yield event["event"], json.loads(event["data"])
            except Unreachable:
                if time.monotonic() > give_up:
                    raise
            time.sleep(0.25)

    def _stream(self, path: str, after: int) -> Iterator[dict[str, str]]:
        """Only a line feed ends a line: `iter_lines` would also split a text at U+2028."""
        options: dict[str, Any] = {"params": {"after": after}, "timeout": _SILENCE_S}
        with self._answering(), self._http.stream("GET", path, **options) as response:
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
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise Unreachable(f"no answer from {self.url}: {error or repr(error)}") from None
        except (ValueError, KeyError):
            raise LegateError(f"{self.url} did not answer as a Legate server would") from None


def route(*segments: object) -> str:
    """Dots are encoded too, or a name of nothing else would be a step in the path."""
    encoded = (quote(canonical(str(each)), safe="").replace(".", "%2E") for each in segments)
    if "" in (parts := list(encoded)):
        raise NotFoundError("a name or an id cannot be empty")
    return "/" + "/".join(parts)


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.isoformat() if isinstance(value, datetime) else canonical(value)
        for name, value in values.items()
        if value is not None
    }
