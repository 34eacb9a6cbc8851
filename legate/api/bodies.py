"""Request bodies: who may send one, and how large it may be."""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MB = 1024 * 1024
COMMAND_BYTES = 16 * _MB
MESSAGE_BYTES = 96 * _MB
"""For a message, whose attachments may be 64 MB before base64."""
UPLOAD_BYTES = 128 * _MB
_OTHER_BYTES = 1 * _MB  # A sign-in and a webhook must read a body before they know who sent it.
_BEARER_PATHS = ("/api/v1/", "/v1/", "/a2a/", "/mcp")
_MESSAGE_PATHS = re.compile(r"/api/v1/agents/.+/runs|/v1/chat/completions|/(a2a|agui)/.+")


class GuardBodies:
    """Checks the token and the size as a body is read, which FastAPI does before any dependency.

    Starlette's own limit answers in plain text, whatever handles the error.
    """

    def __init__(self, app: ASGIApp, check_token: Callable[[Request], object]) -> None:
        self._app = app
        self._check_token = check_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A stream receives only to notice that its reader has left, and has answered by then.
        if scope["type"] != "http" or scope["method"] == "GET":
            return await self._app(scope, receive, send)
        request, received, begun = Request(scope), 0, False
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        bearer = path.startswith(_BEARER_PATHS)
        request.state.max_body_bytes = COMMAND_BYTES if bearer else _OTHER_BYTES
        if _MESSAGE_PATHS.fullmatch(path):
            request.state.max_body_bytes = MESSAGE_BYTES

        def check_size(size: int) -> None:
            if size > (limit := request.state.max_body_bytes):
                hint = "; an attachment is at most 32 MB" if limit == MESSAGE_BYTES else ""
                raise HTTPException(413, f"the body is larger than {limit // _MB} MB{hint}")

        async def guarded() -> Message:
            nonlocal received, begun
            if not begun:
                begun = True
                if bearer:
                    self._check_token(request)
                check_size(int(request.headers.get("Content-Length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            check_size(received)
            return message

        return await self._app(scope, guarded, send)


async def _upload(request: Request) -> bytes:
    request.state.max_body_bytes = UPLOAD_BYTES
    try:
        return await request.body()
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut off") from None


Upload = Annotated[bytes, Depends(_upload)]
"""The body as it came, of any content type. It is bytes, which the application never opens."""
