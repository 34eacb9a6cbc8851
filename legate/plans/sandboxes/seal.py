"""Encryption of what a sandbox keeps on disk, with a key that erasing its plan destroys."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from legate.domain.errors import IntegrityError

_NONCE_SIZE = 12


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
