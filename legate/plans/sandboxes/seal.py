"""Encryption of what a sandbox keeps on disk, with a key that erasing its plan destroys."""

import os
from itertools import count
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from legate.domain.errors import IntegrityError
from legate.plans.sandboxes.disk import writing

_NONCE_SIZE = 12
_TAG_SIZE = 16
_CHUNK_SIZE = 2**20


class Seal:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def close(self, data: bytes, name: str) -> bytes:
        """Encrypt data, so that it opens only under this `name`."""
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, data, name.encode())

    def open(self, sealed: bytes, name: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], name.encode())
        except (InvalidTag, ValueError):
            raise IntegrityError(f"the sandbox's file {name} has been changed") from None

    def close_file(self, source: Path, target: Path, name: str) -> None:
        """Encrypt a file in numbered chunks. The last is short, so that a cut file is noticed."""
        with source.open("rb") as plain, writing(target) as sealed:
            for number in count():
                chunk = plain.read(_CHUNK_SIZE)
                sealed.write(self.close(chunk, f"{name}:{number}"))
                if len(chunk) < _CHUNK_SIZE:
                    return

    def open_file(self, source: Path, target: Path, name: str) -> None:
        with source.open("rb") as sealed, writing(target) as plain:
            for number in count():
                chunk = sealed.read(_NONCE_SIZE + _CHUNK_SIZE + _TAG_SIZE)
                if plain.write(self.open(chunk, f"{name}:{number}")) < _CHUNK_SIZE:
                    return
