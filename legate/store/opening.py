"""Bringing a store to this release's schema, and checking its master key."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from legate.domain.errors import ConfigurationError, StoreError
from legate.migrations import REVISIONS, upgrade
from legate.store.keys import MasterKey, make_key_file, next_key_file
from legate.store.recorder import connect, store_errors


def revision(path: Path) -> str | None:
    """The store's schema revision, or None if there is no store yet. Nothing is written."""
    with store_errors(path):
        if not path.exists():
            return None
        with closing(connect(path)) as connection:
            if not connection.execute("PRAGMA table_info(legate_version)").fetchone():
                return None
            row = connection.execute("SELECT version_num FROM legate_version").fetchone()
    if row and row[0] not in REVISIONS:
        raise StoreError(
            f"the store {path} was written by a newer release (schema {row[0]}; this one knows "
            f"up to {REVISIONS[-1]}); upgrade Legate"
        )
    return str(row[0]) if row else None


def require_store(path: Path) -> None:
    """For what must not create a store, as an empty one would pass for the real one."""
    if not revision(path):
        raise StoreError(f"there is no store at {path}")


def prepare(path: Path, secret: str | None, key_file: Path) -> tuple[MasterKey, str]:
    """Create or upgrade the store as needed. Gives its master key and the secret behind it."""
    with store_errors(path):
        if revision(path) != REVISIONS[-1]:
            with exclusively(path):
                if revision(path) != REVISIONS[-1]:
                    upgrade(lambda: connect(path))
        with closing(connect(path)) as connection:
            # A backup is a file in another mode.
            if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                with exclusively(path):
                    connection.execute("PRAGMA journal_mode = WAL")
            if not _key_check(connection):
                with exclusively(path):
                    _set_first_key(connection, secret, key_file)
            if not secret and next_key_file(key_file).exists():
                with exclusively(path):
                    _finish_rotation(connection, key_file)
            salt, check = _key_check(connection)
        source = "LEGATE_MASTER_KEY" if secret else str(key_file)
        secret = secret or read_secret(key_file)
    key = MasterKey(secret, salt)
    if key.check != check:
        raise ConfigurationError(f"the master key in {source} is not the key of the store {path}")
    return key, secret


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Lock the store's folder, as processes that create one store together would collide."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if not path.exists():
            path.touch(0o600)
        yield
    finally:
        os.close(folder)


def _key_check(connection: sqlite3.Connection) -> tuple[bytes, ...]:
    return connection.execute("SELECT salt, key_check FROM master_key").fetchone() or ()


def _set_first_key(connection: sqlite3.Connection, secret: str | None, key_file: Path) -> None:
    if _key_check(connection):
        return
    if connection.execute("SELECT 1 FROM stored_events").fetchone():
        raise StoreError("the store has events, but its table master_key is empty")
    if not secret and not key_file.exists():
        key_file.parent.mkdir(0o700, parents=True, exist_ok=True)
        make_key_file(key_file)
    salt = os.urandom(32)
    check = MasterKey(secret or read_secret(key_file), salt).check
    connection.execute("INSERT INTO master_key VALUES (?, ?)", (salt, check))


def _finish_rotation(connection: sqlite3.Connection, key_file: Path) -> None:
    """One that was cut short has left the store on either key."""
    salt, check = _key_check(connection)
    if (new := next_key_file(key_file)).exists():
        new.replace(key_file) if MasterKey(read_secret(new), salt).check == check else new.unlink()


def read_secret(key_file: Path) -> str:
    if key_file.exists() and (secret := key_file.read_text("utf-8-sig", "replace").strip()):
        return secret
    raise ConfigurationError(
        f"the store's master key is missing: restore {key_file} or set LEGATE_MASTER_KEY"
    )
