"""Make one short call with a tool to a model, and say what works."""

import asyncio
from collections.abc import Sequence

from legate.application.binding import activation
from legate.domain.messages import (
    Message,
    ModelError,
    ModelSettings,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
)
from legate.domain.values import as_text
from legate.formatting import wording
from legate.models.base import Model, window_of
from legate.models.prices import list_price
from legate.runtime.attachments import media_types_of
from legate.runtime.parsing import unwrapped, written_calls
from legate.runtime.strategies.schemas import action_schema

_SECONDS = 120
_TOOL = ToolSpec(
    name="get_weather",
    description="The weather in a city now.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    effect="read",
)
_ASKED = Message(role="user", text="Call get_weather for Oslo.")
_AS_JSON = 'Reply with only {"tool": "get_weather", "arguments": {"city": CITY}}.'


async def probe(model: Model, settings: ModelSettings) -> str:
    """What the model's reply shows. Raises ModelError unless it calls the tool."""
    async with await activation.activate([model]):
        reply = await _ask(model, settings)
    calls = reply.calls if model.native_tools else written_calls(unwrapped(reply.text))
    if fault := _fault(reply, calls):
        raise ModelError(f"it answers, but {fault}")
    usage, window = reply.usage, window_of(model, settings)
    cost = await list_price(model.name, usage, settings) if usage.cost is None else usage.cost
    return "; ".join(
        [
            "it calls tools" + ("" if model.native_tools else " through JSON"),
            f"it used {usage.total_tokens:,} tokens" if usage.total_tokens else "it gives no usage",
            "its price is unknown" if cost is None else f"that cost {wording.cost(cost)}",
            f"its window is {window:,} tokens" if window else "its window is unknown",
            f"it takes {', '.join(media_types_of(model)) or 'only text'}",
        ]
    )


def _fault(reply: Reply, calls: Sequence[ToolCall]) -> str | None:
    if reply.truncated:
        return "its reply was cut off at the output limit"
    if not calls:
        return f"did not call the tool: {reply.text[:200]!r}"
    given = [call.arguments for call in calls if call.name == _TOOL.name]
    if not given:
        return f"called {calls[0].name[:200]!r}, and not {_TOOL.name}"
    if not any(isinstance(each, dict) and isinstance(each.get("city"), str) for each in given):
        return f"called the tool with wrong arguments: {as_text(given[0])[:200]!r}"
    return None


async def _ask(model: Model, settings: ModelSettings) -> Reply:
    if model.native_tools:
        request = Request(model.name, "", [_ASKED], [_TOOL], settings=settings)
    else:
        schema = action_schema([_TOOL], None)
        request = Request(model.name, _AS_JSON, [_ASKED], output_schema=schema, settings=settings)
    try:
        async with asyncio.timeout(_SECONDS):
            return await model.respond(request, lambda text: None)
    except TimeoutError:
        raise ModelError(f"no reply within {_SECONDS} s") from None
