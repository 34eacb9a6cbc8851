"""Authenticate a browser. Its cookie holds an encrypted token that works only for the web UI."""

import base64
import hmac
import os
import secrets
import time
from typing import NamedTuple

from fastapi import HTTPException, Request, Response

from legate.api.access import Guard, Visitor
from legate.application.actors import actor_name
from legate.application.server.service import Service
from legate.domain.errors import IntegrityError

_LIFETIME_S = 12 * 3600
_CLOCK_SKEW_S = 3600


class SignedIn(NamedTuple):
    """A visitor, and the CSRF token for their forms. A bearer token needs none."""

    visitor: Visitor
    csrf: str | None = None


class BrowserAuth:
    def __init__(self, service: Service, guard: Guard, public_url: str) -> None:
        self._service = service
        self._public_url = public_url
        self._guard = guard
        self._invited: tuple[bytes, Visitor] | None = None

    def invite(self) -> str:
        """Make a token that signs in to the web UI as this process's user, until it exits."""
        token = secrets.token_urlsafe(24)
        self._invited = token.encode(), Visitor(actor_name(), "admin")
        return token

    def admit(self, request: Request) -> SignedIn:
        """Identify a request's sender. The token is checked each time, so revoking it works."""
        if request.headers.get("Authorization", "").lower().startswith("bearer "):
            return SignedIn(self._guard.check(request))
        try:
            sealed = base64.urlsafe_b64decode(request.cookies[_cookie(request)] + "==")
            ends, csrf, token = self._service.open_cookie(sealed).split(b" ", 2)
        except (KeyError, ValueError, IntegrityError):
            raise HTTPException(401, "sign in first") from None
        # The upper bound rejects a cookie that was made while the clock ran ahead.
        if not 0 <= int(ends) - time.time() <= _LIFETIME_S + _CLOCK_SKEW_S:
            raise HTTPException(401, "the sign-in has expired")
        return SignedIn(self._holder(token), csrf.decode())

    def sign_in(self, request: Request, response: Response, token: str) -> None:
        self._holder(given := os.fsencode(token.strip()))
        ends, csrf = int(time.time()) + _LIFETIME_S, secrets.token_hex(16)
        sealed = self._service.seal_cookie(f"{ends} {csrf} ".encode() + given)
        self._set(request, response, base64.urlsafe_b64encode(sealed).decode(), _LIFETIME_S)

    def sign_out(self, request: Request, response: Response) -> None:
        self._set(request, response, "", 0)

    def _holder(self, token: bytes) -> Visitor:
        if self._invited and hmac.compare_digest(token, self._invited[0]):
            return self._invited[1]
        return self._guard.holder(token).require("auditor")

    def _set(self, request: Request, response: Response, value: str, seconds: int) -> None:
        public = self._public_url
        response.set_cookie(
            _cookie(request),
            value.rstrip("="),
            max_age=seconds,
            path=request.scope.get("root_path") or "/",
            secure=request.url.scheme == "https" or public == f"https://{request.url.netloc}",
            httponly=True,
        )


def _cookie(request: Request) -> str:
    """The cookie's name. It has the port, as a browser shares cookies between ports."""
    return f"legate-{request.scope['server'][1]}"
