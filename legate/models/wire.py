"""JSON over HTTP: one request, and its reply as typed documents."""

import base64
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Self

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from legate.domain.attachments import Attachment
from legate.domain.messages import Request, ToolSpec
from legate.domain.values import Json, explain
from legate.models import schemas
from legate.models.failures import malformed, provider_error
from legate.models.names import wire_name
from legate.models.transport import client

IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls", "toolConfig", "tool_config")


class Document(BaseModel):
    """The fields that we read of a provider's JSON object. A null counts as absent."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None}
        return value

    @classmethod
    def read(cls, data: bytes) -> Self:
        """Parse `data`. Raises ModelError if it is malformed, or reports an error."""
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            raise malformed(f"it is not JSON: {data.decode(errors='replace')}") from None
        if isinstance(value, dict) and value.get("error"):
            raise provider_error(value)
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise malformed(explain(error)) from None


def given(**fields: Json) -> dict[str, Json]:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def extra_of(request: Request) -> dict[str, Json]:
    """Return the provider's own keys for a request. Options for tools are refused without tools."""
    extra = request.settings.extra
    has_tools = request.tools or extra.get("tools")
    return {key: value for key, value in extra.items() if has_tools or key not in _TOOL_OPTIONS}


def merged(body: Json, extra: Json) -> Json:
    """Add a provider's own keys to a body. Objects are merged, and other values replaced."""
    if isinstance(body, dict) and isinstance(extra, dict):
        return body | {key: merged(body.get(key), value) for key, value in extra.items()}
    return extra


def encoded(file: Attachment) -> str:
    """Return a file's bytes in base64."""
    return base64.b64encode(file.data).decode()


def data_url(file: Attachment) -> str:
    """Return a URL that holds a file."""
    return f"data:{file.media_type};base64,{encoded(file)}"


def post(
    url: str, body: Json, headers: Mapping[str, str] | None = None
) -> AbstractAsyncContextManager[httpx.Response]:
    """Send `body` and give the successful response, still unread."""
    headers = {"content-type": "application/json", **(headers or {})}
    content = json.dumps(body, separators=(",", ":"))
    return client().stream("POST", url, content=content, headers=headers)


async def lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yield a body's lines. httpx's own also break at U+2028, which JSON strings may hold."""
    line = bytearray()
    async for chunk in response.aiter_bytes():
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            yield bytes(line + ending).removesuffix(b"\r")
            line.clear()
        line += rest
    if line:
        yield bytes(line)


async def events(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yield the data of each server-sent event."""
    data: list[bytes] = []
    async for line in lines(response):
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line:
            if any(data):
                yield b"\n".join(data)
            data.clear()
    if any(data):
        yield b"\n".join(data)


class Function(Document):
    name: str = ""
    arguments: Json = None


def function_tools(tools: Sequence[ToolSpec], *, inline: bool) -> list[Json]:
    """Declare tools in the format of Chat Completions, which Ollama also uses."""
    return [
        {
            "type": "function",
            "function": {
                "name": wire_name(tool.name),
                "description": tool.description,
                "parameters": schemas.parameters(tool, inline=inline),
            },
        }
        for tool in tools
    ]
