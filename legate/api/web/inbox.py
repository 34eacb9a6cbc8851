"""The requests that wait for a person, and the decisions."""

import asyncio
from contextlib import suppress

from fastapi import Response

from legate.api.access import Serving, needs
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.application.app import Legate
from legate.application.results import ExactId, Ticket
from legate.application.server.service import Service
from legate.application.sync import threaded
from legate.application.views.decisions import record_choice
from legate.domain.errors import ConflictError, LegateError

router = page_router()

_ROWS = 25
_PATIENCE_S = 1


@router.get("/inbox")
def show_inbox(page: CurrentPage, cursor: str | None = None) -> Response:
    pending = page.legate.pending.list(limit=_ROWS, cursor=cursor)
    sessions = page.queries.sessions_by_id({each.session_id for each in pending})
    return page.render("inbox.html", pending=pending, sessions=sessions)


@router.post("/ui/inbox/decide", openapi_extra=needs("operator"))
async def decide(page: CurrentPage, service: Serving, fields: FormFields) -> Response:
    given = fields["id"], fields["decision"], fields.text("told"), fields["reason"]
    arguments = fields["arguments"] if fields.all("arguments") else None
    revision = fields.integer("revision") if fields["revision"] else 0
    session_id = await decide_and_resume(page.legate, service, *given, arguments, revision)
    return page.redirect(page.url("/inbox") if fields["inbox"] else page.session_url(session_id))


async def decide_and_resume(
    legate: Legate,
    service: Service,
    id: str,
    choice: str,
    told: str,
    reason: str,
    arguments: str | None = None,
    revision: int = 0,
) -> str:
    """Record a decision, and return its session's id. The run resumes in the queue, to stream."""
    waiting = await threaded(record_choice)(
        legate.pending, id, choice, told, reason, arguments, revision
    )
    ticket = Ticket(waiting.session_id, waiting.run_id)
    if await _is_stuck(legate, service, ticket):
        try:  # The queue only logs why.
            await legate.sessions.resume_async(ExactId(ticket.session_id))
        except LegateError as error:
            raise ConflictError(f"the decision is recorded, but {error}") from None
    return ticket.session_id


async def _is_stuck(legate: Legate, service: Service, ticket: Ticket) -> bool:
    """Resume a run. True if it stalls, or is suspended again with no request to wait for."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_S):
            await service.dispatcher.resume(ticket)
            result = await service.dispatcher.result(ticket)
            if result and result.status == "suspended":
                return bool(result.error_message or not (result.pending or result.wakes_at))
            waiting = await legate.pending.list_async(session_id=ExactId(ticket.session_id))
            return any(each.kind == "stalled" for each in waiting)
    return False
