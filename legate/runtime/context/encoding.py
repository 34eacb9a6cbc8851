"""How a request is recorded in a size, and a time, that do not grow with the conversation."""

import hashlib
from itertools import compress, count, islice
from operator import indexOf, is_not
from typing import NamedTuple

from legate.domain.messages import Message
from legate.domain.session.contents import Frame
from legate.domain.session.events import Parts
from legate.domain.session.run import Run
from legate.domain.values import to_json


class Shown(NamedTuple):
    """A request's messages: a range of the session's history, followed by other messages."""

    past: range
    others: list[Message]

    def whole(self, run: Run) -> list[Message]:
        return run.expand([(self.past.start, self.past.stop), *self.others])

    def parts(self, run: Run) -> Parts:
        if not self.past:  # After a callback, the others may hold any of the history.
            return as_parts(self.others, run.messages)
        match as_parts(self.others, run.own, run.history):
            case ((start, stop), *rest) if start == self.past.stop:
                return (self.past.start, stop), *rest
            case parts:
                return (self.past.start, self.past.stop), *parts


def as_parts(messages: list[Message], known: list[Message], offset: int = 0) -> Parts:
    """Encode `messages` as ranges of `known`, counted from `offset`. Others are kept whole."""
    parts: list[tuple[int, int] | Message] = []
    done = 0
    while done < len(messages):
        start = _position(messages[done], known)
        if start is None:
            parts.append(messages[done])
            done += 1
        else:
            length = _shared_length(messages[done:], known[start:])
            parts.append((offset + start, offset + start + length))
            done += length
    return tuple(parts)


class RollingDigest:
    """Digests of a session's requests, each hashing only what differs from the one before."""

    def __init__(self) -> None:
        self._last = Shown(range(0), [])
        self._digests = [b""]  # Of the last one's past, and then with each of its others.

    def of(self, frame: Frame, shown: Shown, run: Run) -> str:
        if shown.past.start != self._last.past.start or shown.past.stop < self._last.past.stop:
            self._last, self._digests = Shown(shown.past[:0], []), [b""]
        settled = run.earlier[self._last.past.stop : shown.past.stop]
        messages = settled + shown.others
        shared = _shared_length(messages, self._last.others)
        del self._digests[shared + 1 :]
        for message in islice(messages, shared, None):
            self._digests.append(hashlib.sha256(self._digests[-1] + _encoded(message)).digest())
        del self._digests[: len(settled)]
        self._last = shown
        return hashlib.sha256(self._digests[-1] + frame.digest.encode()).hexdigest()[:16]


def _encoded(message: Message) -> bytes:
    """The bytes that a digest covers. pydantic's JSON is quicker, but spells floats differently."""
    serializer = message.__pydantic_serializer__
    if message.calls or message.opaque:
        return to_json(serializer.to_python(message, exclude_defaults=True)).encode()
    return serializer.to_json(message, exclude_defaults=True)


def _position(message: Message, known: list[Message]) -> int | None:
    """A message's index in `known`, by identity. It is usually first or near the end."""
    if known[0] is message:
        return 0
    try:
        return len(known) - 1 - indexOf(map(id, reversed(known)), id(message))
    except ValueError:
        return None


def _shared_length(one: list[Message], other: list[Message]) -> int:
    """How many messages at the start of both lists are the same objects."""
    return next(compress(count(), map(is_not, one, other)), min(len(one), len(other)))
