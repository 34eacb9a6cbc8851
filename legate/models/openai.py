"""OpenAI's Chat Completions API, and any server that speaks it."""

import json
import re
from collections.abc import Iterator

from pydantic import Field

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Message, Reply, Request, Usage
from legate.domain.values import Json, as_text, to_json
from legate.models import schemas, settings
from legate.models.base import OnText
from legate.models.draft import Draft, DraftCall, blocked, sent_arguments
from legate.models.names import wire_name, with_call_ids
from legate.models.wire import Document, Function, events, function_tools, post

_OUTPUT = "the output"


class OpenAIModel:
    """The model `openai/NAME`, at OpenAI or at OPENAI_BASE_URL."""

    native_tools = True

    def __init__(self, model: str) -> None:
        self.name = f"openai/{model}"
        # The least that these families have. Of another server's model, nothing is known.
        self.context_window = 128_000 if re.match(r"gpt-(4o|4\.|[5-9])|o[1-9]", model) else None
        self._model = model
        self._endpoint: tuple[str, dict[str, str]] | None = None

    async def activate(self) -> None:
        """Read the settings, unless they have been read."""
        self._endpoint = self._endpoint or self._read_settings()

    async def deactivate(self) -> None:
        """Forget the settings. Connections belong to the event loop, and close with it."""
        self._endpoint = None

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        body = self._body(request)
        if request.output_schema is None:
            return await self._complete(request, body, on_text)
        if schema := schemas.object_root(request.output_schema, _OUTPUT):
            return await self._complete(request, body | _response_format(schema), on_text)
        # OpenAI gives only objects, so any other value travels inside one.
        value = schemas.inlined(request.output_schema, _OUTPUT)
        box = {"type": "object", "properties": {"value": value}, "required": ["value"]}
        reply = await self._complete(request, body | _response_format(box), None)
        text = _unboxed(reply.text)
        if on_text:
            on_text(text)
        return reply.model_copy(update={"text": text})

    def _read_settings(self) -> tuple[str, dict[str, str]]:
        key, base = settings.api_key("OPENAI_API_KEY"), settings.base_url("OPENAI_BASE_URL", "/v1")
        if not key and not base:
            raise ConfigurationError(
                f"{self.name} needs a key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server"
                " that needs none",
                variables=("OPENAI_API_KEY", "OPENAI_BASE_URL"),
            )
        url = f"{base or 'https://api.openai.com/v1'}/chat/completions"
        return url, {"authorization": f"Bearer {key}"} if key else {}

    async def _complete(
        self, request: Request, body: dict[str, Json], on_text: OnText | None
    ) -> Reply:
        url, headers = self._endpoint or self._read_settings()
        if on_text:
            body = body | {"stream": True, "stream_options": {"include_usage": True}}
        draft = _Completion(request, on_text)
        with draft.billed():
            async with post(url, body, headers) as response:
                if on_text is None:
                    draft.take(_Chunk.read(await response.aread()))
                else:
                    # Read past [DONE] to the end, or the connection could not be used again.
                    async for data in events(response):
                        if data == b"[DONE]":
                            draft.ended = True
                        else:
                            draft.take(_Chunk.read(data))
            return draft.result(self._model)

    def _body(self, request: Request) -> dict[str, Json]:
        body: dict[str, Json] = {"model": self._model, "messages": list(self._messages(request))}
        if request.tools:
            body["tools"] = function_tools(request.tools, inline=False)
        if request.temperature is not None:
            body["temperature"] = request.temperature
        return body

    def _messages(self, request: Request) -> Iterator[dict[str, Json]]:
        if request.system:
            yield {"role": "system", "content": request.system}
        for message, ids in with_call_ids(request.messages):
            if message.role == "tool":
                yield {"role": "tool", "tool_call_id": ids[0], "content": message.text}
            elif message.calls:
                yield self._calling(message, ids)
            else:
                yield {"role": message.role, "content": message.text}

    def _calling(self, message: Message, ids: list[str]) -> dict[str, Json]:
        kept = (message.opaque or {}).get("openai", {})
        if kept.get("model") != self._model:
            # Servers refuse the fields that other servers have added to the protocol.
            kept = {}
        calls = [
            {
                "id": call_id,
                "type": "function",
                "function": {
                    "name": wire_name(call.name),
                    "arguments": to_json(sent_arguments(call)),
                },
                **kept.get("calls", {}).get(str(position), {}),
            }
            for position, (call, call_id) in enumerate(zip(message.calls, ids, strict=True))
        ]
        said = {"role": "assistant", "content": message.text or None, "tool_calls": calls}
        return {**said, **kept.get("message", {})}


def _response_format(schema: schemas.Schema) -> dict[str, Json]:
    # Strict mode would refuse open objects and optional properties.
    spec = {"name": "output", "schema": schemas.with_items(schema), "strict": False}
    return {"response_format": {"type": "json_schema", "json_schema": spec}}


def _unboxed(text: str) -> str:
    try:
        return json.dumps(json.loads(text)["value"], ensure_ascii=False)
    except (ValueError, LookupError, TypeError, RecursionError):
        # The caller checks the text against its schema, and tells the model what is wrong.
        return text


class _Call(Document):
    index: int | None = None
    id: str = ""
    function: Function = Field(default_factory=Function)
    extra_content: Json = None


class _Part(Document):
    type: str
    text: str = ""


class _Message(Document):
    content: str | list[_Part] = ""
    refusal: str = ""
    tool_calls: tuple[_Call, ...] = ()
    reasoning: Json = None
    reasoning_content: Json = None
    reasoning_details: Json = None


class _Choice(Document):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str = ""


class _Details(Document):
    cached_tokens: int = 0
    reasoning_tokens: int = 0


class _Usage(Document):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    prompt_tokens_details: _Details = Field(default_factory=_Details)
    completion_tokens_details: _Details = Field(default_factory=_Details)


class _Chunk(Document):
    choices: tuple[_Choice, ...] = ()
    usage: _Usage | None = None


class _Completion(Draft):
    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._refusal = ""
        self._positions: dict[int | None, int] = {}
        self._reasoning: dict[str, Json] = {}
        self._call_extras: dict[str, Json] = {}

    def take(self, chunk: _Chunk) -> None:
        if used := chunk.usage:
            self.usage = Usage(
                input_tokens=used.prompt_tokens,
                # Some servers count reasoning in the total alone.
                output_tokens=max(used.completion_tokens, used.total_tokens - used.prompt_tokens),
                cached_tokens=used.prompt_tokens_details.cached_tokens,
                reasoning_tokens=used.completion_tokens_details.reasoning_tokens,
            )
        for choice in chunk.choices[:1]:
            if choice.finish_reason:
                self.finish, self.ended = choice.finish_reason, True
            if message := choice.delta or choice.message:
                self._take_message(message, whole=choice.delta is None)

    def result(self, model: str) -> Reply:
        if self._refusal or self.finish == "content_filter":
            raise blocked(self._refusal or self.finish)
        kept = {"model": model, "message": self._reasoning, "calls": self._call_extras}
        # Servers want reasoning back only beside calls, to carry on from their results.
        wanted = self.calls and (self._reasoning or self._call_extras)
        opaque = {"openai": kept} if wanted else None
        return self.reply(truncated=self.finish == "length", opaque=opaque)

    def _take_message(self, message: _Message, *, whole: bool) -> None:
        if isinstance(message.content, str):
            self.say(message.content)
        else:
            self.say("".join(part.text for part in message.content if part.type == "text"))
        self._refusal += message.refusal
        for field in ("reasoning", "reasoning_content"):
            if (more := getattr(message, field)) is not None:
                self._reasoning[field] = self._reasoning.get(field, "") + as_text(more)
        if isinstance(message.reasoning_details, list) and message.reasoning_details:
            self._reasoning.setdefault("reasoning_details", []).extend(message.reasoning_details)
        for fragment in message.tool_calls:
            if whole or self._starts_a_call(fragment):
                self._positions[fragment.index] = len(self.calls)
                self.calls.append(DraftCall())
            position = self._positions[fragment.index]
            call = self.calls[position]
            call.id = call.id or fragment.id
            call.name = call.name or fragment.function.name
            call.extend(fragment.function.arguments)
            if fragment.extra_content:
                self._call_extras[str(position)] = {"extra_content": fragment.extra_content}

    def _starts_a_call(self, fragment: _Call) -> bool:
        if fragment.index not in self._positions:
            return True
        # Some servers give every call the same index, or none.
        current = self.calls[self._positions[fragment.index]]
        another = fragment.index is None or fragment.id not in ("", current.id)
        return another and bool(fragment.function.name and current.name)
