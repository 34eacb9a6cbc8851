"""Send a request of the Chat Completions API, and read its reply."""

from collections.abc import Mapping

from pydantic import Field

from legate.domain.messages import ModelError, Reply, Request
from legate.domain.values import Json, as_text
from legate.models.base import OnText
from legate.models.concessions import Body
from legate.models.draft import BLOCKED, FAILED, TRUNCATED, Draft, DraftCall, blocked
from legate.models.failures import provider_error
from legate.models.openai.usage import Counts
from legate.models.wire import Document, Function, events, post


async def send(
    url: str, headers: Mapping[str, str], request: Request, on_text: OnText | None, body: Body
) -> Reply:
    """Post `body`, which is streamed if there is an `on_text`, and return the reply."""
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
        return draft.result(body["model"])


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
    extra_content: Json = None


class _Choice(Document):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str = ""
    error: Json = None


class _Groq(Document):
    usage: Counts | None = None


class _Chunk(Document):
    choices: tuple[_Choice, ...] = ()
    usage: Counts | None = None
    x_groq: _Groq = Field(default_factory=_Groq)


class _Completion(Draft):
    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._refusal = ""
        self._positions: dict[int | None, int] = {}
        self._reasoning: dict[str, Json] = {}
        self._call_extras: dict[str, Json] = {}

    def take(self, chunk: _Chunk) -> None:
        if counts := chunk.usage or chunk.x_groq.usage:
            self.usage = counts.usage()
        for choice in chunk.choices[:1]:
            if choice.error:
                raise provider_error(choice.error)
            if choice.finish_reason:
                self.finish, self.ended = choice.finish_reason, True
            if message := choice.delta or choice.message:
                self._take_message(message, whole=choice.delta is None)

    def result(self, model: str) -> Reply:
        if self._refusal or self.finish in BLOCKED:
            raise blocked(self._refusal or self.finish)
        if self.finish in FAILED:
            raise ModelError(f"the reply was cut short ({self.finish})", retryable=True)
        kept = {"model": model, "message": self._reasoning, "calls": self._call_extras}
        # Servers want reasoning back only beside calls, to carry on from their results.
        opaque = {"openai": {k: v for k, v in kept.items() if v}} if self.calls else None
        return self.reply(truncated=self.finish in TRUNCATED, opaque=opaque)

    def _take_message(self, message: _Message, *, whole: bool) -> None:
        if isinstance(message.content, str):
            self.say(message.content)
        else:
            self.say("".join(part.text for part in message.content if part.type == "text"))
        self._refusal += message.refusal
        for field in ("reasoning", "reasoning_content"):
            if (more := getattr(message, field)) is not None:
                self._reasoning[field] = self._reasoning.get(field, "") + as_text(more)
                if more:
                    self.written += len(as_text(more))
                    self.thinks_apart()
        for detail in (
            message.reasoning_details if isinstance(message.reasoning_details, list) else ()
        ):
            details = self._reasoning.setdefault("reasoning_details", [])
            if whole or not _merge(details, detail):
                details.append(detail)
        if message.extra_content:
            self._reasoning["extra_content"] = message.extra_content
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


def _merge(details: list[Json], fragment: Json) -> bool:
    """Add a fragment of streamed reasoning to the detail of its type and index, if there is one."""
    # Encrypted details come whole, and several may have one index.
    if not isinstance(fragment, dict) or fragment.get("data"):
        return False
    for detail in reversed(details):
        if isinstance(detail, dict) and all(
            detail.get(key) == fragment.get(key) for key in ("type", "index")
        ):
            if detail.get("signature") and fragment.get("text"):
                return False  # A signature ends its block.
            for key, value in fragment.items():
                if key in ("text", "summary") and isinstance(value, str):
                    detail[key] = as_text(detail.get(key) or "") + value
                elif value or key not in detail:
                    detail[key] = value
            return True
    return False
