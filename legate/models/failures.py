"""Turn a provider's error into a ModelError that says whether to retry."""

import re
import textwrap
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from legate.domain.messages import ModelError
from legate.domain.values import Json, as_text

_UNPAID = ("insufficient_quota", "billing_hard_limit_reached", "billing_not_active")
# Groq checks what the model wrote, and reports a bad sample as a bad request.
_BAD_SAMPLES = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
_INVALID = ("invalid_request_error", "invalid_prompt")
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input)( length)? is too long|request_too_large"
    r"|exceeds the maximum number of tokens|reduce the length of the messages|input length exceeds"
    r"|maximum (prompt|model|input) length|max_model_len|tokens exceed|too many input tokens"
    r"|input token count|model token limit|prompt exceeds max|range of input length"
    r"|`inputs` (tokens|must have less)|payload size exceeds|string_above_max_length"
    r"|tokens\) exceeds|tokens in the prompt cannot exceed|prompt too long|input too long"
    r"|maximum allowed input length|too many total text bytes|must be at least 1, got -"
    # A limit on a request's files counts those of earlier turns, so a shorter history cures it.
    r"|too many (images|documents)|too much media|many-image|(number of|total) image"
    r"|(more than|at most|maximum of|up to) \d+ (image|document|audio|pdf page)",
    re.IGNORECASE,
)
_BLOCKED = re.compile(
    r"content.?filter|content.(management.)?policy|was flagged|content exists risk"
    r"|data_inspection_failed",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")


def one_line(text: str) -> str:
    """Shorten a text to one line. It is cut between words, so that a secret can still be masked."""
    return textwrap.shorten(
        " ".join(text.split())[:2000], 500, placeholder=" …", break_on_hyphens=False
    )


def malformed(detail: str) -> ModelError:
    """Build the error for a successful response that is not a model's reply."""
    return ModelError(f"the server's reply is malformed: {one_line(detail)}", retryable=True)


def provider_error(
    body: Json, status: int | None = None, headers: Mapping[str, str] | None = None, url: str = ""
) -> ModelError:
    """Build the error that `body` reports. Without `status`, it came in a successful response."""
    error = _error_object(body)
    if status is None and isinstance(error.get("code"), int):
        status = error["code"]
    said = _message(error, body)
    message, kinds = one_line(said), (error.get("code"), error.get("type"))
    bad_sample = error.get("code") in _BAD_SAMPLES
    if status is None:
        transient = not any(kind in _INVALID for kind in kinds)
    else:
        transient = status in (408, 409, 429) or status >= 500
    # A limit of tokens a minute is worded alike, and waiting cures it.
    worded = status != 429 and not bad_sample and _OVERFLOW.search(f"{kinds} {said[:5000]}")
    # No wait cures a request that by itself is over OpenAI's limit for a minute.
    overflow = status == 413 or bool(worded) or "tokens must be reduced" in said
    if url:
        message = f"{message or 'no message'} (HTTP {status} from {url})"
    return ModelError(
        message or f"HTTP {status} with no message",
        status=status,
        retryable=bad_sample or (transient and not (overflow or _out_of_quota(error))),
        overflow=overflow,
        blocked=not bad_sample and bool(_BLOCKED.search(f"{kinds} {said[:5000]}")),
        retry_after=0 if bad_sample else _delay(error, headers or {}),
    )


def _message(error: dict[str, Json], body: Json) -> str:
    message = as_text(error.get("message") or error.get("detail") or body)
    # OpenRouter says only "Provider returned error", and keeps that provider's words apart.
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return f"{message}: {as_text(raw)}" if raw else message


def _error_object(body: Json) -> dict[str, Json]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _objects(value: Json) -> list[dict[str, Json]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _out_of_quota(error: dict[str, Json]) -> bool:
    # Gemini's message speaks of billing for a minute's limit too: only the quota's id tells.
    return (
        error.get("code") in _UNPAID
        or error.get("type") in _UNPAID
        or any(
            "PerDay" in str(violation.get("quotaId"))
            for detail in _objects(error.get("details"))
            for violation in _objects(detail.get("violations"))
        )
    )


def _delay(error: dict[str, Json], headers: Mapping[str, str]) -> float | None:
    if _NUMBER.fullmatch(milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if _NUMBER.fullmatch(after := headers.get("retry-after", "")):
        return float(after)
    if (date := parsedate_tz(after)) and date[0] <= 9999:
        return max(0.0, mktime_tz(date) - time.time())
    for detail in _objects(error.get("details")):
        if _NUMBER.fullmatch(seconds := str(detail.get("retryDelay")).removesuffix("s")):
            return float(seconds)
    return None
