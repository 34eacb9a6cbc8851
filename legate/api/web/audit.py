"""The audit page: the audit trail, verification and checkpoints."""

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router

router = page_router()

_ROWS = 100
_VERIFIED_UNASKED = 20_000


@router.get("/audit")
def show_audit(page: CurrentPage, cursor: str | None = None) -> Response:
    given = {key: page.request.query_params.get(key, "") for key in ("actor", "action", "name")}
    filters = {key: value.strip() or None for key, value in given.items()}
    rows = page.legate.audit.log(**filters, limit=_ROWS, cursor=cursor)
    is_small = page.queries.log_size() <= _VERIFIED_UNASKED
    return page.render("audit.html", given=given, rows=rows, unasked=is_small and not cursor)


@router.post("/ui/audit/verify", openapi_extra=needs("auditor"))
async def verify_store(page: CurrentPage) -> Response:
    found = await page.legate.audit.verify_async()
    return await page.render_async("verification.html", found=found, whole=True)


@router.post("/ui/audit/checkpoint", openapi_extra=needs("auditor"))
async def make_checkpoint(page: CurrentPage) -> Response:
    return download(await page.legate.audit.checkpoint_async(), "checkpoint", "json")
