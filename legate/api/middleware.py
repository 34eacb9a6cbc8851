"""The middleware and state that the full app and the webhook app share."""

from typing import Any
from urllib.parse import unquote

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from legate.api import problems
from legate.api.access import Guard
from legate.api.bodies import GuardBodies
from legate.api.hardening import harden
from legate.api.lifespan import Serve
from legate.application.app import Legate


def base_app(legate: Legate, kind: type[FastAPI] = FastAPI, **options: Any) -> FastAPI:
    """Make an app with middleware and no routes. Its state has `legate`, `service` and `guard`."""
    app = kind(redirect_slashes=False, exception_handlers=problems.HANDLERS, **options)
    service, guard = legate.make_service("server"), Guard(legate)
    app.state.legate, app.state.service, app.state.guard = legate, service, guard
    # Middleware that is added later is further out.
    app.add_middleware(GuardBodies, check_token=guard.check)
    app.add_middleware(KeepEncodedSlashes)
    app.add_middleware(Serve, service=service)
    harden(app, legate.config, guard)
    return app


class KeepEncodedSlashes:
    """Keep `/` and `%` encoded within a segment, or a name with `%2F` would be routed as two."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if b"%" in (raw := scope.get("raw_path") or b""):
            segments = map(unquote, raw.split(b"/"))
            path = "/".join(each.replace("%", "%25").replace("/", "%2F") for each in segments)
            scope["path"] = path  # Not in a copy, as outer middleware reads which route it took.
        await self._app(scope, receive, send)
