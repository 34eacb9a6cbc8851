"""What a request is assembled from, and how its size is estimated."""

from collections.abc import Iterable
from typing import Literal

from legate.domain.attachments import estimated_tokens
from legate.domain.messages import Message
from legate.domain.values import Count, Frozen, as_text

Tier = Literal["always", "phase", "retrieved"]

_A_MESSAGE = 8
_DIGITS = b"0123456789"


class Fragment(Frozen):
    """`reason` says why it was offered, or else why it was left out, and then it has no text."""

    tier: Tier
    source: str
    tokens: Count
    reason: str = ""
    text: str = ""

    @classmethod
    def of(cls, tier: Tier, source: str, text: str, reason: str = "") -> "Fragment":
        return cls(tier=tier, source=source, tokens=tokens_in(text), reason=reason, text=text)

    def left_out(self, reason: str) -> "Fragment":
        return Fragment(tier=self.tier, source=self.source, tokens=self.tokens, reason=reason)


class SkillCard(Frozen):
    """All that a model knows of a skill until it activates it. Only then has it the `tools`."""

    name: str
    description: str
    tools: tuple[str, ...] = ()


def skill_key(name: str) -> str:
    """The key of the state that holds a skill's instructions while it is active."""
    return f"skill.{name}"


def tokens_in(text: str) -> int:
    """On the high side for every tokenizer: three bytes a token, and each digit one.

    A replay works it out again, so it is part of the runtime's behaviour version.
    """
    encoded = text.encode()
    others = len(encoded.translate(None, _DIGITS))
    return len(encoded) - others + (others + 2) // 3


def tokens_of(messages: Iterable[Message]) -> int:
    return sum(
        _A_MESSAGE
        + tokens_in(message.text)
        + sum(map(estimated_tokens, message.attachments))
        + sum(_A_MESSAGE + tokens_in(call.name + as_text(call.arguments)) for call in message.calls)
        for message in messages
    )


def room_in(window: int) -> int:
    """How large a request may be. The rest of the window is the reply's."""
    return window - min(window // 4, 16_000)


def cut_to(text: str, tokens: int) -> str:
    """Its start, marked as that, if the whole is too long."""
    keep = len(text)
    shown = text
    while keep and (size := tokens_in(shown)) > tokens:
        keep = max(min(keep * tokens // size, keep - 1), 0)
        shown = f"{text[:keep]}… [{len(text) - keep} more characters]"
    return shown
