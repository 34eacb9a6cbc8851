"""Who did what, and whether the record is as it was written."""

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.threads import on_own_thread
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router

router = page_router()

_ROWS = 100
_VERIFIED_UNASKED = 20_000


@router.get("/audit")
def show_audit(page: ThePage, cursor: str | None = None) -> Response:
    given = {key: page.request.query_params.get(key, "") for key in ("actor", "action", "name")}
    filters = {key: value.strip() or None for key, value in given.items()}
    rows = page.legate.audit.log(**filters, limit=_ROWS, cursor=cursor)
    is_small = page.core.log.position() <= _VERIFIED_UNASKED
    return page.render("audit.html", given=given, rows=rows, unasked=is_small and not cursor)


@router.post("/ui/audit/verify", openapi_extra=needs("auditor"))
@on_own_thread
def verify_store(page: ThePage) -> Response:
    return page.render("verification.html", found=page.legate.audit.verify(), whole=True)


@router.post("/ui/audit/checkpoint", openapi_extra=needs("auditor"))
@on_own_thread
def make_checkpoint(page: ThePage) -> Response:
    return download(page.legate.audit.checkpoint(), "checkpoint", "json")
