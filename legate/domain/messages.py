"""What passes between an agent and a model, in a form that no provider owns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from legate.domain.values import Count, Frozen, Json

Effect = Literal["read", "idempotent", "write"]
Kind = Literal["plain", "delegation", "job", "job_status"]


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
        """All that a safety profile may call it."""
        own = self.original or self.name
        return (self.name, own, f"{self.server}__{own}") if self.server else (self.name,)

    def effect_of(self, arguments: dict[str, Json] | str) -> Effect:
        if not self.reads or isinstance(arguments, str):
            return self.effect
        only_reads = all(arguments.get(name) in values for name, values in self.reads.items())
        return "read" if only_reads else self.effect


class ToolCall(Frozen):
    """A model's wish to run a tool.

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


def chars_in(messages: Sequence[Message]) -> int:
    return sum(len(m.text) + sum(len(str(call.arguments)) for call in m.calls) for m in messages)


class Usage(Frozen):
    """Tokens and their cost in US dollars, which is None where a price is unknown.

    Cached tokens are part of the input, and reasoning tokens of the output.
    """

    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    reasoning_tokens: Count = 0
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return total_of((self, other))


NO_USAGE = Usage()


def total_of(usages: Iterable[Usage]) -> Usage:
    """It may pass the bounds of one call's."""
    counted = [vars(usage) for usage in usages if vars(usage) != vars(NO_USAGE)]
    columns = {name: [each[name] for each in counted] for name in vars(NO_USAGE)}
    totals = {name: None if None in column else sum(column) for name, column in columns.items()}
    return NO_USAGE.model_copy(update=totals) if counted else NO_USAGE


@dataclass(frozen=True, slots=True)
class Request:
    """One call of a model. With `output_schema`, the reply is to be JSON that fits it."""

    model: str
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Json] | None = None
    temperature: float | None = None


class Reply(Frozen):
    """A model's reply. `truncated` says that it ran into the model's output limit."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = NO_USAGE
    truncated: bool = False
    opaque: dict[str, Json] | None = None
