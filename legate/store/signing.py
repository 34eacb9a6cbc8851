"""Ed25519 signatures over the documents that leave a store: exports and checkpoints."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import ValidationError

from legate.domain.errors import ConfigurationError, IntegrityError, StoreError
from legate.domain.system_events import KeyCreated
from legate.domain.values import Frozen, explain
from legate.formatting.text import unreadable
from legate.store.commands import ensure
from legate.store.log import Log

MAX_DOCUMENT_BYTES = 1024**3
# Files of Legate's own that are easily given in place of another, by their start or format.
_OTHER_FILES = {
    b"sqlite format 3": "a database; to verify it, set LEGATE_DATABASE_URL=sqlite:///PATH",
    b"<!doctype html>": "an HTML page, which is only to read; the proof is the JSON export",
    "legate-checkpoint": "a checkpoint, for `legate audit verify --checkpoint FILE`",
    "legate-session": "a session's export, for `legate audit verify FILE`",
}


async def signing_key(log: Log, actor_id: str) -> Ed25519PrivateKey:
    """The store's key, made on first use."""

    def create() -> KeyCreated:
        secret = Ed25519PrivateKey.generate().private_bytes_raw()
        return KeyCreated(name="signing", private_key=secret.hex())

    created = (await ensure(log, "key", "signing", create, actor_id)).aggregate[-1]
    assert isinstance(created, KeyCreated)
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(created.private_key))


def public_key_of(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


class Signed(Frozen):
    """A JSON document whose signature covers all its other fields, however they are laid out."""

    kind: ClassVar[str]

    format: str
    version: int
    public_key: str
    signature: str

    @classmethod
    def sign(cls, key: Ed25519PrivateKey, **fields: Any) -> Self:
        given = {"format": cls.kind, "version": 1, "public_key": public_key_of(key)}
        unsigned = cls.model_validate(given | fields | {"signature": ""})
        return unsigned.model_copy(update={"signature": key.sign(unsigned._message()).hex()})

    @classmethod
    def parse(cls, content: bytes, where: str) -> Self:
        if len(content) > MAX_DOCUMENT_BYTES:
            raise ConfigurationError(f"{where} is larger than 1 GB")
        wrong_kind = f"{where} is not a {cls.kind} file"
        if other := _OTHER_FILES.get(content[:15].lower()):
            raise ConfigurationError(f"{wrong_kind}: it is {other}")
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise IntegrityError(f"{where} is cut off, or is not JSON: {error}") from None
        if (kind := str(fields.get("format")) if isinstance(fields, dict) else "") != cls.kind:
            other = _OTHER_FILES.get(kind)
            raise ConfigurationError(f"{wrong_kind}: it is {other}" if other else wrong_kind)
        if fields.get("version") != 1:
            raise StoreError(f"{where} was written by a newer release; upgrade Legate")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise IntegrityError(f"{where} was altered: {explain(error)}") from None

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            with file.open("rb") as stream:
                too_large = file.stat().st_size > MAX_DOCUMENT_BYTES
                content = b"" if too_large else stream.read()
        except OSError as error:
            raise ConfigurationError(unreadable(file, error)) from None
        if too_large:
            raise ConfigurationError(f"{file} is larger than 1 GB")
        return cls.parse(content, str(file))

    def to_text(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=1, ensure_ascii=False) + "\n"

    def signature_fault(self, public_key: str | None) -> str | None:
        """Say what is wrong with the signature, if anything.

        Without a `public_key` to expect, this shows only that the document fits the key it names.
        """
        if public_key and public_key != self.public_key:
            return f"it is signed by another key ({self.public_key[:16]}...)"
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.public_key))
            key.verify(bytes.fromhex(self.signature), self._message())
        except (InvalidSignature, ValueError):
            return "its signature does not fit its content"
        return None

    def _message(self) -> bytes:
        fields = self.model_dump(mode="json", exclude={"signature"})
        return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
