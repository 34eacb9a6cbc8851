"""Who may call the routes, and the application that they then reach."""

import hashlib
import hmac
import os
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from legate.application.app import Legate
from legate.application.core import acting_as

_Bearer = Annotated[object, Depends(HTTPBearer(scheme_name="bearer", auto_error=False))]


class Guard:
    """A dependency that refuses any request without the token, and names the others' actor."""

    def __init__(self, token: str) -> None:
        # Digests are compared, so that the time taken does not tell the token's length either.
        self._expected = hashlib.sha256(os.fsencode(token)).digest()

    async def __call__(self, request: Request, _for_openapi: _Bearer) -> AsyncIterator[None]:
        self.check(request)
        with acting_as("api"):
            yield

    def check(self, request: Request) -> None:
        # The header's own bytes, as FastAPI strips some that end UTF-8 letters as white space.
        scheme, _, sent = request.headers.get("Authorization", "").encode("latin-1").partition(b" ")
        if scheme.lower() != b"bearer" or not sent:
            raise _refusal("send the header `Authorization: Bearer TOKEN`", "Bearer")
        if not hmac.compare_digest(hashlib.sha256(sent.strip()).digest(), self._expected):
            raise _refusal("the token is not this server's", 'Bearer error="invalid_token"')


def _refusal(detail: str, challenge: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": challenge})


async def _legate(request: Request) -> Legate:
    legate: Legate = request.app.state.legate
    return legate


App = Annotated[Legate, Depends(_legate)]
