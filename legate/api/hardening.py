"""Checks on hosts and origins, and the limit on request rate."""

import ipaddress
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from fastapi import FastAPI, HTTPException, Request
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from legate.api.access import Guard
from legate.api.problems import problem
from legate.application.settings import Settings
from legate.domain.errors import StoreError

_PROBES = ("/healthz", "/readyz")
_MAX_CALLERS = 10_000


def harden(app: FastAPI, settings: Settings, guard: Guard) -> None:
    app.add_middleware(_LimitRate, guard, Buckets(settings.rate_limit))
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["ETag", "Retry-After", "Content-Disposition", "Mcp-Session-Id"],
        )
    if settings.allowed_hosts:  # Otherwise it is for whoever serves the app to know its names.
        check_hosts(app, settings)


def check_hosts(app: FastAPI, settings: Settings, *more: str) -> None:
    """Refuse unknown host names, against DNS rebinding. An IP address is always allowed."""
    names = ("localhost", urlsplit(settings.public_url).hostname or "", *settings.allowed_hosts)
    if not hasattr(app.state, "hosts"):
        app.state.hosts = set()
        app.add_middleware(_CheckHost, app.state.hosts)
    app.state.hosts.update(map(_name_in, (*names, *more)))


class Buckets:
    """Each caller may make `rate` requests a second, and save up as many."""

    def __init__(self, rate: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.rate = rate
        self._clock = clock
        self._left: dict[str, tuple[float, float]] = {}

    def take(self, caller: str) -> bool:
        now = self._clock()
        left, then = self._left.pop(caller, (self.rate, now))
        left = min(self.rate, left + (now - then) * self.rate)
        self._left[caller] = left - (left >= 1), now
        if len(self._left) > _MAX_CALLERS:
            del self._left[next(iter(self._left))]  # The one that has been quiet for longest.
        return left >= 1


class _LimitRate:
    def __init__(self, app: ASGIApp, guard: Guard, buckets: Buckets) -> None:
        self._app = app
        self._guard = guard
        self._buckets = buckets

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_checked(scope) or self._buckets.take(self._caller(Request(scope))):
            return await self._app(scope, receive, send)
        detail = f"there are more than {self._buckets.rate:,} requests a second; see rate_limit"
        return await problem(429, detail, {"Retry-After": "1"})(scope, receive, send)

    def _caller(self, request: Request) -> str:
        """Name a caller by token, so that others behind its proxy cannot use up its share."""
        with suppress(HTTPException, StoreError):
            visitor = self._guard.identify(request)
            return f"user {visitor.user_id}" if visitor.user_id else visitor.actor
        return f"address {request.client.host if request.client else ''}"


class _CheckHost:
    def __init__(self, app: ASGIApp, patterns: Iterable[str]) -> None:
        self._app = app
        self._patterns = patterns

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_checked(scope) or self._allows(host := Request(scope).headers.get("Host", "")):
            return await self._app(scope, receive, send)
        detail = f"this server does not answer to {host[:100]!r}; add it to LEGATE_ALLOWED_HOSTS"
        return await problem(400, detail)(scope, receive, send)

    def _allows(self, host: str) -> bool:
        name = _name_in(host)
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return bool(name) and any(fnmatchcase(name, pattern) for pattern in self._patterns)


def _is_checked(scope: Scope) -> bool:
    path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
    return scope["type"] == "http" and path not in _PROBES


def _name_in(host: str) -> str:
    """Return a host's name without its port."""
    with suppress(ValueError):
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    return ""
