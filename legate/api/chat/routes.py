"""The routes that an OpenAI client calls. Their schema is OpenAI's, and so not in ours."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, StreamingResponse

from legate.api.access import Serving, needs
from legate.api.chat.errors import ChatRoute
from legate.api.chat.replies import Reply
from legate.api.chat.requests import ChatRequest
from legate.api.names import Segment
from legate.api.routes.runs import IdempotencyKey
from legate.application.results import Ticket
from legate.domain.errors import AgentNotFoundError
from legate.domain.validation import unknown
from legate.domain.values import Json

router = APIRouter(prefix="/v1", route_class=ChatRoute, include_in_schema=False)


@router.get("/models")
def list_models(service: Serving) -> Json:
    return {
        "object": "list",
        "data": [_model(*each) for each in service.messenger.agents().items()],
    }


@router.get("/models/{name:path}")
def get_model(service: Serving, name: Segment) -> Json:
    if name not in (known := service.messenger.agents()):
        raise AgentNotFoundError(unknown("agent", name, known))
    return _model(name, known[name])


@router.post("/chat/completions", openapi_extra=needs("operator"))
async def complete_chat(
    service: Serving, asked: ChatRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    chat = await asyncio.to_thread(asked.chat)  # It decodes attachments.
    updates = service.chats.send(chat, idempotency_key)
    ticket = await anext(updates)
    assert isinstance(ticket, Ticket)
    reply = Reply(service.chats, chat, ticket, updates)
    if not asked.stream:
        return JSONResponse(await reply.whole())
    chunks = reply.chunks(bool(asked.stream_options and asked.stream_options.include_usage))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks, headers=headers, media_type="text/event-stream")


def _model(name: str, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "legate"}
