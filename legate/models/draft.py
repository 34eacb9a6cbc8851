"""Collect a model's reply as it arrives, and check it once it is complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pydantic_core

from legate.domain.messages import NO_USAGE, ModelError, Reply, Request, ToolCall
from legate.domain.values import MAX_BYTES, Json, as_text
from legate.models.base import OnText
from legate.models.failures import one_line
from legate.models.names import own_name
from legate.models.thinking import ThinkingFilter

# Servers' own words for why a reply has ended early.
_WINDOW_FULL = ("model_length", "model_context_window_exceeded")
TRUNCATED = ("length", "pause_turn", *_WINDOW_FULL)
BLOCKED = ("content_filter", "sensitive")
FAILED = ("error", "abort", "network_error", "insufficient_system_resource")


@dataclass(slots=True)
class DraftCall:
    """A call under its wire name. `arguments` is JSON text, perhaps only the start of it."""

    name: str = ""
    arguments: str = ""
    id: str = ""

    def extend(self, arguments: Json) -> None:
        """Add arguments, which servers send as text, in fragments of text or as an object."""
        if arguments is not None:
            self.arguments += as_text(arguments)


class Draft:
    """What a provider has sent so far. A reply that is not streamed is a stream of one chunk."""

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        self.calls: list[DraftCall] = []
        self.usage = NO_USAGE
        self.finish = ""
        self.written = 0
        """The characters of text and thoughts so far."""
        self.ended = on_text is None
        self._request = request
        self._text = ThinkingFilter(request.model, on_text)

    def say(self, text: str) -> None:
        """Add text, and pass on what is no thought."""
        self.written += len(text)
        self._text.write(text)

    def thinks_apart(self) -> None:
        """Note that the server sends thoughts apart from the text."""
        self._text.release()

    @contextmanager
    def billed(self) -> Iterator[None]:
        """Charge what has been counted or written so far to any ModelError raised within."""
        try:
            yield
        except ModelError as error:
            if self.usage != NO_USAGE:
                error.usage = self.usage
            if not (self.ended and self.usage.total_tokens):
                error.written = self.written + sum(len(call.arguments) for call in self.calls)
            raise

    def reply(self, *, truncated: bool, opaque: dict[str, Json] | None = None) -> Reply:
        """Return the finished reply. Raises ModelError if it is incomplete, empty or too large."""
        if not self.ended:
            raise ModelError("the reply was cut short", retryable=True)
        # A shorter history would not cure a reply that has itself filled most of the window.
        if self.finish in _WINDOW_FULL and self.usage.input_tokens >= self.usage.output_tokens:
            raise ModelError(
                f"the request left no room for the reply in the model's window ({self.finish})",
                overflow=True,
            )
        text = self._text.finish()
        if not text.strip() and not self.calls:
            if truncated:
                raise ModelError(  # Another attempt would be paid for, and most likely end alike.
                    f"the model reached its output limit before it said anything ({self.finish}): "
                    "raise max_output_tokens, or lower reasoning"
                )
            raise empty(f"finish reason: {self.finish or 'none'}")
        pieces = [text, *(call.arguments for call in self.calls)]
        if sum(len(piece.encode(errors="replace")) for piece in pieces) > MAX_BYTES:
            raise ModelError("the reply is larger than 16 MB")
        calls = tuple(
            ToolCall(
                name=own_name(call.name, self._request),
                arguments=_parsed(call.arguments),
                id=call.id,
            )
            for call in self.calls
        )
        return Reply(text=text, calls=calls, usage=self.usage, truncated=truncated, opaque=opaque)


def unusable(what: str) -> ModelError:
    """Build the error for unusable output. The server works, so a retry need not wait."""
    return ModelError(one_line(f"the model {what}"), retryable=True, retry_after=0)


def empty(detail: str) -> ModelError:
    """Build the error for a reply with no text and no call."""
    message = one_line(f"the model gave an empty reply ({detail})")
    return ModelError(message, retryable=True, retry_after=0, empty=True)


def blocked(reason: str) -> ModelError:
    """Build the error for a request or reply that the provider blocked. It is not retried."""
    return ModelError(one_line(f"the provider blocked the reply: {reason}"), blocked=True)


def sent_arguments(call: ToolCall) -> dict[str, Json]:
    """Return a call's arguments to send back, or `{}`: providers refuse any but an object."""
    return call.arguments if isinstance(call.arguments, dict) else {}


def _parsed(arguments: str) -> dict[str, Json] | str:
    if arguments.strip() in ("", "null"):
        return {}
    try:
        value = pydantic_core.from_json(arguments.encode(), allow_inf_nan=False)
    except ValueError:
        return arguments
    return value if isinstance(value, dict) else arguments
