"""Bearer tokens and roles, and the dependencies that give a route the application."""

import hashlib
import hmac
import os
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from legate.application.actors import acting_as
from legate.application.app import Legate
from legate.application.server.service import Service
from legate.domain.api_tokens import Role, may

END_USER = "end user"
"""The actor of every end user. An actor's name outlasts an erasure, so it names no one."""

_Bearer = Annotated[object, Depends(HTTPBearer(scheme_name="bearer", auto_error=False))]


class Visitor(NamedTuple):
    actor: str
    role: Role
    user_id: str | None = None
    agents: tuple[str, ...] = ()
    expires_at: datetime | None = None

    def require(self, needed: Role) -> Self:
        if not may(self.role, needed):
            wanted = "user or operator" if needed == "user" else needed
            raise HTTPException(403, f"this needs the role {wanted}; the token's is {self.role}")
        return self


def needs(role: Role) -> dict[str, Any]:
    """A route's `openapi_extra`. Without it, reading needs an auditor and all else an admin."""
    return {"x-role": role}


def role_for(method: str, declared: dict[str, Any] | None) -> Role:
    role: Role = (declared or {}).get("x-role", "auditor" if method.upper() == "GET" else "admin")
    return role


class Guard:
    """A dependency that refuses a request without a fitting token, and names the others' actor."""

    def __init__(self, legate: Legate) -> None:
        self._tokens = legate.tokens
        token = legate.config.api_token
        # Digests are compared, so that the time taken does not tell the token's length either.
        self._setting = hashlib.sha256(os.fsencode(token)).digest() if token else b""

    async def __call__(self, request: Request, _for_openapi: _Bearer) -> AsyncIterator[None]:
        needed = role_for(request.method, request.scope["route"].openapi_extra)
        with acting_as(self.check(request, needed).actor):
            yield

    def check(self, request: Request, needed: Role = "auditor") -> Visitor:
        """Require a role. The store is asked each time, so a stream can notice a revocation."""
        return self.identify(request).require(needed)

    def identify(self, request: Request) -> Visitor:
        # The header's own bytes, as FastAPI strips some that end UTF-8 letters as white space.
        scheme, _, sent = request.headers.get("Authorization", "").encode("latin-1").partition(b" ")
        if scheme.lower() != b"bearer" or not sent:
            raise _refusal("send the header `Authorization: Bearer TOKEN`", "Bearer")
        return self.holder(sent.strip())

    def holder(self, token: bytes) -> Visitor:
        if hmac.compare_digest(hashlib.sha256(token).digest(), self._setting):
            return Visitor("api", "admin")
        if holder := self._tokens.holder(token.decode("latin-1")):
            actor = END_USER if holder.role == "user" else f"token:{holder.name}"
            return Visitor(actor, holder.role, holder.user_id, holder.agents, holder.expires_at)
        raise _refusal(
            "the token is not this server's, or has expired", 'Bearer error="invalid_token"'
        )


def _refusal(detail: str, challenge: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": challenge})


async def _legate(request: Request) -> Any:
    return request.app.state.legate


async def _service(request: Request) -> Any:
    return request.app.state.service


def guard_of(request: Request) -> Guard:
    guard: Guard = request.app.state.guard
    return guard


App = Annotated[Legate, Depends(_legate)]
Serving = Annotated[Service, Depends(_service)]
