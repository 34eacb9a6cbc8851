"""Erasing sessions: a tombstone, their keys destroyed, and no trace left in the store's files."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from legate.application.running import Runner
from legate.domain.errors import ConflictError, IntegrityError
from legate.domain.values import Frozen
from legate.store.recorder import Append, Conflict, Name
from legate.store.rows import Header, Row, to_datetime, tombstone
from legate.store.stream import now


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
        last = Row.split(stored)
        active = idle_since and to_datetime(Header.unpack(last.header).time) >= idle_since
        if last.is_tombstone or active:
            break
        with suppress(Conflict):
            ending = tombstone(last, now(), actor_id)
            await log.writer.append(Append([ending], sync=True, forget=[name.stream_id]))
            return True
    return False
