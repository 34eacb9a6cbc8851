"""Turn what a provider reports, or what its SDK raises, into a ModelError."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import httpx
from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelHTTPError

from legate.domain.messages import ModelError
from legate.domain.values import Json, as_text
from legate.models.failures import malformed, one_line, provider_error

# An error within a stream has no status of its own.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "overloaded_error": 529,
}
_MODEL_FAILED = 424  # Bedrock's status for a bad sample.


def check_response(response: httpx.Response, body: bytes) -> None:
    """Raise the error that a whole response reports, by its status or in its body."""
    if response.is_success:
        check_document(body)
        return
    url = response.request.url.copy_with(userinfo=b"", query=None)  # Either may hold a secret.
    raise _reported(_decoded(body), response.status_code, response.headers, str(url))


def check_document(data: bytes) -> None:
    """Raise the error, if any, in a successful response's body or in one event of its stream."""
    document = _decoded(data) if b'"error"' in data else None
    if not isinstance(document, dict):
        return
    choices = document.get("choices")
    holders = [document, document.get("x_groq"), document.get("response")]
    for holder in holders + (choices if isinstance(choices, list) else []):
        if isinstance(holder, dict) and (holder.get("error") or holder.get("type") == "error"):
            raise _reported(holder)


@contextmanager
def translating(was_sent: Callable[[], bool]) -> Iterator[None]:
    """Raise a ModelError for whatever comes out of Pydantic AI or an SDK."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ModelError):
            cause = cause.__cause__
        if cause:
            raise cause from cause.__cause__
        # SDKs do not check what they parse, so a malformed reply can raise anything.
        raise _translated(error, was_sent()) from error


def _translated(error: Exception, sent: bool) -> ModelError:
    if isinstance(error, ModelHTTPError):
        # Bedrock's errors in a stream, which only botocore can read.
        said = error.body.get("Error", {}).get("Message") if type(error.body) is dict else None
        return _reported(said or error.body or str(error), error.status_code)
    if not sent:
        transient = isinstance(error, ModelConnectionError)
        return ModelError(one_line(f"the request cannot be sent: {error}"), retryable=transient)
    if isinstance(error, ModelConnectionError):
        return ModelError("the reply was cut short", retryable=True)
    kind = "" if isinstance(error, ModelAPIError) else f"{type(error).__name__}: "
    return malformed(f"{kind}{error}")


def _reported(
    body: Json, status: int | None = None, headers: Mapping[str, str] | None = None, url: str = ""
) -> ModelError:
    error = _error_object(body)
    failure = provider_error(body, status or _STATUSES.get(str(error.get("type"))), headers, url)
    if status == _MODEL_FAILED and not failure.overflow:
        failure.retryable, failure.retry_after = True, 0
    elif "enforced_spend_limit_reached" in as_text(error.get("details")):
        failure.retryable = False
    return failure


def _error_object(body: Json) -> dict[str, Json]:
    error = (body.get("error") or body) if isinstance(body, dict) else None
    return error if isinstance(error, dict) else {}


def _decoded(data: bytes) -> Json:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")
