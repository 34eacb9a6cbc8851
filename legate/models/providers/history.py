"""Put a conversation into the shape that the strictest provider accepts.

It begins with the user and does not end with the model. No message is blank, no two user or
assistant messages are neighbours, and each call has one result, under an id that is its own.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from legate.domain.messages import Message, Request
from legate.models.plain import as_plain
from legate.models.providers import reasoning
from legate.models.providers.target import Target

_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_BLANK = "(empty)"


def well_formed(request: Request, target: Target) -> list[Message]:
    """Return the request's messages, mended for the target."""
    # Shown calls but no tools, a model calls all the same, and Bedrock refuses the request.
    messages = list(_paired(request.messages) if request.tools else map(_plain, request.messages))
    if not (target.has_blocks and target.is_claude):
        messages = list(_files_after_results(messages))
    messages = _merged(messages)
    if not messages or messages[0].role != "user":
        messages.insert(0, Message(role="user", text="(The conversation continues.)"))
    if messages[-1].role == "assistant":
        messages.append(Message(role="user", text="Continue."))
    if target.is_mistral:
        messages = list(_no_user_after_results(messages))
    return list(_with_ids(messages, target))


def open_turn(messages: Sequence[Message]) -> list[Message]:
    """Return the model's messages since it last answered. All of them have calls."""
    turn: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            turn = [*turn, message] if message.calls else []
    return turn


def _plain(message: Message) -> Message:
    return as_plain([message])[0] if message.role == "tool" or message.calls else message


def _paired(messages: Sequence[Message]) -> Iterator[Message]:
    """Give each call a result. A result whose call is gone becomes text."""
    missing: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from missing
            yield message
            missing = [
                Message(role="tool", tool=call.name, text="No result was recorded.")
                for call in message.calls
            ]
        elif missing:
            del missing[0]
            yield message
        else:
            yield _plain(message)
    yield from missing


def _files_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Move results' files to user messages, the only place where every model takes them."""
    moved: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from moved
            moved = []
        elif message.attachments:
            text = f"(Attached: the files that the tool {message.tool} returned.)"
            moved.append(Message(role="user", text=text, attachments=message.attachments))
            message = message.model_copy(update={"attachments": ()})
        yield message
    yield from moved


def _merged(messages: Sequence[Message]) -> list[Message]:
    merged: list[Message] = []
    for message in messages:
        if not message.text.strip():
            if message.role == "assistant" and not message.calls:
                continue
            text = "" if message.calls or message.attachments else _BLANK
            message = message.model_copy(update={"text": text})
        if merged and merged[-1].role == message.role != "tool":
            before = merged.pop()
            text = "\n\n".join(filter(None, [before.text, message.text]))
            files = before.attachments + message.attachments
            message = message.model_copy(update={"text": text, "attachments": files})
        merged.append(message)
    return merged


def _no_user_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    for position, message in enumerate(messages):
        if position and message.role == "user" and messages[position - 1].role == "tool":
            yield Message(role="assistant", text="OK.")
        yield message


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
