"""Who is behind a browser. The cookie holds a token, sealed so that it opens only the pages."""

import base64
import hmac
import os
import secrets
import time
from typing import NamedTuple

from fastapi import HTTPException, Request, Response

from legate.api.access import Guard, Visitor
from legate.application.actors import actor_name
from legate.application.app import Legate, core_of
from legate.domain.errors import IntegrityError

_LIFETIME_S = 12 * 3600
_PURPOSE = "sign-in"


class Pass(NamedTuple):
    """`csrf` is what each form must send back. A bearer needs none, as no browser adds it."""

    visitor: Visitor
    csrf: str | None = None


class Gate:
    def __init__(self, legate: Legate, guard: Guard) -> None:
        self._core = core_of(legate)
        self._guard = guard
        self._invited: tuple[bytes, Visitor] | None = None

    def invite(self) -> str:
        """A token that signs in as this process's user, to its pages alone, until it ends."""
        token = secrets.token_urlsafe(24)
        self._invited = token.encode(), Visitor(actor_name(), "admin")
        return token

    def admit(self, request: Request) -> Pass:
        """The token is checked each time, so revoking it signs its holder out."""
        if request.headers.get("Authorization", "").lower().startswith("bearer "):
            return Pass(self._guard.identify(request))
        try:
            sealed = base64.urlsafe_b64decode(request.cookies[_cookie(request)] + "==")
            ends, csrf, token = self._core.log.master_key.unwrap(_PURPOSE, sealed).split(b" ", 2)
        except (KeyError, ValueError, IntegrityError):
            raise HTTPException(401, "sign in first") from None
        if int(ends) < time.time():
            raise HTTPException(401, "the sign-in has expired")
        return Pass(self._holder(token), csrf.decode())

    def sign_in(self, request: Request, response: Response, token: str) -> None:
        self._holder(given := os.fsencode(token.strip()))
        ends, csrf = int(time.time()) + _LIFETIME_S, secrets.token_hex(16)
        sealed = self._core.log.master_key.wrap(_PURPOSE, f"{ends} {csrf} ".encode() + given)
        self._set(request, response, base64.urlsafe_b64encode(sealed).decode(), _LIFETIME_S)

    def sign_out(self, request: Request, response: Response) -> None:
        self._set(request, response, "", 0)

    def _holder(self, token: bytes) -> Visitor:
        if self._invited and hmac.compare_digest(token, self._invited[0]):
            return self._invited[1]
        return self._guard.holder(token)

    def _set(self, request: Request, response: Response, value: str, seconds: int) -> None:
        public = self._core.settings.public_url
        response.set_cookie(
            _cookie(request),
            value.rstrip("="),
            max_age=seconds,
            path=request.scope.get("root_path") or "/",
            secure=request.url.scheme == "https" or public == f"https://{request.url.netloc}",
            httponly=True,
        )


def _cookie(request: Request) -> str:
    """A browser shares cookies between the ports of a host."""
    return f"legate-{request.scope['server'][1]}"
