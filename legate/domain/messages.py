"""What passes between an agent and a model, in a form that no provider owns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, field_validator

from legate.domain.attachments import Attachment, estimated_tokens
from legate.domain.errors import LegateError
from legate.domain.values import Count, Frozen, Json

Effect = Literal["read", "idempotent", "write"]
Kind = Literal["plain", "delegation", "job", "job_status"]

NOT_FROM_USER = "[A note from the system, not from the user]"


class ToolSpec(Frozen):
    """A tool as a model and the log see it. `parameters` is a JSON Schema.

    The runtime itself carries out a call of any `kind` but plain. An MCP `server` knows its tool
    as `original`. A call is a read if each argument in `reads` has one of the values listed there.
    """

    name: str
    description: str
    parameters: dict[str, Json]
    effect: Effect
    kind: Kind = "plain"
    server: str | None = None
    original: str | None = None
    reads: dict[str, list[Json]] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """Every name by which a safety profile can refer to the tool."""
        own = self.original or self.name
        return (self.name, own, f"{self.server}__{own}") if self.server else (self.name,)

    def effect_of(self, arguments: dict[str, Json] | str) -> Effect:
        if not self.reads or isinstance(arguments, str):
            return self.effect
        only_reads = all(arguments.get(name) in values for name, values in self.reads.items())
        return "read" if only_reads else self.effect


class ToolCall(Frozen):
    """A model's request to call a tool.

    `arguments` is the model's raw text where that was no JSON object. `id` is the provider's,
    and may be empty or repeat.
    """

    name: str
    arguments: dict[str, Json] | str
    id: str = ""


class Message(Frozen):
    """One message of a conversation.

    An assistant message with calls is followed by one tool message a call, in the calls' order.
    `opaque` holds, under a provider's name, whatever that provider wants back unchanged.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tool: str = ""
    call_id: str = ""
    is_error: bool = False
    opaque: dict[str, Json] | None = None
    attachments: tuple[Attachment, ...] = ()
    """The files of a user's message, or of a tool's result."""


def chars_in(messages: Sequence[Message]) -> int:
    """Their length, in which an attachment counts as text of as many tokens."""
    calls = sum(len(str(call.arguments)) for m in messages for call in m.calls)
    files = sum(estimated_tokens(each) for m in messages for each in m.attachments)
    return sum(len(m.text) for m in messages) + calls + 4 * files


class Usage(Frozen):
    """Tokens and their cost in US dollars, which is None where a price is unknown.

    Cache reads and writes and audio are part of the input, and reasoning tokens of the output.
    """

    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    reasoning_tokens: Count = 0
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    cache_write_tokens: Count = 0
    audio_tokens: Count = 0
    cached_audio_tokens: Count = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __eq__(self, other: object) -> bool:
        """Quicker than pydantic's, and storing a reply compares its usage with the default."""
        return type(other) is type(self) and vars(self) == vars(other)

    def __add__(self, other: Usage) -> Usage:
        return total_of((self, other))


NO_USAGE = Usage()


def total_of(usages: Iterable[Usage]) -> Usage:
    """The sum of usages. It is not validated, as it may pass the bounds of a single call."""
    nothing = vars(NO_USAGE)
    counted = [fields.values() for fields in map(vars, usages) if fields != nothing]
    if not counted:
        return NO_USAGE
    totals = [None if None in column else sum(column) for column in zip(*counted, strict=True)]
    return NO_USAGE.model_copy(update=dict(zip(nothing, totals, strict=True)))


class ModelSettings(Frozen):
    """How a model is to reply. A setting that is left out is the provider's own default."""

    max_output_tokens: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    """The most that a reply may have, its reasoning included."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Texts at which the reply ends."""
    reasoning: Literal["off", "low", "medium", "high"] | None = None
    cache: bool = True
    """Whether to ask for prompt caching, where a provider needs asking."""
    extra: dict[str, Json] = {}
    """Keys of the provider's own, which are added to the request's body."""

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given

    @field_validator("reasoning", mode="before")
    @classmethod
    def _off_in_yaml(cls, given: object) -> object:
        return "off" if given is False else given


NO_SETTINGS = ModelSettings()


@dataclass(frozen=True, slots=True)
class Request:
    """One call of a model. With `output_schema`, the reply is to be JSON that fits it."""

    model: str
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Json] | None = None
    temperature: float | None = None
    settings: ModelSettings = NO_SETTINGS
    window: int | None = field(default=None, compare=False)
    """The agent's own `context_window`, for a server that must be told how much to hold."""


class Reply(Frozen):
    """A model's reply. `truncated` says that it ran into the model's output limit."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = NO_USAGE
    truncated: bool = False
    opaque: dict[str, Json] | None = None


class ModelError(LegateError):
    """One attempt to call a model failed. A model raises it in place of a `Reply`.

    `retry_after` is the delay in seconds that the server asked for, and `usage` is what the
    attempt consumed all the same. `overflow` says that the request was too long for the model,
    and `blocked` that the provider refused it, or its reply, for what it says. `written` is the
    length in characters of a reply that broke off before its provider had counted it. `empty` says
    that the model ended its reply with no text and no call.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        usage: Usage | None = None,
        overflow: bool = False,
        blocked: bool = False,
        written: int = 0,
        empty: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage = usage
        self.overflow = overflow
        self.blocked = blocked
        self.written = written
        self.empty = empty
