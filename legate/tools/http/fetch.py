"""The implementation of the built-in web tools."""

import asyncio
import json
from contextlib import suppress

import httpx

from legate.auth.exchange import SAFE_METHODS, shown
from legate.domain.agent.webhook import SIGNATURE_HEADER, signature
from legate.domain.errors import (
    GATEWAY_FAILURES,
    ToolArgumentError,
    ToolAuthError,
    ToolError,
    unanswered,
)
from legate.domain.values import Json
from legate.tools.context import ToolContext, access_of
from legate.tools.http.client import http_error
from legate.tools.http.html import guess_charset, title_and_text

_MAX_BODY_BYTES = 1_000_000
_MAX_PAGE_BYTES = 5_000_000
_MAX_PAGE_CHARS = 200_000
# With these a model could turn a read into a write, or aim a credential past its mapping.
_REFUSED_HEADERS = (
    *("content-length", "transfer-encoding", "forwarded", "x-forwarded-host"),
    *("x-http-method", "x-http-method-override", "x-method-override"),
    *("x-original-url", "x-rewrite-url"),
)


async def request(
    context: ToolContext,
    method: str,
    url: str,
    headers: dict[str, str],
    query: dict[str, str],
    body: str,
) -> Json:
    reads = method in SAFE_METHODS
    if reads and body:
        raise ToolArgumentError(f"a {method} request has no body; use `query`, or another method")
    async with context.http.stream(
        method,
        _parsed(url, query),
        headers=_headers(headers, body),
        content=body.encode(),
        # A write goes only to the URL that was asked for, and perhaps approved.
        follow_redirects=reads,
        extensions={"raise_for_status": False},
    ) as response:
        if not reads and response.status_code in GATEWAY_FAILURES:  # It may have been carried out.
            answered = f"{method} {shown(response.url)} answered {response.status_code}"
            raise unanswered(ToolError(answered))
        text, cut = await _body(context, response)
    return {
        "url": str(response.url),
        "status_code": response.status_code,
        # A cookie is a credential that nothing here could use, or would know to mask.
        "headers": {k: v for k, v in response.headers.items() if k != "set-cookie"},
        "body": text,
        "truncated": cut,
    }


async def page(context: ToolContext, url: str, max_chars: int) -> Json:
    accept = {"Accept": "text/html, text/*;q=0.9, */*;q=0.5"}
    async with context.http.stream("GET", _parsed(url), headers=accept) as response:
        kind = _media_type(response) or "text/html"
        if not (kind.startswith("text/") or kind.endswith(("json", "xml"))):
            raise ToolError(f"{shown(response.url)} is {kind}, and not a page of text")
        data, cut = await _read_up_to(response, _MAX_PAGE_BYTES)
    masked = access_of(context).masked
    charset = response.charset_encoding or await asyncio.to_thread(guess_charset, data, cut)
    title, text = "", masked(_decoded(data, charset), cut=cut)
    if "html" in kind:
        title, text = await asyncio.to_thread(title_and_text, text)
    limit = min(max_chars, _MAX_PAGE_CHARS)
    cut = cut or len(text) > limit
    return {
        "url": str(response.url),
        "title": masked(title[:limit], cut=len(title) > limit),
        "text": masked(text[:limit], cut=cut),
        "truncated": cut,
    }


async def fact(context: ToolContext, url: str) -> str:
    response = await context.http.get(url)
    with suppress(ValueError):
        match response.json():
            case {"fact": str(found)}:
                return found
    raise ToolError(f"{url} answered with no fact")


async def deliver(
    context: ToolContext, url: str, payload: str, credential: str, headers: dict[str, str]
) -> Json:
    access, target, body = access_of(context), _parsed(url), payload.encode()
    sent = _headers(headers, payload)
    if credential:
        key = access.secret(credential)
        if not access.is_mapped(credential, target):
            raise ToolAuthError(
                f"the credential {credential!r} is not mapped to {shown(target)}; "
                "an operator allows that with `legate auth mappings create`"
            )
        sent[SIGNATURE_HEADER] = signature(key, body)
    async with context.http.stream(
        "POST",
        target,
        headers=sent,
        content=body,
        follow_redirects=False,
        # The mapping that lets a key sign for this URL must not also send that key there.
        extensions={"credential": False} if credential else {},
    ) as response:
        if not response.is_success:
            await response.aread()
            raise http_error(response, access)
        text, cut = await _body(context, response)
    return {"response_status": response.status_code, "response_body": text, "truncated": cut}


def _parsed(url: str, query: dict[str, str] | None = None) -> httpx.URL:
    try:
        parsed = httpx.URL(url.strip())
        if not parsed.host:
            raise httpx.InvalidURL("it must start with http:// or https:// and a host")
        return parsed.copy_merge_params(query) if query else parsed
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ToolArgumentError(f"url is not valid: {error}") from None


def _headers(given: dict[str, str], body: str) -> httpx.Headers:
    for name, value in given.items():
        if name.lower().replace("_", "-") in _REFUSED_HEADERS:
            raise ToolArgumentError(f"the header {name!r} cannot be set")
        if not (name + value).isascii():
            raise ToolArgumentError(f"the header {name!r} must be ASCII")
    headers = httpx.Headers(given)
    if body:
        kind = "application/json" if _is_json(body) else "text/plain; charset=utf-8"
        headers.setdefault("Content-Type", kind)
    return headers


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _media_type(response: httpx.Response) -> str:
    return str(response.headers.get("Content-Type", "")).partition(";")[0].strip().lower()


async def _body(context: ToolContext, response: httpx.Response) -> tuple[str, bool]:
    data, cut = await _read_up_to(response, _MAX_BODY_BYTES)
    text = _decoded(data, response.charset_encoding)
    if "\0" in text:
        return f"[binary data: {_media_type(response) or 'no type given'}]", cut
    return access_of(context).masked(text, cut=cut), cut


async def _read_up_to(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    """Download at most about `limit` bytes of a body. Also returns whether it has more."""
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > limit:
            break
    return bytes(data[:limit]), len(data) > limit


def _decoded(data: bytes, charset: str | None) -> str:
    try:
        text = data.decode(charset or "utf-8", "replace")
    except (LookupError, ValueError):
        text = data.decode("utf-8", "replace")
    # Half a character at the end would hide that what stands before it begins a secret.
    return text.removeprefix("\ufeff").removesuffix("\ufffd")
