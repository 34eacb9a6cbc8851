"""Keep a model's reasoning in a reply's `opaque`, and put it back into its message.

What is kept is the order of the reply's parts: each thought whole, and only the place of each
text and call, whose words and arguments stay in the message.
"""

from collections.abc import Iterator, Sequence

from pydantic_ai.messages import ModelResponsePart, TextPart, ThinkingPart, ToolCallPart
from pydantic_core import to_jsonable_python

from legate.domain.messages import Message
from legate.domain.values import Json
from legate.models.draft import sent_arguments
from legate.models.names import wire_name
from legate.models.providers.target import Target

Kept = list[dict[str, Json]]

_MASK = "[secret]"


def opaque(parts: Sequence[ModelResponsePart], target: Target) -> dict[str, Json] | None:
    """Return what the model wants back of a reply, or None if it has no reasoning."""
    layout = [described for part in parts if (described := _described(part, target))]
    if not any(part["kind"] == "thinking" for part in layout):
        return None
    return {target.provider: {"model": target.name, "parts": layout}}


def kept(message: Message, target: Target) -> Kept:
    """Return the parts that were kept of a message, if they can go back to this model."""
    stored = (message.opaque or {}).get(target.provider)
    if not isinstance(stored, dict) or stored.get("model") != target.name:
        return []
    parts: Kept = stored.get("parts", [])
    # Once a secret in a thought is masked, its signature no longer fits.
    signed = [part for part in parts if "signature" in part]
    return [] if any(_MASK in part["text"] + part["signature"] for part in signed) else parts


def restored(message: Message, target: Target) -> list[ModelResponsePart]:
    """Rebuild an assistant message's parts. Its text and calls may have been edited since."""
    return [
        part
        for part in _parts(message, kept(message, target), target.model.system)
        if not isinstance(part, TextPart) or part.content.strip()
    ]


def _described(part: ModelResponsePart, target: Target) -> dict[str, Json] | None:
    if isinstance(part, TextPart):
        fields: dict[str, Json] = {"kind": "text", "length": len(part.content)}
    elif isinstance(part, ToolCallPart):
        fields = {"kind": "call"}
    elif isinstance(part, ThinkingPart) and _is_wanted_back(part, target):
        fields = {"kind": "thinking", "text": part.content, "signature": part.signature or None}
    else:
        return None
    fields |= {"id": part.id, "details": to_jsonable_python(part.provider_details)}
    return {key: value for key, value in fields.items() if value is not None}


def _is_wanted_back(thought: ThinkingPart, target: Target) -> bool:
    # The others could go back only as words in the message, which a model would then imitate.
    return bool(thought.signature) if target.has_blocks else target.provider != "groq"


def _parts(message: Message, layout: Kept, system: str) -> Iterator[ModelResponsePart]:
    text, calls = message.text, list(message.calls)
    edited = sum(part.get("length", 0) for part in layout) != len(text)
    if not any(part["kind"] == "text" for part in layout):
        first_call = next((i for i, p in enumerate(layout) if p["kind"] == "call"), len(layout))
        layout = [*layout[:first_call], {"kind": "text"}, *layout[first_call:]]
    for part in [*layout, *[{"kind": "call"}] * len(calls)]:
        origin: dict[str, Json] = {"id": part.get("id"), "provider_details": part.get("details")}
        if part["kind"] == "thinking":
            signature = part.get("signature")
            yield ThinkingPart(part["text"], signature=signature, provider_name=system, **origin)
        elif part["kind"] == "text":
            length = len(text) if edited else part.get("length", 0)
            yield TextPart(text[:length], provider_name=system, **origin)
            text = text[length:]
        elif calls:
            call = calls.pop(0)
            name, arguments = wire_name(call.name), sent_arguments(call)
            yield ToolCallPart(name, arguments, call.id, provider_name=system, **origin)
