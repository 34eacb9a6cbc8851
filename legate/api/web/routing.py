"""The web UI's route class: sign-in and role checks, security headers, and error pages."""

import hmac
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from legate.api import problems
from legate.api.access import role_for
from legate.api.bodies import COMMAND_BYTES, MESSAGE_BYTES, UPLOAD_BYTES
from legate.api.web.browser_auth import BrowserAuth
from legate.api.web.pages import Page
from legate.application.actors import acting_as
from legate.domain.errors import LegateError

Handler = Callable[[Request], Awaitable[Response]]

ANYONE = {"x-role": None}
"""The `openapi_extra` of a route that needs no sign-in."""
UPLOAD = {"x-max-bytes": UPLOAD_BYTES}
ATTACHMENTS = {"x-max-bytes": MESSAGE_BYTES}

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def page_router() -> APIRouter:
    """Make a router. By default GET needs the auditor role, and other methods the admin role."""
    return APIRouter(route_class=_PageRoute)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                response = await self._guarded(handler, request)
            except ClientDisconnect:
                response = Response(status_code=400)
            except (LegateError, HTTPException, RequestValidationError) as error:
                status, detail = problems.explain(error)
                template = "sign_in.html" if status == 401 else "error.html"
                response = Page(request).render(template, status, status=status, detail=detail)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle

    async def _guarded(self, handler: Handler, request: Request) -> Response:
        extra, browser_auth = self.openapi_extra or {}, request.app.state.browser_auth
        assert isinstance(browser_auth, BrowserAuth)
        if request.method == "GET" and self.path == "/" and "token" in request.query_params:
            response = Page(request).redirect(Page(request).url("/"))
            browser_auth.sign_in(request, response, request.query_params["token"])
            return response
        if extra == ANYONE:
            return await handler(request)
        visitor, csrf = request.state.signed_in = browser_auth.admit(request)
        with acting_as(visitor.require(role_for(request.method, extra)).actor):
            if request.method == "GET":
                return await handler(request)
            request.state.max_body_bytes = extra.get("x-max-bytes", COMMAND_BYTES)
            async with request.form(max_part_size=COMMAND_BYTES) as form:
                if csrf and not hmac.compare_digest(ascii(form.get("csrf")), ascii(csrf)):
                    raise HTTPException(
                        403, "this form belongs to another sign-in; reload the page"
                    )
                return await handler(request)
