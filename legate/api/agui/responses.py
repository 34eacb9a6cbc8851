"""Answer an AG-UI request for someone who is known to be allowed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from datetime import UTC, datetime

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import HTTPException, Request, Response
from pydantic import ValidationError
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect

from legate.api.bodies import MESSAGE_BYTES
from legate.api.problems import explain, problem
from legate.application.protocols.agui.inputs import ThreadRequest
from legate.application.server.agui_thread import BadRequest, NotAllowed, Participants, Thread
from legate.application.server.service import Service
from legate.application.sync import uninterrupted
from legate.domain.errors import LegateError

_KEEP_ALIVE_S = 15

_logger = logging.getLogger("legate")


async def respond(
    request: Request,
    service: Service,
    participants: Participants,
    check: Callable[[], object] = lambda: None,
    expires_at: datetime | None = None,
) -> Response:
    """The stream ends at `expires_at`, or once `check` raises HTTPException."""
    try:
        thread = service.agui_thread(participants, await _read(request))
        await uninterrupted(thread.accept())
    except HTTPException as error:
        return problem(error.status_code, error.detail, error.headers)
    except BadRequest as error:
        return problem(403 if isinstance(error, NotAllowed) else 422, str(error))
    except LegateError as error:  # Its text is for whoever runs the server.
        status, _ = explain(error)
        if status == 429:
            return problem(status, "the server is busy", {"Retry-After": "1"})
        if status < 500:
            _logger.error("a message to %r is refused: %s", participants.agent, error)
        return problem(status, "the agent cannot take this; the server's log has the cause")
    return EventSourceResponse(_frames(thread, check, expires_at), ping=_KEEP_ALIVE_S, sep="\n")


async def _read(request: Request) -> ThreadRequest:
    # Another site's form can send any other type, along with the user's cookies.
    if request.headers.get("Content-Type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "send the body with the header Content-Type: application/json")
    body, declared = bytearray(), int(request.headers.get("Content-Length", 0))
    try:
        async for chunk in request.stream():
            body += chunk
            if max(len(body), declared) > MESSAGE_BYTES:
                raise HTTPException(413, f"the body is larger than {MESSAGE_BYTES // 2**20} MB")
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut off") from None
    return await asyncio.to_thread(_parse, body)


def _parse(body: bytearray) -> ThreadRequest:
    try:
        return ThreadRequest.of(ui.RunAgentInput.model_validate_json(body))
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}"[:200]
            for each in error.errors()[:5]
        )
        raise HTTPException(422, "; ".join(faults)) from None
    except LegateError as error:
        raise HTTPException(422, str(error)) from None


async def _frames(
    thread: Thread, check: Callable[[], object], expires_at: datetime | None
) -> AsyncIterator[bytes]:
    encode = EventEncoder().encode
    try:
        async with aclosing(thread.follow()) as batches:
            while True:
                left = (expires_at - datetime.now(UTC)).total_seconds() if expires_at else None
                if (batch := await asyncio.wait_for(anext(batches, None), left)) is None:
                    return
                check()
                if batch:
                    yield "".join(map(encode, batch)).encode()
    except (HTTPException, TimeoutError):
        end = ui.RunErrorEvent(message="The token has expired or is revoked.", code="unauthorized")
    except LegateError as error:
        _logger.error("a stream has ended: %s", error)
        end = ui.RunErrorEvent(message="The conversation cannot be read.", code="unavailable")
    yield encode(end).encode()
