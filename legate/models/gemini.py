"""Google's Gemini API, through google-genai."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from typing import TYPE_CHECKING

from pydantic import ValidationError

from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelError, Reply, Request, ToolSpec, Usage
from legate.domain.values import Json, explain
from legate.models import schemas, settings, transport
from legate.models.base import OnText
from legate.models.draft import Draft, DraftCall, blocked, unusable
from legate.models.failures import malformed, provider_error
from legate.models.gemini_contents import Outline, contents
from legate.models.names import wire_name

if TYPE_CHECKING:
    from google.genai import Client, types

_COMPLETE = ("", "STOP", "FINISH_REASON_UNSPECIFIED")
_TRUNCATED = ("MAX_TOKENS", "CONTINUATION")
# Any other finish reason is a block, or a fault of the request.
_BAD_SAMPLES = (
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "TOO_MANY_TOOL_CALLS",
    "OTHER",
)


class GeminiModel:
    """The model `gemini/NAME`."""

    native_tools = True

    def __init__(self, model: str) -> None:
        self.name = f"gemini/{model}"
        self.context_window = 1_000_000 if re.search(r"gemini-.*(flash|pro)", model) else None
        self._model = model
        self._client: Client | None = None

    async def activate(self) -> None:
        """Read the settings and load the SDK, unless that has been done."""
        self._client = await self._sdk()

    async def deactivate(self) -> None:
        """Forget the settings. Connections belong to the event loop, and close with it."""
        self._client = None

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        draft = _Candidate(request, on_text)
        with draft.billed():
            async with aclosing(self._chunks(request, stream=on_text is not None)) as chunks:
                async for chunk in chunks:
                    draft.take(chunk)
            return draft.result(self._model)

    async def _sdk(self) -> Client:
        if self._client:
            return self._client
        if not re.fullmatch(r"[\w-]+([./][\w-]+)*", self._model):
            raise ConfigurationError(f"{self._model!r} is not the name of a Gemini model")
        key = settings.api_key("GOOGLE_API_KEY") or settings.api_key("GEMINI_API_KEY")
        if not key:
            raise ConfigurationError(
                f"{self.name} needs a key: set GOOGLE_API_KEY or GEMINI_API_KEY",
                variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            )
        # Importing the SDK takes most of a second, for which other runs should not wait.
        return await asyncio.to_thread(_client, key, settings.base_url("GOOGLE_GEMINI_BASE_URL"))

    async def _chunks(
        self, request: Request, *, stream: bool
    ) -> AsyncGenerator[types.GenerateContentResponse]:
        models = (await self._sdk()).aio.models
        from google.genai.errors import APIError

        arguments: dict[str, Json] = {
            "model": self._model,
            "contents": contents(request.messages, self._model),
            "config": _config(request),
        }
        try:
            if stream:
                async for chunk in await models.generate_content_stream(**arguments):
                    yield chunk
            else:
                yield await models.generate_content(**arguments)
        except APIError as error:
            raise provider_error(error.details) from None
        except ValidationError as error:
            raise malformed(explain(error)) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            # The SDK picks a body apart before it checks its shape.
            raise malformed(str(error)) from error


@cache
def _client(key: str, base_url: str) -> Client:
    from google.genai import Client, types

    options = types.HttpOptions(base_url=base_url or None, httpx_async_client=transport.client())
    return Client(vertexai=False, api_key=key, http_options=options)


def _config(request: Request) -> dict[str, Json]:
    config: dict[str, Json] = {
        "system_instruction": request.system or None,
        "temperature": request.temperature,
        "automatic_function_calling": {"disable": True},
        "automatic_continuation": False,
    }
    if request.tools:
        config["tools"] = [{"function_declarations": list(map(_declaration, request.tools))}]
    if request.output_schema is not None:
        config["response_mime_type"] = "application/json"
        # Gemini refuses a `$ref` that has neighbours, or that loops through a required property.
        schema = schemas.inlined(request.output_schema, "the output")
        config["response_json_schema"] = schemas.with_items(schema)
    return config


def _declaration(tool: ToolSpec) -> dict[str, Json]:
    schema = schemas.parameters(tool, inline=True)
    takes_any = any(map(schema.get, ("properties", "additionalProperties", "patternProperties")))
    return {
        "name": wire_name(tool.name),
        "description": tool.description,
        "parameters_json_schema": schema if takes_any else None,
    }


class _Candidate(Draft):
    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._outline = Outline()
        self._seen = False
        self._detail = ""

    def take(self, chunk: types.GenerateContentResponse) -> None:
        if (used := chunk.usage_metadata) and (used.prompt_token_count or used.total_token_count):
            thoughts = used.thoughts_token_count or 0
            self.usage = Usage(
                input_tokens=used.prompt_token_count or 0,
                output_tokens=(used.candidates_token_count or 0) + thoughts,
                cached_tokens=used.cached_content_token_count or 0,
                reasoning_tokens=thoughts,
            )
        if chunk.prompt_feedback and (reason := chunk.prompt_feedback.block_reason):
            raise blocked(f"the prompt was refused ({reason.value})")
        for candidate in (chunk.candidates or [])[:1]:
            self._seen = True
            for part in (candidate.content and candidate.content.parts) or []:
                self._take_part(part)
            if candidate.finish_reason:
                self.finish, self.ended = candidate.finish_reason.value, True
                self._detail = candidate.finish_message or ""

    def result(self, model: str) -> Reply:
        reason = f"{self.finish} {self._detail}".strip()
        if not self._seen:
            raise unusable("gave an empty reply (no candidates)")
        if self.finish in _BAD_SAMPLES:
            raise unusable(f"gave no usable reply: {reason}")
        if self.finish == "MISSING_THOUGHT_SIGNATURE":
            raise ModelError(f"Gemini refused the history: {self.finish}")
        if self.finish not in _COMPLETE + _TRUNCATED:
            raise blocked(reason)
        return self.reply(truncated=self.finish in _TRUNCATED, opaque=self._outline.opaque(model))

    def _take_part(self, part: types.Part) -> None:
        if made := part.function_call:
            self.calls.append(DraftCall(made.name or "", id=made.id or ""))
            self.calls[-1].extend(made.args)
            self._outline.add("call", part.thought_signature)
        elif part.thought:
            self._outline.add("thought", part.thought_signature)
        else:
            self.say(part.text or "")
            self._outline.add("text", part.thought_signature, len(part.text or ""))
