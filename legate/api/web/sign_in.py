"""The routes that sign in and out."""

import re

from fastapi import HTTPException, Request, Response

from legate.api.access import needs
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import ANYONE, page_router

router = page_router()

_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


@router.post("/ui/sign-in", openapi_extra=ANYONE)
def sign_in(request: Request, page: CurrentPage, fields: FormFields) -> Response:
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise HTTPException(403, "sign in from this server's own page")
    response = page.redirect(
        fields["next"] if _OWN_PAGE.fullmatch(fields["next"]) else page.url("/")
    )
    request.app.state.browser_auth.sign_in(request, response, fields["token"])
    return response


@router.post("/ui/sign-out", openapi_extra=needs("auditor"))
def sign_out(request: Request, page: CurrentPage) -> Response:
    request.app.state.browser_auth.sign_out(request, response := page.redirect(page.url("/")))
    return response
