"""Tool names and call ids in the forms that every provider accepts."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from legate.domain.messages import Message, Request

_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAPPED = re.compile(r".*_x[0-9a-f]{12}")


def wire_name(name: str) -> str:
    """Return a tool's name if providers accept it, or else a readable stem and a hash."""
    # A name that looks mapped is mapped again, or it could collide with one that was.
    if _ACCEPTED.fullmatch(name) and not _MAPPED.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", name)[:50]
    return f"{stem}_x{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:12]}"


def own_name(name: str, request: Request) -> str:
    """Map a name that a model called back to the tool's own. An unknown name stays as it is."""
    if not _MAPPED.fullmatch(name):
        return name
    known = {tool.name for tool in request.tools}
    known.update(call.name for message in request.messages for call in message.calls)
    return next((own for own in known if wire_name(own) == name), name)


def with_call_ids(
    messages: Sequence[Message],
    is_own: Callable[[Message], bool] = lambda _: True,
    *,
    unique: bool = False,
) -> Iterator[tuple[Message, list[str]]]:
    """Yield each message with its calls' ids. A result gets the id of the call in its position.

    An id is kept if the message `is_own` to the model, and no earlier call of that message has it,
    or with `unique`, of any message. The others get ids of nine letters and digits, the only form
    that Mistral's servers take.
    """
    unanswered: Iterator[str] = iter(())
    used: set[str] = set()
    unused = (made for number in count() if (made := f"call{number:05}") not in used)
    for message in messages:
        if message.role == "tool":
            yield message, [next(unanswered, message.call_id)]
            continue
        ids: list[str] = []
        for call in message.calls:
            keep = call.id and call.id not in (used if unique else ids) and is_own(message)
            ids.append(call.id if keep else next(unused))
            used.add(ids[-1])
        unanswered = iter(ids)
        yield message, ids
