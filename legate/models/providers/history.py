"""Put a conversation into the shape that the strictest provider accepts.

It begins with the user and does not end with the model. No message is blank, no two user or
assistant messages are neighbours, and each call has one result, under an id that is its own.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from legate.domain.messages import Message, Request
from legate.models import history
from legate.models.providers import reasoning
from legate.models.providers.target import Target

_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_BLANK = "(empty)"


def well_formed(request: Request, target: Target) -> list[Message]:
    """Return the request's messages, mended for the target."""
    # Shown calls but no tools, a model calls all the same, and Bedrock refuses the request.
    messages = (history.paired if request.tools else history.without_calls)(request.messages)
    if not (target.has_blocks and target.is_claude):
        messages = history.files_after_results(messages)
    messages = history.taking_turns(messages, reply_to_results=target.is_mistral)
    return list(_with_ids([*map(_without_blanks, messages)], target))


def open_turn(messages: Sequence[Message]) -> list[Message]:
    """Return the model's messages since it last answered. All of them have calls."""
    turn: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            turn = [*turn, message] if message.calls else []
    return turn


def _without_blanks(message: Message) -> Message:
    """Claude refuses a block of text that has only white space."""
    if message.text.strip():
        return message
    text = "" if message.calls or message.attachments else _BLANK
    return message.model_copy(update={"text": text})


def _with_ids(messages: Sequence[Message], target: Target) -> Iterator[Message]:
    accepted = _MISTRAL_ID if target.is_mistral else _ID
    fresh = (f"call{number:05}" for number in count())
    used = {""}
    unanswered: list[str] = []
    for message in messages:
        if message.role == "tool":
            yield message.model_copy(update={"call_id": unanswered.pop(0)})
            continue
        # Reasoning may refer to calls by id, so a model's own ids stay whatever their form.
        own = reasoning.kept(message, target)
        calls = []
        for call in message.calls:
            call_id = call.id if own or accepted.fullmatch(call.id) else ""
            while call_id in used:
                call_id = next(fresh)
            used.add(call_id)
            calls.append(call.model_copy(update={"id": call_id}))
        unanswered = [call.id for call in calls]
        yield message.model_copy(update={"calls": tuple(calls)})
