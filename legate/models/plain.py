"""Calls and results as ordinary text, for models whose chat format has no place for them."""

from collections.abc import Sequence

from legate.domain.messages import Message
from legate.domain.values import as_text
from legate.models.history import alternating


def as_plain(messages: Sequence[Message]) -> list[Message]:
    """Convert calls to the assistant's text, and results to the user's."""
    return [
        Message(
            role="assistant" if message.role == "assistant" else "user",
            text=_content(message),
            attachments=message.attachments,
        )
        for message in messages
    ]


def plain_messages(messages: Sequence[Message]) -> list[dict[str, str]]:
    """Convert messages to alternating user and assistant turns, each a `role` and a `content`."""
    return [{"role": turn.role, "content": turn.text} for turn in alternating(as_plain(messages))]


def _content(message: Message) -> str:
    if message.role == "tool":
        return f"Result of {message.tool}: {message.text}"
    calls = [as_text({"tool": call.name, "arguments": call.arguments}) for call in message.calls]
    return "\n".join(filter(None, [message.text, *calls]))
