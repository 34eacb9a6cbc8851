"""Errors as RFC 9457 problem documents."""

import logging
from collections.abc import Callable, Mapping
from http import HTTPMethod, HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.routing import Match

from legate.application.results import AmbiguousId
from legate.domain import errors
from legate.domain.messages import ModelError
from legate.domain.values import plainly

_MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[type, int] = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.DefinitionStoreError: 409,
    errors.Overloaded: 429,
    errors.ConfigurationError: 422,
    errors.SerializationError: 422,
    errors.InvalidPrefixError: 422,
    ModelError: 502,
    errors.ToolError: 502,
    errors.McpConsentError: 409,
    errors.McpError: 502,
    errors.IntegrityError: 500,  # Unlike other faults of the store, trying again cannot help.
    errors.StoreError: 503,
}
_MEANINGS = {
    400: "The body cannot be decoded.",
    401: "The token is missing or wrong.",
    403: "The token's role may not do this.",
    404: "What the request names does not exist.",
    409: "The command does not fit the present state of what it addresses.",
    412: "`If-Match` does not name the present version.",
    413: "The body is too large.",
    422: "A parameter or the body is wrong, or the server lacks what the run needs.",
    429: "There are too many requests or waiting messages. `Retry-After` says when to try again.",
    500: "A stored event is damaged, or the server failed.",
    502: "A model or a tool could not be made ready.",
    503: "The store cannot be read or written.",
}

_logger = logging.getLogger("legate")


class ProblemDetails(BaseModel):
    """An error, as RFC 9457 has it. `detail` names the cause."""

    type: str
    title: str
    status: int
    detail: str


def declared(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses` for these errors."""
    content = {_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, type: str = "about:blank"
) -> JSONResponse:
    title = HTTPStatus(status).phrase
    detail = detail.encode(errors="backslashreplace").decode()  # It may quote a lone surrogate.
    document = ProblemDetails(type=type, title=title, status=status, detail=detail)
    return JSONResponse(document.model_dump(), status, headers, _MEDIA_TYPE)


def explain(error: errors.LegateError | HTTPException | RequestValidationError) -> tuple[int, str]:
    """The status and the detail. A fault of the server's own is logged."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 422, "; ".join(map(_fault, error.errors()[:5]))
    status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
    if status >= 500:
        _logger.error("a request failed: %s", error)
    return status, str(error)


async def _from_legate(request: Request, error: errors.LegateError) -> JSONResponse:
    status, detail = explain(error)
    if isinstance(error, AmbiguousId):
        return problem(status, detail, type=AmbiguousId.problem_type)
    return problem(status, detail, {"Retry-After": "1"} if status == 429 else None)


async def _from_http(request: Request, error: HTTPException) -> JSONResponse:
    return problem(error.status_code, error.detail, error.headers)


async def _from_method(request: Request, error: HTTPException) -> JSONResponse:
    """Answer 405 with every allowed method. Starlette's `Allow` has only the first route's."""

    def is_allowed(method: str) -> bool:
        scope = {**request.scope, "method": method}
        return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)

    return problem(405, error.detail, {"Allow": ", ".join(filter(is_allowed, HTTPMethod))})


async def _from_validation(request: Request, error: RequestValidationError) -> JSONResponse:
    if isinstance(error.body, bytes):  # FastAPI parses only what is declared as JSON.
        return problem(422, "send the body with the header Content-Type: application/json")
    return problem(*explain(error))


def _fault(fault: dict[str, Any]) -> str:
    if fault["type"] == "json_invalid":
        return f"the body is not JSON: {fault['ctx']['error']} at character {fault['loc'][-1]}"
    return f"{'.'.join(map(str, fault['loc']))}: {plainly(fault['msg'])}"


async def _from_bug(request: Request, error: Exception) -> JSONResponse:
    """Answer 500. Starlette then raises the error again, so the server logs its traceback."""
    return problem(500, "the server failed; its log has the cause")


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Any]] = {
    errors.LegateError: _from_legate,
    HTTPException: _from_http,
    405: _from_method,
    RequestValidationError: _from_validation,
    Exception: _from_bug,
}
