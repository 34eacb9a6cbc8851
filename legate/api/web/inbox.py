"""The requests that wait for a person, and the decisions."""

import asyncio
from contextlib import suppress

from fastapi import Response

from legate.api.access import needs
from legate.api.service import Service, Serving
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.application.choices import record_choice
from legate.application.finding import ExactId
from legate.application.inbox import Ticket
from legate.domain.errors import ConflictError, LegateError

router = page_router()

_ROWS = 25
_PATIENCE_S = 1


@router.get("/inbox")
def show_inbox(page: ThePage, cursor: str | None = None) -> Response:
    pending = page.legate.pending.list(limit=_ROWS, cursor=cursor)
    sessions = {each.session_id: None for each in pending}
    found = page.core.queries.sessions({}, ids=list(sessions))
    return page.render("inbox.html", pending=pending, sessions={row.id: row for row in found})


@router.post("/ui/inbox/decide", openapi_extra=needs("operator"))
async def decide(page: ThePage, service: Serving, fields: Filled) -> Response:
    given = fields["id"], fields["decision"], fields.text("told"), fields["reason"]
    session_id = await decide_and_go_on(service, *given)
    return page.go(page.url("/inbox") if fields["inbox"] else page.session_url(session_id))


async def decide_and_go_on(service: Service, id: str, choice: str, told: str, reason: str) -> str:
    """In the server's queue, whose text reaches the pages as it is written. Gives the session."""
    waiting = await on_own_thread(record_choice)(service.legate.pending, id, choice, told, reason)
    ticket = Ticket(waiting.session_id, waiting.run_id)
    if await _is_stuck(service, ticket):
        try:  # The queue only logs why.
            await on_own_thread(service.legate.sessions.resume)(ExactId(ticket.session_id))
        except LegateError as error:
            raise ConflictError(f"the decision is recorded, but {error}") from None
    return ticket.session_id


async def _is_stuck(service: Service, ticket: Ticket) -> bool:
    """Whether the run came straight back, though it waits for no one."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_S):
            await service.dispatcher.resume(ticket)
            result = await service.dispatcher.result(ticket)
            return bool(result and result.status == "suspended" and not result.pending)
    return False
