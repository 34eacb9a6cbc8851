"""A run as a completion, whole or in chunks."""

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from legate.api.chat.errors import ChatError
from legate.api.chat.streamed_text import StreamedText
from legate.api.schemas import RunResult
from legate.application.protocols.messages import Piece, Update, words_of
from legate.application.protocols.openai_chat import Chat, Chats
from legate.application.results import Result, Ticket
from legate.domain.errors import LegateError
from legate.domain.messages import Usage
from legate.domain.values import Json

_OF_A_RUN = {"session_id", "run_id", "status", "best_effort", "error_message", "pending"}


@dataclass
class Reply:
    chats: Chats
    chat: Chat
    ticket: Ticket
    updates: AsyncGenerator[Update, None]
    created: int = field(default_factory=lambda: int(time.time()))

    async def whole(self) -> dict[str, Json]:
        result = self._checked([each async for each in self.updates][-1])
        text = words_of(result)
        await self.chats.record_reply(self.chat, result.session_id, text)
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = _choice(message=message, finish_reason=_finish_reason(result))
        return self._body("chat.completion", [choice], usage=_usage(result.usage), **_run(result))

    async def chunks(self, with_usage: bool) -> AsyncGenerator[str, None]:
        try:
            async with aclosing(self.updates):
                async for event in self._events(with_usage):
                    yield event
        except ChatError as error:
            yield _event({"error": error.fields})
        except LegateError as error:
            yield _event({"error": ChatError(500, str(error)).fields})

    async def _events(self, with_usage: bool) -> AsyncGenerator[str, None]:
        yield self._chunk({"role": "assistant", "content": ""})
        text = StreamedText()
        while isinstance(update := await anext(self.updates), Piece):
            new = text.add(update)
            yield self._chunk({"content": new}) if new else ": working\n\n"
        result = self._checked(update)
        if rest := text.end(words_of(result)):
            yield self._chunk({"content": rest})
        await self.chats.record_reply(self.chat, result.session_id, text.sent)
        yield self._chunk({}, _finish_reason(result), **_run(result))
        if with_usage:
            yield _event(self._body("chat.completion.chunk", [], usage=_usage(result.usage)))
        yield "data: [DONE]\n\n"

    def _checked(self, result: Update) -> Result:
        if not isinstance(result, Result):
            error = ChatError(409, "the message is queued, and runs later", "run_queued")
        elif result.status == "cancelled":
            error = ChatError(409, words_of(result), "run_cancelled")
        elif result.status == "error":
            error = ChatError(502, words_of(result), "run_failed")
        else:
            return result
        error.fields |= self._ids()
        raise error

    def _chunk(self, delta: Json, finish_reason: str | None = None, **fields: Json) -> str:
        choice = _choice(delta=delta, finish_reason=finish_reason)
        return _event(self._body("chat.completion.chunk", [choice], **fields))

    def _body(self, kind: str, choices: list[Json], **fields: Json) -> dict[str, Json]:
        head = {"id": f"chatcmpl-{self.ticket.run_id}", "object": kind, "created": self.created}
        return head | {"model": self.chat.agent, "choices": choices, "legate": self._ids()} | fields

    def _ids(self) -> dict[str, Json]:
        return {"session_id": self.ticket.session_id, "run_id": self.ticket.run_id}


def _choice(**fields: Json) -> Json:
    return {"index": 0, "logprobs": None, **fields}


def _finish_reason(result: Result) -> str:
    return "length" if result.status == "incomplete" else "stop"


def _run(result: Result) -> dict[str, Json]:
    return {"legate": RunResult.of(result).model_dump(mode="json", include=_OF_A_RUN)}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _event(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"  # In ASCII, as some clients end a line at U+2028.
