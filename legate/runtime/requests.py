"""How a request is recorded in a size, and a time, that do not grow with the conversation."""

import hashlib
from itertools import compress, count, islice
from operator import indexOf, is_not

from legate.domain.contents import Frame
from legate.domain.events import Parts
from legate.domain.messages import Message
from legate.domain.values import to_json


def as_parts(messages: list[Message], known: list[Message]) -> Parts:
    """`messages` as ranges of `known`, and those that are not in it."""
    parts: list[tuple[int, int] | Message] = []
    done = 0
    while done < len(messages):
        start = _position(messages[done], known)
        if start is None:
            parts.append(messages[done])
            done += 1
        else:
            length = _shared_length(messages[done:], known[start:])
            parts.append((start, start + length))
            done += length
    return tuple(parts)


class RollingDigest:
    """Digests of a session's requests, each hashing only what differs from the one before."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._digests = [b""]

    def of(self, frame: Frame, messages: list[Message]) -> str:
        shared = _shared_length(messages, self._messages)
        del self._digests[shared + 1 :]
        for message in islice(messages, shared, None):
            encoded = to_json(message.model_dump(exclude_defaults=True)).encode()
            self._digests.append(hashlib.sha256(self._digests[-1] + encoded).digest())
        self._messages = messages
        return hashlib.sha256(self._digests[-1] + frame.digest.encode()).hexdigest()[:16]


def _position(message: Message, known: list[Message]) -> int | None:
    """Found by identity. Most ranges start at the very beginning or near the end."""
    if known[0] is message:
        return 0
    try:
        return len(known) - 1 - indexOf(map(id, reversed(known)), id(message))
    except ValueError:
        return None


def _shared_length(one: list[Message], other: list[Message]) -> int:
    """How many messages at the start of both lists are the same objects."""
    return next(compress(count(), map(is_not, one, other)), min(len(one), len(other)))
