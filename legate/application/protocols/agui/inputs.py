"""What is taken from an AG-UI request. Its history, state, tools and context are ignored."""

from dataclasses import dataclass
from typing import Self

from ag_ui import core as ui

from legate.domain.attachments import MAX_FILES, Attachment, checked, from_base64, from_data_url
from legate.domain.errors import ConfigurationError
from legate.domain.values import as_text

_MAX_ID_CHARS = 256


@dataclass(frozen=True)
class UserInput:
    id: str
    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class ThreadRequest:
    thread_id: str
    run_id: str
    message: UserInput | None
    """The last message, if it is the user's. The thread may have it already."""
    resume: dict[str, ui.ResumeEntry]
    cancel: bool
    wait: bool
    """True to keep the stream open while the thread waits for anyone but its user."""

    @classmethod
    def of(cls, given: ui.RunAgentInput) -> Self:
        """It decodes attachments, and so blocks."""
        last = given.messages[-1] if given.messages else None
        options = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
        return cls(
            _checked("threadId", given.thread_id),
            _checked("runId", given.run_id),
            _input_of(last) if isinstance(last, ui.UserMessage) else None,
            {each.interrupt_id: each for each in given.resume or ()},
            options.get("cancel") is True,
            options.get("wait") is True,
        )


def answer_in(entry: ui.ResumeEntry) -> str:
    if entry.payload is None or not (text := as_text(entry.payload)).strip():
        raise ConfigurationError("the answer to a question goes in `payload`, which is empty")
    return text


def _checked(what: str, id: str) -> str:
    if not (0 < len(id) <= _MAX_ID_CHARS and id.isprintable()):
        raise ConfigurationError(f"{what} is text of 1 to {_MAX_ID_CHARS} printable characters")
    return id


def _input_of(message: ui.UserMessage) -> UserInput:
    id = _checked("a message's id", message.id)
    if isinstance(message.content, str):
        return UserInput(id, message.content)
    texts = [part.text for part in message.content if isinstance(part, ui.TextPart)]
    media = [part for part in message.content if not isinstance(part, ui.TextPart)]
    if len(media) > MAX_FILES:
        raise ConfigurationError(f"a message has at most {MAX_FILES} attachments")
    return UserInput(id, "\n\n".join(texts), checked([_attachment(part) for part in media]))


def _attachment(part: ui.ImagePart | ui.AudioPart | ui.VideoPart | ui.DocumentPart) -> Attachment:
    given = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    name = given if isinstance(given, str) else None
    if isinstance(part.source, ui.DataSource):
        return from_base64(part.source.value, part.source.mime_type, name)
    if isinstance(part.source, ui.UrlSource):
        return from_data_url(part.source.value, name)
    raise ConfigurationError("a provider's file cannot be read; send its bytes, as a data source")
