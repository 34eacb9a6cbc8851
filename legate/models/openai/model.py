"""The models `openai/NAME` and `openai-responses/NAME`."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

from legate.domain.messages import ModelSettings, Reply, Request
from legate.models import schemas
from legate.models.base import OnText
from legate.models.concessions import negotiate
from legate.models.openai import chat, chat_request, responses, responses_request
from legate.models.openai.endpoint import Endpoint
from legate.models.prices import listed_window

_OUTPUT = "the output"
_CHAT_ONLY = re.compile(r"audio|search-(preview|api)")
_TEXT_ONLY = re.compile(r"gpt-3|gpt-4(-\d{4}|$)|o[13]-mini")


class OpenAIModel:
    """The model `openai/NAME`: Responses at OpenAI, and Chat Completions at any other server."""

    native_tools = True
    _provider = "openai"

    def __init__(self, model: str) -> None:
        self.name = f"{self._provider}/{model}"
        self.context_window = _least_window(model)
        self.media_types: tuple[str, ...] = responses_request.MEDIA_TYPES
        self._model = model
        self._endpoint: Endpoint | None = None

    async def activate(self) -> None:
        """Read the settings and find the context window, unless that has been done."""
        if self._endpoint:
            return
        endpoint = Endpoint.from_environment(self.name)
        served = None if endpoint.is_openai else await endpoint.window(self._model)
        self.context_window = served or await listed_window(self.name) or _least_window(self._model)
        self.media_types = self._media_types(endpoint)
        self._endpoint = endpoint

    async def deactivate(self) -> None:
        """Forget the settings. Connections belong to the event loop, and close with it."""
        self._endpoint = None

    def check_settings(self, settings: ModelSettings) -> None:
        """Raise ModelError for a setting that no request could carry."""
        if self._endpoint and self._uses_responses(self._endpoint):
            responses_request.check_settings(settings)

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        if request.output_schema is None:
            return await self._complete(request, on_text)
        if schema := schemas.object_root(request.output_schema, _OUTPUT):
            return await self._complete(replace(request, output_schema=schema), on_text)
        # OpenAI gives only objects, so any other value travels inside one.
        value = schemas.inlined(request.output_schema, _OUTPUT)
        box = {"type": "object", "properties": {"value": value}, "required": ["value"]}
        reply = await self._complete(replace(request, output_schema=box), None)
        text = _unboxed(reply.text)
        if on_text:
            on_text(text)
        return reply.model_copy(update={"text": text})

    def _uses_responses(self, endpoint: Endpoint) -> bool:
        return endpoint.is_openai and not _CHAT_ONLY.search(self._model)

    def _media_types(self, endpoint: Endpoint) -> tuple[str, ...]:
        if endpoint.is_openai and _TEXT_ONLY.match(self._model):
            return ()
        if self._uses_responses(endpoint):
            return responses_request.MEDIA_TYPES
        if endpoint.is_openai:
            return tuple(chat_request.AUDIO_FORMATS) if "audio" in self._model else ()
        return chat_request.MEDIA_TYPES

    async def _complete(self, request: Request, on_text: OnText | None) -> Reply:
        endpoint = self._endpoint or Endpoint.from_environment(self.name)
        if self._uses_responses(endpoint):
            path, send = "responses", responses.send
            build, own = responses_request.body, responses_request.CONCESSIONS
        else:
            path, send = "chat/completions", chat.send
            build, own = chat_request.body, chat_request.CONCESSIONS
        url = endpoint.url(path)
        return await negotiate(
            (url, self._model),
            request,
            partial(build, self._model, on_text is not None),
            partial(send, url, endpoint.headers, request, on_text),
            own,
        )


class ResponsesModel(OpenAIModel):
    """The model `openai-responses/NAME`: Responses at any server."""

    _provider = "openai-responses"

    def _uses_responses(self, endpoint: Endpoint) -> bool:
        return True


def _least_window(model: str) -> int | None:
    """The least that OpenAI's families have, for a model that is newer than the price list."""
    return 128_000 if re.match(r"gpt-(4o|4\.|[5-9])|o[1-9]", model) else None


def _unboxed(text: str) -> str:
    # Without a response format, the box may have a fence or words around it.
    if box := re.match(r'[^{\[]*(?=\{\s*"value")', text) or re.match(r"\s*", text):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            value = json.JSONDecoder().raw_decode(text, box.end())[0]["value"]
            return json.dumps(value, ensure_ascii=False)
    # The caller checks the text against its schema, and tells the model what is wrong.
    return text
