"""Errors in the shape that OpenAI's clients read."""

import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from legate.api import problems
from legate.domain.errors import AgentNotFoundError, LegateError
from legate.domain.values import Json, canonical

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        self.status = status
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.fields: dict[str, Json] = canonical(
            {"message": message, "type": kind, "param": param, "code": code}
        )

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        """Make the response. It tells clients not to retry, as a second run could write again."""
        retry = {} if self.status in (429, 503) else {"X-Should-Retry": "false"}
        return JSONResponse({"error": self.fields}, self.status, {**retry, **(headers or {})})


class ChatRoute(APIRoute):
    """A route that gives its errors in OpenAI's shape instead of as problem documents."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            try:
                return await handle(request)
            except ChatError as error:
                return error.response()
            except (LegateError, HTTPException, RequestValidationError) as error:
                kind = next(each for each in type(error).__mro__ if each in problems.HANDLERS)
                problem = await problems.HANDLERS[kind](request, error)
                status = 400 if problem.status_code == 422 else problem.status_code
                code = "model_not_found" if isinstance(error, AgentNotFoundError) else None
                headers = {k: v for k, v in problem.headers.items() if not k.startswith("content-")}
                return ChatError(status, json.loads(problem.body)["detail"], code).response(headers)

        return handler
