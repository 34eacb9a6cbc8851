"""Erasing sessions: a tombstone, their keys destroyed, and no trace left in the store's files."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from legate.application.running import Runner
from legate.domain.errors import ConflictError, IntegrityError
from legate.domain.values import Frozen
from legate.store.recorder import Append, Conflict, Name
from legate.store.rows import GENESIS, Header, Row, tombstone
from legate.store.stream import now

_LAST_SEQ = (
    "SELECT coalesce(max(originator_version), 0) FROM stored_events "
    "WHERE originator_id = ? AND typeof(originator_version) = 'integer' AND originator_version > 0"
)


class Erasure(Frozen):
    """`copies` are the forks and imports in this store that still hold erased events."""

    erased: list[str]
    copies: list[str]


async def erase(runner: Runner, names: Sequence[Name], idle_since: datetime | None) -> list[Name]:
    """Gives those erased. With `idle_since`, a session that has had an event since is spared."""
    erased = []
    for name in names:
        if not idle_since and runner.core.log.locks.is_held(name.name):
            with suppress(ConflictError, IntegrityError):
                await runner.cancel(name.name)
        async with runner.owners.lock(name.name):
            runner.owners.forget(name.name)
            if await _bury(runner, name, idle_since):
                erased.append(name)
    return erased


async def _bury(runner: Runner, name: Name, idle_since: datetime | None) -> bool:
    """It opens no event, so that a damaged session can be erased too."""
    log, actor_id = runner.core.log, await runner.core.actor_id()
    while stored := log.recorder.last_row(name.stream_id):
        try:
            last = Row.split(stored)
            time = Header.unpack(last.header).time
        except IntegrityError:  # It has no hash to link to, so the tombstone follows zeros.
            ((seq,),) = log.recorder.query(_LAST_SEQ, name.stream_id)
            last, time = Row(name.stream_id, seq, stored.topic, b"", GENESIS, b""), 0
        if last.is_tombstone or (idle_since and time >= idle_since.timestamp() * 1e6):
            break
        with suppress(Conflict):
            ending = tombstone(last, now(), actor_id)
            await log.writer.append(Append([ending], sync=True, forget=[name.stream_id]))
            return True
    return False
