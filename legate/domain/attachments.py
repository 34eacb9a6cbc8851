"""Files that go with a message: images, PDFs, audio and text."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Protocol, runtime_checkable

from pydantic import Field, PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from legate.domain import media_types
from legate.domain.errors import ConfigurationError, NotFoundError, SerializationError
from legate.domain.values import Count, Frozen, Json, canonical, kept_whole, to_json

_MB = 1024 * 1024
MAX_FILE_BYTES = 32 * _MB
MAX_MESSAGE_BYTES = 64 * _MB
MAX_FILES = 100
DIGEST = r"^[0-9a-f]{64}$"
_MAX_NAME_CHARS = 255


@runtime_checkable
class File(Protocol):
    """A caller's file, such as a `Path`. It does the reading, once, as its attachment is made."""

    @property
    def name(self) -> str: ...
    def stat(self) -> Any: ...
    def open(self, mode: Any, /) -> Any: ...


class Attachment(Frozen):
    """A file that goes with a message or a tool's result.

    `data` is its bytes or its `Path`. Without a `media_type`, its content or its name says what it
    is. An event holds all of it but the bytes, which are read from the store when they are used.
    """

    digest: Annotated[str, Field(pattern=DIGEST)]
    """The SHA-256 of its bytes."""
    media_type: Annotated[str, Field(pattern=media_types.PATTERN)]
    size: Count
    name: Annotated[str, Field(max_length=_MAX_NAME_CHARS)] | None = None
    _read: Callable[[], bytes] | None = PrivateAttr(None)

    def __init__(
        self,
        /,
        data: bytes | File | None = None,
        media_type: str | None = None,
        name: str | None = None,
        **recorded: Any,
    ) -> None:
        if data is None and recorded:  # This is how pydantic reads one from an event.
            super().__init__(**recorded | {"media_type": media_type, "name": name})
            return
        if not isinstance(name, str | None):
            raise ConfigurationError(f"an attachment's name is text, not {type(name).__name__}")
        name = _file_name(name or (data.name if isinstance(data, File) else ""))
        content = _bytes_of(data, what := _called(name))
        fields = {
            "digest": hashlib.sha256(content).hexdigest(),
            "media_type": media_types.media_type_of(content, media_type, name, what),
            "size": len(content),
            "name": name,
        }
        super().__init__(**fields, **recorded)
        self._read = lambda: content

    def __eq__(self, other: object) -> bool:
        """Equal wherever their bytes are."""
        return isinstance(other, Attachment) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.digest)

    # A return type would take the place of the fields in its JSON Schema.
    @model_serializer(mode="wrap")
    def _dump(self, fields: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Within a tool's pydantic result it stays whole, as its fields lack its bytes."""
        return kept_whole(self) or fields(self)

    @property
    def data(self) -> bytes:
        """Its bytes."""
        if not self._read:
            raise NotFoundError(
                f"{_called(self.name)} came without its bytes; `sessions.attachment` has them"
            )
        return self._read()

    @property
    def is_text(self) -> bool:
        """True if it goes to any model as text."""
        return media_types.is_text(self.media_type)


def from_base64(text: str, media_type: str | None = None, name: str | None = None) -> Attachment:
    """An attachment as a client sends it. One that is too large is not decoded."""
    what = _called(_file_name(name or ""))
    text = text.replace("\r", "").replace("\n", "")  # The `base64` command wraps its lines.
    _check_size(len(text) * 3 // 4 - text[-2:].count("="), what)
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError as error:
        raise ConfigurationError(f"{what} is not in base64: {error}") from None
    return Attachment(data, media_type or None, name)


def from_data_url(url: str, name: str | None = None) -> Attachment:
    """An attachment from a `data:` URL. Any other is refused, as no server should fetch it."""
    head, _, text = url.partition(",")
    if not (head[:5].lower() == "data:" and head.endswith(";base64")):
        raise ConfigurationError(
            "a file's URL is never fetched; send its bytes, as in data:image/png;base64,…"
        )
    return from_base64(text, head[5:].partition(";")[0], name)


def checked(given: object) -> tuple[Attachment, ...]:
    """The attachments of one message. Raises if they are not that, or are past its limits."""
    if not isinstance(given, list | tuple):
        raise ConfigurationError(f"attachments must be a list, not {type(given).__name__}")
    if others := [type(each).__name__ for each in given if not isinstance(each, Attachment)]:
        raise ConfigurationError(
            f"each of attachments must be an Attachment, not {others[0]}; "
            "make one with Attachment(Path(...)) or Attachment(bytes)"
        )
    if len(given) > MAX_FILES:
        raise ConfigurationError(f"a message has at most {MAX_FILES} attachments")
    if sum(each.size for each in given) > MAX_MESSAGE_BYTES:
        raise ConfigurationError("the attachments of a message are larger than 64 MB together")
    return tuple(given)


def fits_a_message(files: Sequence[Attachment]) -> bool:
    return len(files) <= MAX_FILES and sum(each.size for each in files) <= MAX_MESSAGE_BYTES


def masked(attachments: Sequence[Attachment], mask: Callable[[str], str]) -> tuple[Attachment, ...]:
    """Copies for a session to keep, with no secret in a name or in a text file."""

    def copy(file: Attachment) -> Attachment:
        name = _file_name(mask(file.name or ""))
        if file.is_text and (safe := mask(text := file.data.decode(errors="replace"))) != text:
            return Attachment(safe.encode(), file.media_type, name)
        return file.model_copy(update={"name": name})

    return tuple(map(copy, attachments))


def without_files(value: object, what: str, mask: Callable[[str], str] = str) -> Json:
    """The value as JSON. Raises if it has an attachment, whose bytes would be lost."""

    def refuse(part: object) -> object:
        if isinstance(part, Attachment):
            raise SerializationError(
                f"{what} cannot hold an Attachment; only a message or a tool's result can"
            )
        return part

    return canonical(value, what, mask, refuse)


def read_from(attachment: Attachment, read: Callable[[str], bytes]) -> None:
    """Let go of an attachment's bytes: from now on `read` gives them, by their digest."""
    digest = attachment.digest
    attachment._read = lambda: read(digest)


def loaded(attachment: Attachment) -> Attachment:
    """A copy that holds its bytes."""
    copy, data = attachment.model_copy(), attachment.data
    copy._read = lambda: data
    return copy


def attachments_in(value: object) -> Iterator[Attachment]:
    """Every attachment within an event or a message."""
    if isinstance(value, Attachment):
        yield value
    elif isinstance(value, Frozen | tuple):
        for each in vars(value).values() if isinstance(value, Frozen) else value:
            yield from attachments_in(each)


def label(attachment: Attachment) -> str:
    """Its name, type and size, as models and people are told of it."""
    facts = attachment.name, attachment.media_type, f"{attachment.size:,} bytes"
    return ", ".join(filter(None, facts))


def note(attachment: Attachment, why: str = "") -> str:
    """What stands for an attachment in a text."""
    return f"[attachment: {label(attachment)}{why and f'. It is not shown: {why}'}]"


def still_named(files: Sequence[Attachment], result: Json) -> tuple[Attachment, ...]:
    """The files whose notes an edited result has kept. Those with equal notes go together."""
    text = to_json(result) if files else ""
    notes = [to_json(note(each))[1:-1] for each in files]
    pairs = zip(files, notes, strict=True)
    return tuple(file for file, named in pairs if text.count(named) >= notes.count(named))


def estimated_tokens(attachment: Attachment) -> int:
    """What a model makes of a file, by its type and size. A replay works it out again."""
    if attachment.is_text:
        return 30 + attachment.size // 3
    if attachment.media_type.startswith("image/"):
        return 1600  # Providers scale a picture down to about this.
    if attachment.media_type == "application/pdf":
        return min(2000 + attachment.size // 50, 60_000)  # A large one is mostly pictures.
    return 100 + attachment.size // 500  # 32 tokens a second, at 128 kbit/s.


def _bytes_of(data: object, what: str) -> bytes:
    if isinstance(data, str):
        raise ConfigurationError(
            "an attachment's data is bytes or a Path, not str; "
            "give Path(...) for a file, or encode the text"
        )
    if isinstance(data, File):
        try:
            _check_size(data.stat().st_size, what)
            with data.open("rb") as opened:
                data = opened.read(MAX_FILE_BYTES + 1)  # A pipe has no size.
        except OSError as error:
            raise ConfigurationError(
                f"{data!s:.300} cannot be attached: {error.strerror}"
            ) from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ConfigurationError(
            f"an attachment's data is bytes or a Path, not {type(data).__name__}"
        )
    _check_size(memoryview(data).nbytes, what)
    if not (content := bytes(data)):
        raise ConfigurationError(f"{what} is empty")
    return content


def _check_size(size: int, what: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ConfigurationError(f"{what} is larger than 32 MB")


def _file_name(given: str) -> str | None:
    """A name on one line, without folders. A long one keeps its end, which has its suffix."""
    last = given.replace("\\", "/").rpartition("/")[2][-_MAX_NAME_CHARS:]
    return "".join(c if c.isprintable() else " " for c in last).strip() or None


def _called(name: str | None) -> str:
    return f"the attachment {name!r}" if name else "an attachment"
