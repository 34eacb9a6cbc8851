"""The pages that list, compare and import sessions."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import groupby
from typing import Any, get_args

from fastapi import Response
from starlette.datastructures import UploadFile

from legate.api.routes.exports import import_upload
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage, Page
from legate.api.web.routing import UPLOAD, page_router
from legate.application.results import ExactId
from legate.application.sync import threaded
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.projections.records import SessionRow, SessionStatus

router = page_router()

_ROWS = 50
_FILTERS = ("q", "agent", "status", "user_id", "tool", "app_name", "since", "until")


@router.get("/sessions")
def list_sessions(page: CurrentPage, cursor: str | None = None) -> Response:
    given = {name: page.request.query_params.get(name, "").strip() for name in _FILTERS}
    filters: dict[str, Any] = {name: value or None for name, value in given.items()}
    filters |= {"since": _day(given["since"], time.min), "until": _day(given["until"], time.max)}
    return page.render(
        "sessions.html",
        given=given,
        by_id=_session_like(page, given["q"]),
        sessions=page.legate.sessions.list(**filters, limit=_ROWS, cursor=cursor),
        agents=page.queries.agent_names(),
        statuses=get_args(SessionStatus),
    )


@router.get("/compare")
async def compare_sessions(page: CurrentPage, a: str = "", b: str = "") -> Response:
    return await threaded(_comparison)(page, a, b) if a else page.redirect(page.url("/sessions"))


def _comparison(page: Page, a: str, b: str) -> Response:
    sessions = page.legate.sessions
    one, other = sessions.get(a), _session_like(page, b)
    if not other:
        others = [
            *sessions.browse(ExactId(one.id)).relatives(10),
            *sessions.list(agent=one.agent, limit=20),
        ]
        candidates = {row.id: row for row in others if row.id != one.id}
        return page.render(
            "compare.html", a=one, b=None, typed=b, candidates=list(candidates.values())
        )
    pairs = sessions.diff(one.id, other.id).pairs
    blocks = [(same, list(block)) for same, block in groupby(pairs, lambda pair: pair.same)]
    return page.render("compare.html", a=one, b=other, pairs=pairs, blocks=blocks)


@router.post("/ui/sessions/import", openapi_extra=UPLOAD)
async def import_session(page: CurrentPage, fields: FormFields) -> Response:
    if not isinstance(file := fields.form.get("file"), UploadFile) or not file.filename:
        raise ConfigurationError("choose a session's JSON export")
    new_id, public_key = fields["new_id"] or None, fields["public_key"] or None
    row = await import_upload(page.legate, await file.read(), new_id, public_key)
    return page.redirect(page.session_url(row.id))


def _session_like(page: Page, text: str) -> SessionRow | None:
    with suppress(NotFoundError):
        return page.legate.sessions.get(text)
    return None


def _day(text: str, moment: time) -> datetime | None:
    try:
        return datetime.combine(date.fromisoformat(text), moment, UTC) if text else None
    except ValueError:
        raise ConfigurationError(f"{text[:40]!r} is not a day, such as 2030-01-31") from None
