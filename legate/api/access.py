"""Who may call the routes, and the application that they then reach."""

import hashlib
import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from legate.application.app import Legate

_Bearer = Annotated[
    HTTPAuthorizationCredentials | None, Depends(HTTPBearer(scheme_name="bearer", auto_error=False))
]


def bearer_guard(token: str) -> Callable[[Request, _Bearer], Awaitable[None]]:
    """A dependency that refuses any request without this token."""
    # Digests are compared, so that the time taken does not tell the token's length either.
    expected = hashlib.sha256(os.fsencode(token)).digest()

    async def guard(request: Request, bearer: _Bearer) -> None:
        if not bearer:
            raise _refusal("send the header `Authorization: Bearer TOKEN`", "Bearer")
        # The header's own bytes, as FastAPI strips some that end UTF-8 letters as white space.
        sent = request.headers["Authorization"].encode("latin-1").partition(b" ")[2].strip()
        if not hmac.compare_digest(hashlib.sha256(sent).digest(), expected):
            raise _refusal("the token is not this server's", 'Bearer error="invalid_token"')

    return guard


def _refusal(detail: str, challenge: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": challenge})


async def _legate(request: Request) -> Legate:
    legate: Legate = request.app.state.legate
    return legate


App = Annotated[Legate, Depends(_legate)]
