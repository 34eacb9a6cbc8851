"""Names in paths. A server decodes `%2F` before routing, which would split a name in two."""

from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator
from starlette.types import ASGIApp, Receive, Scope, Send

Segment = Annotated[str, AfterValidator(lambda text: unquote(text))]
"""A path parameter that may hold any text: it undoes what `KeepEncodedSlashes` did."""


class KeepEncodedSlashes:
    """Route on a path in which each segment's own `/` and `%` are still encoded."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if b"%" in (raw := scope.get("raw_path") or b""):
            segments = map(unquote, raw.split(b"/"))
            path = "/".join(each.replace("%", "%25").replace("/", "%2F") for each in segments)
            scope["path"] = path  # Not in a copy, as outer middleware reads which route it took.
        await self._app(scope, receive, send)
