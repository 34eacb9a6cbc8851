"""The master key, which wraps each stream's own key."""

import hmac
import os
import secrets
from datetime import UTC, datetime
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from legate.domain.errors import IntegrityError

NONCE_SIZE = 12


class MasterKey:
    """The key that a secret gives under a store's salt. `check` tells whether it is the store's."""

    def __init__(self, secret: str, salt: bytes) -> None:
        root = hmac.digest(salt, secret.encode(errors="surrogateescape"), "sha256")
        self._cipher = AESGCM(hmac.digest(root, b"legate wrap", "sha256"))
        self.check = hmac.digest(root, b"legate check", "sha256")

    def wrap(self, stream_id: str, key: bytes) -> bytes:
        nonce = os.urandom(NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, key, stream_id.encode())

    def unwrap(self, stream_id: str, wrapped: bytes) -> bytes:
        try:
            nonce, sealed = wrapped[:NONCE_SIZE], wrapped[NONCE_SIZE:]
            return self._cipher.decrypt(nonce, sealed, stream_id.encode())
        except (InvalidTag, TypeError, ValueError):
            raise IntegrityError("its key was altered") from None


def make_key_file(path: Path, secret: str | None = None) -> None:
    """Write a secret, by default a new one, on disk before any event depends on it."""
    draft = path.with_suffix(".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(secret or secrets.token_urlsafe(32), file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Sync a folder, so that its entries survive a power cut."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def next_key_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.next")


def keep_old_key(path: Path, secret: str) -> None:
    """Write a replaced secret beside the key file, since earlier backups open with no other."""
    make_key_file(path.with_name(f"{path.name}.old-{datetime.now(UTC):%Y%m%dT%H%M%S%f}"), secret)


def old_key_files(path: Path) -> list[Path]:
    """The files that `keep_old_key` wrote, the oldest first."""
    return sorted(path.parent.glob(f"{path.name}.old-*"))
