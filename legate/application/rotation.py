"""Rotating the master key."""

from dataclasses import replace

from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.domain.auth import MasterKeyRotated
from legate.domain.errors import ConfigurationError
from legate.store.opening import require_store
from legate.store.rotating import rotate

_MIN_CHARS = 16


def rotate_master_key(core: Core, new: str | None) -> int:
    """Gives the number of streams. Whatever has the store open, `core` too, must open it again."""
    settings = core.settings
    require_store(settings.database)
    if settings.master_key and not new:
        raise ConfigurationError(
            "the key comes from LEGATE_MASTER_KEY, so put the new one in LEGATE_NEW_MASTER_KEY"
        )
    if new and (len(new) < _MIN_CHARS or new == core.log.secret):
        raise ConfigurationError(f"the new key must be another, of {_MIN_CHARS} characters or more")
    streams = rotate(core.log, new, settings.key_file)
    after = Core(replace(settings, master_key=new), autoload=False)

    async def record() -> None:
        await after.keyring.change(lambda _: [MasterKeyRotated()], await after.actor_id())

    try:
        run_blocking(record())
        after.log.recorder.scrub()  # Its free pages still hold keys that the old one opens.
    finally:
        after.close()
    return streams
