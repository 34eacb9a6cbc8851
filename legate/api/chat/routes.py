"""The routes that an OpenAI client calls. Their schema is OpenAI's, and so not in ours."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, StreamingResponse

from legate.api.access import App, needs
from legate.api.chat.errors import ChatRoute
from legate.api.chat.replies import Reply
from legate.api.chat.requests import Completing
from legate.api.paths import Segment
from legate.api.routes.runs import IdempotencyKey
from legate.api.service import Serving
from legate.application.app import Legate, core_of
from legate.application.chats import converse
from legate.application.exchanges import agents_at_hand
from legate.application.inbox import Ticket
from legate.domain.errors import AgentNotFoundError
from legate.domain.names import unknown
from legate.domain.values import Json

router = APIRouter(prefix="/v1", route_class=ChatRoute, include_in_schema=False)


@router.get("/models")
def list_models(legate: App) -> Json:
    return {"object": "list", "data": [_model(legate, name) for name in agents_at_hand(legate)]}


@router.get("/models/{name:path}")
def get_model(legate: App, name: Segment) -> Json:
    if name not in (known := agents_at_hand(legate)):
        raise AgentNotFoundError(unknown("agent", name, known))
    return _model(legate, name)


@router.post("/chat/completions", openapi_extra=needs("operator"))
async def complete_chat(
    service: Serving, asked: Completing, idempotency_key: IdempotencyKey = None
) -> Response:
    chat = asked.chat()
    updates = converse(service.legate, service.dispatcher, chat, idempotency_key)
    ticket = await anext(updates)
    assert isinstance(ticket, Ticket)
    reply = Reply(service.legate, chat, ticket, updates)
    if not asked.stream:
        return JSONResponse(await reply.whole())
    chunks = reply.chunks(bool(asked.stream_options and asked.stream_options.include_usage))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks, headers=headers, media_type="text/event-stream")


def _model(legate: Legate, name: str) -> Json:
    """An agent in code is saved at its first run, and has no date until then."""
    log = core_of(legate).log
    saved = log.find("agent", name)
    created = next(log.read(saved, page=1)).time // 1_000_000 if saved else 0
    return {"id": name, "object": "model", "created": created, "owned_by": "legate"}
