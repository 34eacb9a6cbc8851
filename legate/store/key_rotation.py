"""Replacing the master key. Events stay as they are: only their streams' keys are wrapped anew."""

import os
from pathlib import Path

from legate.domain.errors import IntegrityError
from legate.store.bootstrap import read_secret
from legate.store.keys import MasterKey, keep_old_key, make_key_file, next_key_file
from legate.store.log import Log
from legate.store.recorder import StaleKey, StreamRef


def rotate(log: Log, secret: str | None, key_file: Path) -> int:
    """Rewrap every stream's key with `secret`, or a new key file. Returns how many there are.

    The new file is on disk before the store depends on it, and takes the old one's place after.
    The old key is kept before that, so that no crash loses it.
    """
    with log.recorder.exclusively():
        with log.recorder.transaction(write=True) as transaction:
            ((check,),) = transaction.execute("SELECT key_check FROM master_key")
            if check != log.master_key.check:
                raise StaleKey
            if not secret:
                make_key_file(next_key_file(key_file))
            salt = os.urandom(32)
            new = MasterKey(secret or read_secret(next_key_file(key_file)), salt)
            names = transaction.execute("SELECT stream_id, kind, name, wrapped_key FROM streams")
            keys = [(_wrapped(StreamRef(*row), log.master_key, new), row[0]) for row in names]
            transaction.executemany("UPDATE streams SET wrapped_key = ? WHERE stream_id = ?", keys)
            transaction.execute("UPDATE master_key SET salt = ?, key_check = ?", (salt, new.check))
            if not secret:
                keep_old_key(key_file, log.secret)
        if not secret:
            next_key_file(key_file).replace(key_file)
    return len(keys)


def _wrapped(name: StreamRef, old: MasterKey, new: MasterKey) -> bytes:
    try:
        return new.wrap(name.stream_id, old.unwrap(name.stream_id, name.wrapped_key))
    except IntegrityError as error:
        fault = f"{name.kind} {name.name!r}: {error}; run `legate audit verify`"
        raise IntegrityError(fault) from None
