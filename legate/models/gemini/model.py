"""The models `gemini/NAME` and `vertex/NAME`."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from pydantic import ValidationError

from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelError, Reply, Request, Usage
from legate.domain.values import explain
from legate.models import history
from legate.models.base import OnText
from legate.models.concessions import Body, Concessions, negotiate
from legate.models.draft import Draft, DraftCall, blocked, empty, unusable
from legate.models.failures import malformed, one_line, provider_error
from legate.models.gemini.clients import gemini_client, vertex_client
from legate.models.gemini.config import CONCESSIONS, config
from legate.models.gemini.contents import MEDIA_TYPES, Outline, contents
from legate.models.prices import listed_window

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
    """The model `gemini/NAME`, at the Gemini API."""

    native_tools = True
    media_types = MEDIA_TYPES
    _provider = "gemini"

    def __init__(self, model: str) -> None:
        self.name = f"{self._provider}/{model}"
        # The least that they have, for a model that is newer than the price list.
        known = re.search(r"gemini-(.*(flash|pro)|[4-9])", model)
        self.context_window = 1_000_000 if known else None
        self._model = model
        self._signer = model
        self._client: Client | None = None

    async def activate(self) -> None:
        """Read the settings, load the SDK and find the window, unless that has been done."""
        if not self._client:
            client = await self._sdk()
            self.context_window = await listed_window(self.name) or self.context_window
            self._client = client

    async def deactivate(self) -> None:
        """Forget the settings. Connections belong to the event loop, and close with it."""
        self._client = None

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        send = partial(self._send, request, on_text)
        return await negotiate(self.name, request, self._arguments, send, CONCESSIONS)

    def _connect(self) -> Client:
        return gemini_client(self.name)

    async def _sdk(self) -> Client:
        if self._client:
            return self._client
        if not re.fullmatch(r"[\w-]+([./@][\w-]+)*", self._model):
            raise ConfigurationError(f"{self._model!r} is not the name of a Gemini model")
        # Importing the SDK takes most of a second, for which other runs should not wait.
        return await asyncio.to_thread(self._connect)

    def _arguments(self, request: Request, made: Concessions) -> Body:
        # Calls in the history lead Gemini to make more, and with no tools that ends its reply.
        messages = request.messages if request.tools else history.without_calls(request.messages)
        return {
            "model": self._model,
            "contents": contents(messages, self._signer),
            "config": config(self._model, request, made),
        }

    async def _send(self, request: Request, on_text: OnText | None, arguments: Body) -> Reply:
        draft = _Candidate(request, on_text)
        with draft.billed():
            async with aclosing(self._chunks(arguments, stream=on_text is not None)) as chunks:
                async for chunk in chunks:
                    draft.take(chunk)
            return draft.result(self._signer)

    async def _chunks(
        self, arguments: Body, *, stream: bool
    ) -> AsyncGenerator[types.GenerateContentResponse]:
        models = (await self._sdk()).aio.models
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.genai.errors import APIError

        try:
            if stream:
                async for chunk in await models.generate_content_stream(**arguments):
                    yield chunk
            else:
                yield await models.generate_content(**arguments)
        except APIError as error:
            raise provider_error(error.details) from None
        except GoogleAuthError as error:
            message = one_line(f"Google gave no access token: {error.args[0]}")
            passing = error.retryable or isinstance(error, TransportError)
            raise ModelError(message, retryable=passing) from None
        except ValidationError as error:
            raise malformed(explain(error)) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            # The SDK picks a body apart before it checks its shape.
            raise malformed(str(error)) from error


class VertexModel(GeminiModel):
    """The model `vertex/NAME`, at Vertex AI."""

    _provider = "vertex"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        # Vertex AI and the Gemini API refuse each other's signatures.
        self._signer = self.name

    def _connect(self) -> Client:
        return vertex_client(self.name)


class _Candidate(Draft):
    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._outline = Outline()
        self._seen = False
        self._has_tools = bool(request.tools)
        self.thinks_apart()
        self._detail = ""

    def take(self, chunk: types.GenerateContentResponse) -> None:
        if (used := chunk.usage_metadata) and (used.prompt_token_count or used.total_token_count):
            thoughts = used.thoughts_token_count or 0
            self.usage = Usage(
                input_tokens=(used.prompt_token_count or 0)
                + (used.tool_use_prompt_token_count or 0),
                output_tokens=(used.candidates_token_count or 0) + thoughts,
                cached_tokens=used.cached_content_token_count or 0,
                reasoning_tokens=thoughts,
                audio_tokens=_audio(used.prompt_tokens_details),
                cached_audio_tokens=_audio(used.cache_tokens_details),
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
            raise empty("no candidates")
        if self.finish == "UNEXPECTED_TOOL_CALL" and self._has_tools and self.calls:
            # Told that there is no such tool, the model can choose another.
            self.finish = "STOP"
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
            self.written += len(part.text or "")
            self._outline.add("thought", part.thought_signature)
        else:
            self.say(part.text or "")
            self._outline.add("text", part.thought_signature, len(part.text or ""))


def _audio(counts: list[types.ModalityTokenCount] | None) -> int:
    return sum(each.token_count or 0 for each in counts or () if each.modality == "AUDIO")
