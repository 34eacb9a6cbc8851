"""An event as a stored row, and back. `docs/format.md` specifies the bytes."""

import json
import os
import struct
import zlib
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from eventsourcing.persistence import StoredEvent
from pydantic import ValidationError

from legate.domain import topics  # noqa: F401  Registers every event class.
from legate.domain.errors import IntegrityError, StoreError
from legate.domain.events import TOMBSTONES, TOPICS, UPCASTERS, DomainEvent
from legate.domain.session.events import ContentStored
from legate.store.keys import NONCE_SIZE

FORMAT = 1
GENESIS = bytes(32)
_UNSEALED, _SEALED, _SEALED_ZLIB = 0, 1, 2
_COMPRESS_FROM = 256
_HEADER = struct.Struct(">BB?Hq16s")
_FIXED = struct.Struct(f">{_HEADER.size}s32s32s{NONCE_SIZE}s")  # header, hash, commitment, nonce
_PLACE = struct.Struct(">16sQB")  # stream, version, length of the topic


class Recorded(NamedTuple):
    """A stored event, with its stream and `seq`. An `inherited` one is a copy of another's."""

    stream_id: str
    seq: int
    event: DomainEvent
    time: int
    actor_id: str
    inherited: bool = False


class Header(NamedTuple):
    """A row's unencrypted header. `time` is in microseconds since 1970, UTC."""

    format: int
    codec: int
    inherited: bool
    schema_version: int
    time: int
    actor: bytes

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*_HEADER.unpack(packed))

    def pack(self) -> bytes:
        return _HEADER.pack(*self)


class Row(NamedTuple):
    """A row's parts, all but `body` readable without a key."""

    stream_id: str
    seq: int
    topic: str
    header: bytes
    hash: bytes
    commitment: bytes
    nonce: bytes = b""
    body: bytes = b""
    known_place: bytes = b""

    @classmethod
    def split(cls, stored: StoredEvent) -> Self:
        try:
            header, link, commitment, nonce = _FIXED.unpack_from(stored.state)
            place = str(stored.originator_id), stored.originator_version, stored.topic
            body = stored.state[_FIXED.size :]
            return cls(*place, header, link, commitment, nonce, body, _place(*place, header))
        except (struct.error, TypeError, ValueError, AttributeError):
            raise IntegrityError("the row is malformed") from None

    @property
    def is_tombstone(self) -> bool:
        return self.topic in TOMBSTONES

    def place(self) -> bytes:
        return self.known_place or _place(self.stream_id, self.seq, self.topic, self.header)

    def follows(self, previous: bytes) -> bool:
        return self.hash == _link(previous, self.place(), self.commitment)


class StreamKey:
    """Seals and opens the events of one stream."""

    def __init__(self, key: bytes) -> None:
        self._salting = HMAC(key, SHA256())
        self._cipher = AESGCM(key)

    def seal(
        self, recorded: Recorded, plaintext: bytes, previous: bytes
    ) -> tuple[StoredEvent, bytes]:
        """The row for an event that follows the hash `previous`, and the row's own hash.

        `_place`, `commit` and `_link` are written out here, as this is a turn's hottest code.
        Verifying recomputes each row with them.
        """
        stream_id, seq, event, time, actor_id, inherited = recorded
        kind, codec, body = type(event), _SEALED, plaintext
        if len(body) >= _COMPRESS_FROM:
            packed = _compress_content(body) if kind is ContentStored else _compress(body)
            if len(packed) < len(body):
                codec, body = _SEALED_ZLIB, packed
        actor, topic, nonce = bytes.fromhex(actor_id), kind.topic.encode(), os.urandom(NONCE_SIZE)
        header = _HEADER.pack(FORMAT, codec, inherited, kind.schema_version, time, actor)
        place = _PLACE.pack(bytes.fromhex(stream_id), seq, len(topic)) + topic + header
        commitment = sha256(self.salt(nonce) + plaintext).digest()
        link = sha256(previous + place + commitment).digest()
        state = header + link + commitment + nonce + self._cipher.encrypt(nonce, body, place)
        return StoredEvent(stream_id, seq, kind.topic, state), link

    def open(self, row: Row) -> bytes:
        """The row's plaintext. The seal covers the row's place, so a moved row stays shut."""
        try:
            body = self._cipher.decrypt(row.nonce, row.body, row.place())
        except InvalidTag:
            raise IntegrityError("its seal does not open: the row was changed or moved") from None
        return zlib.decompress(body) if row.header[1] == _SEALED_ZLIB else body

    def salt(self, nonce: bytes) -> bytes:
        salting = self._salting.copy()
        salting.update(nonce)
        return salting.finalize()

    def file_name(self, digest: str) -> str:
        """What an attachment's row is found by. The digest itself would confirm a guess."""
        return self.salt(bytes.fromhex(digest)).hex()

    def seal_file(self, data: bytes, place: bytes) -> bytes:
        return (nonce := os.urandom(NONCE_SIZE)) + self._cipher.encrypt(nonce, data, place)

    def open_file(self, sealed: bytes, place: bytes) -> bytes | None:
        """An attachment's bytes, or None if its seal does not open."""
        try:
            return self._cipher.decrypt(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], place)
        except (InvalidTag, TypeError, ValueError):
            return None

    def for_files(self) -> bytes:
        """A key for what is kept of this stream outside the store."""
        return self.salt(b"a key for the stream's files")  # No nonce is this long.


def tombstone(kind: str, last: Row, time: int, actor_id: str) -> StoredEvent:
    """The row that ends an erased stream. It has no seal, salt or nonce."""
    event, seq = TOMBSTONES[f"{kind}.erased"](), last.seq + 1
    header = Header(FORMAT, _UNSEALED, False, event.schema_version, time, bytes.fromhex(actor_id))
    commitment = commit(b"", body := encode(event))
    link = _link(last.hash, _place(last.stream_id, seq, event.topic, header.pack()), commitment)
    state = _FIXED.pack(header.pack(), link, commitment, bytes(NONCE_SIZE)) + body
    return StoredEvent(last.stream_id, seq, event.topic, state)


def hash_of(stored: StoredEvent) -> bytes:
    return stored.state[_HEADER.size : _HEADER.size + len(GENESIS)]


def to_datetime(time: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)


def commit(salt: bytes, plaintext: bytes) -> bytes:
    return sha256(salt + plaintext).digest()


def encode(event: DomainEvent) -> bytes:
    return event.__pydantic_serializer__.to_json(event, exclude_defaults=True)


def decode(row: Row, plaintext: bytes) -> Recorded:
    header = Header.unpack(row.header)
    kind = TOPICS.get(row.topic)
    if header.format != FORMAT or kind is None or header.schema_version > kind.schema_version:
        raise _too_new(row)
    try:
        if header.schema_version == kind.schema_version:
            event = kind.model_validate_json(plaintext)
        else:
            fields = json.loads(plaintext)
            for older in range(header.schema_version, kind.schema_version):
                fields = UPCASTERS[row.topic, older](fields)
            event = kind.model_validate(fields)
    except ValidationError:
        raise _too_new(row) from None
    return Recorded(
        row.stream_id, row.seq, event, header.time, header.actor.hex(), header.inherited
    )


def _compress(body: bytes) -> bytes:
    """Compress with zlib. Its tables are sized to the body, as clearing large ones is slow."""
    bits = min(len(body).bit_length() + 1, zlib.MAX_WBITS)
    compressor = zlib.compressobj(1, zlib.DEFLATED, bits, bits - 7)
    return compressor.compress(body) + compressor.flush()


# Every new session of an agent stores the same definition and system prompt.
_compress_content = lru_cache(8)(_compress)


def _too_new(row: Row) -> StoreError:
    return StoreError(f"a {row.topic!r} event was written by a newer release; upgrade Legate")


def _place(stream_id: str, seq: int, topic: str, header: bytes) -> bytes:
    name = topic.encode()
    return _PLACE.pack(bytes.fromhex(stream_id), seq, len(name)) + name + header


def _link(previous: bytes, place: bytes, commitment: bytes) -> bytes:
    return sha256(previous + place + commitment).digest()
