"""What a model gets of attachments: the files that it takes, and text for all the others."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from math import inf
from operator import attrgetter

from legate.domain.attachments import (
    Attachment,
    estimated_tokens,
    fits_a_message,
    label,
    loaded,
    note,
)
from legate.domain.messages import NOT_FROM_USER, Message, ModelError, Request
from legate.domain.session.contents import Blueprint
from legate.domain.session.context import room_in
from legate.models.base import Model

_ATTACHMENTS = attrgetter("attachments")
_USUAL_WINDOW = 128_000


def media_types_of(model: Model) -> Sequence[str]:
    patterns = getattr(model, "media_types", None) or ()
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def takes(model: Model, attachment: Attachment) -> bool:
    """True if the model can be shown the attachment, as a file or as text."""
    matches = (fnmatchcase(attachment.media_type, each) for each in media_types_of(model))
    return attachment.is_text or any(matches)


def files_taken(request: Request, model: Model) -> Iterator[Attachment]:
    return (each for each in _files(request) if takes(model, each))


def sent_by_user(messages: Iterable[Message]) -> tuple[Attachment, ...]:
    """The files of the user's messages, each once, in the order in which they were last sent."""
    own = (m for m in filter(_ATTACHMENTS, messages) if m.role == "user")
    files = [each for m in own if not m.text.startswith(NOT_FROM_USER) for each in m.attachments]
    return tuple(dict.fromkeys(files[::-1]))[::-1]


def returned_by_tools(messages: Iterable[Message]) -> tuple[Attachment, ...]:
    """The files of the results among the messages, each once, oldest first."""
    return tuple(dict.fromkeys(f for m in messages if m.role == "tool" for f in m.attachments))


def fitted(
    files: Sequence[Attachment], kept: Collection[Attachment], agent: Blueprint
) -> tuple[Attachment, ...]:
    """The files that are `kept`, and the newest of the others that fit a message to the agent.

    No summary shortens that message, so they get half of the room in the agent's window.
    """
    room = inf
    if agent.definition.type != "tool":
        room = room_in(agent.window or _USUAL_WINDOW) // 2
    chosen = [each for each in files if each in kept]
    for each in reversed(files):
        more = [*chosen, each]
        if each not in chosen and fits_a_message(more) and sum(map(estimated_tokens, more)) <= room:
            chosen = more
    return tuple(each for each in files if each in chosen)


def notes_on_missing(files: Iterable[Attachment], given: Collection[Attachment]) -> list[str]:
    """A note for each of the files that did not fit."""
    return [note(each, "it does not fit") for each in files if each not in given]


def check_fallback(request: Request, model: Model, suspects: Collection[str]) -> None:
    """Raise if the model cannot take a file that the one before it has refused.

    Its reply would clear the file, which would then fail the first model in every later turn.
    """
    for each in _files(request) if suspects else ():
        if each.digest in suspects and not takes(model, each):
            raise ModelError(f"it cannot take {each.media_type}")


async def for_model(request: Request, model: Model, refused: Collection[str]) -> Request:
    """The request as the model's adapter gets it, with the bytes of its files at hand."""
    if not any(map(_ATTACHMENTS, request.messages)):
        return request

    def convert() -> list[Message]:
        return [_shown(m, model, refused) if m.attachments else m for m in request.messages]

    return replace(request, messages=await asyncio.to_thread(convert))


def _files(request: Request) -> Iterator[Attachment]:
    return (each for message in request.messages for each in message.attachments)


def _shown(message: Message, model: Model, refused: Collection[str]) -> Message:
    texts, files = [message.text], []
    for each in message.attachments:
        if each.digest in refused:
            texts.append(note(each, "the provider refused a request that had it"))
        elif each.is_text:
            content = each.data.decode("utf-8-sig", "replace")
            texts.append(f"<attachment {label(each)}>\n{content}\n</attachment>")
        elif takes(model, each):
            files.append(loaded(each))
        else:
            texts.append(note(each, f"this model cannot take {each.media_type}"))
    text = "\n\n".join(filter(None, texts))
    return message.model_copy(update={"text": text, "attachments": tuple(files)})
