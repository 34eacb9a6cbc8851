"""Finding a store, bringing it to this release's schema, and checking its master key."""

import os
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from legate.domain.errors import ConfigurationError, StoreError
from legate.extras import missing_extra
from legate.migrations import REVISIONS
from legate.store.keys import MasterKey, make_key_file, next_key_file
from legate.store.locations import Location
from legate.store.recorder import Recorder
from legate.store.sqlite.recorder import SqliteRecorder

_KEY_VARIABLE = ("LEGATE_MASTER_KEY",)


def recorder_at(location: Location, lease_s: float = 10) -> Recorder:
    if isinstance(location, Path):
        return SqliteRecorder(location)
    if not (find_spec("psycopg") and find_spec("procrastinate")):
        raise missing_extra("postgres")
    from legate.store.postgres.recorder import PostgresRecorder

    return PostgresRecorder(location, lease_s)


def revision(location: Location) -> str | None:
    """The store's schema revision, or None if there is no store yet. Nothing is written."""
    with closing(recorder_at(location)) as recorder:
        return known_revision(recorder)


def require_store(location: Location) -> None:
    """Raise if there is no store, where a new empty one would be mistaken for the real one."""
    if not revision(location):
        raise StoreError(f"there is no store at {location}")


def prepare(recorder: Recorder, secret: str | None, key_file: Path) -> tuple[MasterKey, str]:
    """Create or upgrade the store as needed. Gives its master key and the secret behind it."""
    if not (secret or isinstance(recorder.location, Path)):
        raise ConfigurationError(
            "a store on PostgreSQL needs LEGATE_MASTER_KEY, the same on every machine; "
            "for a new one, `openssl rand -base64 32` makes a key",
            variables=_KEY_VARIABLE,
        )
    known_revision(recorder)
    recorder.prepare()
    if not _key_check(recorder):
        with recorder.exclusively():
            _set_first_key(recorder, secret, key_file)
    if not secret and next_key_file(key_file).exists():
        with recorder.exclusively():
            _finish_rotation(recorder, key_file)
    salt, check = _key_check(recorder)
    source = "LEGATE_MASTER_KEY" if secret else str(key_file)
    key = MasterKey(secret := secret or read_secret(key_file), salt)
    if key.check != check:
        raise ConfigurationError(
            f"the master key in {source} is not the key of the store {recorder.location}"
        )
    return key, secret


def known_revision(recorder: Recorder, name: str = "") -> str | None:
    """The schema's revision. Raises if it is a newer release's, calling the store `name`."""
    name = name or f"the store {recorder.location}"
    if (found := recorder.revision()) and found not in REVISIONS:
        raise StoreError(
            f"{name} was written by a newer release (schema {found}; this "
            f"one knows up to {REVISIONS[-1]}); upgrade Legate"
        )
    return found


def _key_check(recorder: Recorder) -> tuple[bytes, ...]:
    return tuple(next(iter(recorder.query("SELECT salt, key_check FROM master_key")), ()))


def _set_first_key(recorder: Recorder, secret: str | None, key_file: Path) -> None:
    if _key_check(recorder):
        return
    if recorder.position():
        raise StoreError("the store has events, but its table master_key is empty")
    if not secret and not key_file.exists():
        key_file.parent.mkdir(0o700, parents=True, exist_ok=True)
        make_key_file(key_file)
    salt = os.urandom(32)
    check = MasterKey(secret or read_secret(key_file), salt).check
    with recorder.transaction(write=True) as transaction:
        transaction.execute("INSERT INTO master_key VALUES (?, ?)", (salt, check))


def _finish_rotation(recorder: Recorder, key_file: Path) -> None:
    """Complete or undo an interrupted key rotation, by which key the store now has."""
    salt, check = _key_check(recorder)
    if (new := next_key_file(key_file)).exists():
        new.replace(key_file) if MasterKey(read_secret(new), salt).check == check else new.unlink()


def read_secret(key_file: Path) -> str:
    try:
        if key_file.exists() and (secret := key_file.read_text("utf-8-sig", "replace").strip()):
            return secret
    except OSError as error:
        raise StoreError(f"the master key {key_file} cannot be read: {error.strerror}") from None
    raise ConfigurationError(
        f"the store's master key is missing: restore {key_file} or set LEGATE_MASTER_KEY",
        variables=_KEY_VARIABLE,
    )
