"""Finding, comparing and importing sessions."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import groupby
from typing import Any, get_args

from fastapi import Response
from starlette.datastructures import UploadFile

from legate.api.routes.exports import import_upload
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import Page, ThePage
from legate.api.web.routing import UPLOAD, page_router
from legate.application.browsing import Browser
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.projections.records import SessionRow, SessionStatus

router = page_router()

_ROWS = 50
_FILTERS = ("q", "agent", "status", "user_id", "tool", "app_name", "since", "until")


@router.get("/sessions")
def list_sessions(page: ThePage, cursor: str | None = None) -> Response:
    given = {name: page.request.query_params.get(name, "").strip() for name in _FILTERS}
    filters: dict[str, Any] = {name: value or None for name, value in given.items()}
    filters |= {"since": _day(given["since"], time.min), "until": _day(given["until"], time.max)}
    return page.render(
        "sessions.html",
        given=given,
        by_id=_session_like(page, given["q"]),
        sessions=page.legate.sessions.list(**filters, limit=_ROWS, cursor=cursor),
        agents=[name.name for name in page.core.log.names("agent")],
        statuses=get_args(SessionStatus),
    )


@router.get("/compare")
@on_own_thread
def compare_sessions(page: ThePage, a: str = "", b: str = "") -> Response:
    if not a:
        return page.go(page.url("/sessions"))
    sessions = page.legate.sessions
    one, other = sessions.get(a), _session_like(page, b)
    if not other:
        others = [*Browser(page.core, one).relatives(10), *sessions.list(agent=one.agent, limit=20)]
        candidates = {row.id: row for row in others if row.id != one.id}
        return page.render(
            "compare.html", a=one, b=None, typed=b, candidates=list(candidates.values())
        )
    pairs = sessions.diff(one.id, other.id).pairs
    blocks = [(same, list(block)) for same, block in groupby(pairs, lambda pair: pair.same)]
    return page.render("compare.html", a=one, b=other, pairs=pairs, blocks=blocks)


@router.post("/ui/sessions/import", openapi_extra=UPLOAD)
@on_own_thread
def import_session(page: ThePage, fields: Filled) -> Response:
    if not isinstance(file := fields.form.get("file"), UploadFile) or not file.filename:
        raise ConfigurationError("choose a session's JSON export")
    new_id, public_key = fields["new_id"] or None, fields["public_key"] or None
    row = import_upload(page.legate, file.file.read(), new_id, public_key)
    return page.go(page.session_url(row.id))


def _session_like(page: Page, text: str) -> SessionRow | None:
    with suppress(NotFoundError):
        return page.legate.sessions.get(text)
    return None


def _day(text: str, moment: time) -> datetime | None:
    try:
        return datetime.combine(date.fromisoformat(text), moment, UTC) if text else None
    except ValueError:
        raise ConfigurationError(f"{text[:40]!r} is not a day, such as 2030-01-31") from None
