"""Replacing the master key. Events stay as they are: only their streams' keys are wrapped anew."""

import os
from contextlib import closing
from pathlib import Path

from legate.domain.errors import IntegrityError
from legate.store.keys import MasterKey, make_key_file, next_key_file
from legate.store.log import Log
from legate.store.opening import exclusively, read_secret
from legate.store.recorder import StaleKey, connect, store_errors


def rotate(log: Log, secret: str | None, key_file: Path) -> int:
    """To `secret`, or to a new one in the key file. Gives the number of streams.

    The new file is on disk before the store depends on it, and takes the old one's place after.
    """
    with store_errors(log.path), exclusively(log.path), closing(connect(log.path)) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute("SELECT key_check FROM master_key").fetchone() != (
            log.master_key.check,
        ):
            raise StaleKey
        if not secret:
            make_key_file(next_key_file(key_file))
        salt = os.urandom(32)
        new = MasterKey(secret or read_secret(next_key_file(key_file)), salt)
        rows = connection.execute(
            "SELECT stream_id, kind, name, wrapped_key FROM streams"
        ).fetchall()
        for stream_id, kind, name, wrapped in rows:
            try:
                wrapped = new.wrap(stream_id, log.master_key.unwrap(stream_id, wrapped))
            except IntegrityError as error:
                raise IntegrityError(
                    f"{kind} {name!r}: {error}; run `legate audit verify`"
                ) from None
            connection.execute(
                "UPDATE streams SET wrapped_key = ? WHERE stream_id = ?", (wrapped, stream_id)
            )
        connection.execute("UPDATE master_key SET salt = ?, key_check = ?", (salt, new.check))
        connection.execute("COMMIT")
        if not secret:
            next_key_file(key_file).replace(key_file)
    return len(rows)
