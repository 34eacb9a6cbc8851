"""Calls and results as ordinary text, for models whose chat format has no place for them."""

from collections.abc import Sequence

from legate.domain.messages import Message
from legate.domain.values import as_text


def plain_messages(messages: Sequence[Message]) -> list[dict[str, str]]:
    """Convert messages to alternating user and assistant turns, each a `role` and a `content`."""
    turns: list[dict[str, str]] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{_content(message)}"
        else:
            turns.append({"role": role, "content": _content(message)})
    return turns


def _content(message: Message) -> str:
    if message.role == "tool":
        return f"Result of {message.tool}: {message.text}"
    calls = [as_text({"tool": call.name, "arguments": call.arguments}) for call in message.calls]
    return "\n".join(filter(None, [message.text, *calls]))
