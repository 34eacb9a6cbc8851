"""The bytes of attachments: once a stream, sealed with its key, and apart from its events."""

from collections.abc import Callable, Iterable
from hashlib import sha256

from legate.domain.attachments import Attachment, attachments_in, label
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.events import DomainEvent
from legate.store.recorder import Recorder, SealedFile
from legate.store.rows import StreamKey

_READ = "SELECT sealed FROM attachments WHERE stream_id = ? AND name = ?"


class StreamFiles:
    """One stream's attachments."""

    def __init__(self, recorder: Recorder, stream_id: str, key: StreamKey) -> None:
        self._recorder = recorder
        self._stream_id = stream_id
        self._key = key

    def seal(self, attachment: Attachment) -> SealedFile:
        digest = attachment.digest
        sealed = self._key.seal_file(attachment.data, self._place(digest))
        return SealedFile(self._stream_id, self._key.file_name(digest), sealed)

    def read(self, digest: str) -> bytes:
        """Raises IntegrityError if the bytes are missing or changed."""
        found = self._recorder.query(_READ, self._stream_id, self._key.file_name(digest))
        if not (found or self._recorder.name_of(self._stream_id)):
            raise NotFoundError("the attachment's session has been erased")
        data = self._key.open_file(found[0][0], self._place(digest)) if found else None
        if data is None or sha256(data).hexdigest() != digest:
            fault = "were changed" if found else "are missing"
            raise IntegrityError(f"the bytes of the attachment {digest[:16]} {fault}")
        return data

    def _place(self, digest: str) -> bytes:
        return bytes.fromhex(self._stream_id + digest)


def may_cite(plaintext: bytes) -> bool:
    """False for most payloads, and quicker than a look at the event. JSON may escape a key."""
    return b'attachments"' in plaintext or b"\\u00" in plaintext


def cited(event: DomainEvent, plaintext: bytes) -> Iterable[Attachment]:
    """The attachments of an event that has this payload."""
    return attachments_in(event) if may_cite(plaintext) else ()


def prove(attachment: Attachment, read: Callable[[str], bytes]) -> None:
    """Raise IntegrityError unless `read` gives the bytes that an event cites."""
    data = read(attachment.digest)
    if (sha256(data).hexdigest(), len(data)) != (attachment.digest, attachment.size):
        raise IntegrityError(f"the bytes of its attachment ({label(attachment)}) were changed")
