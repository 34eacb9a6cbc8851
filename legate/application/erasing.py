"""Erasing sessions: a tombstone, their keys destroyed, and no trace left in the store's files."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from legate.application import vault
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.finding import parent_of
from legate.application.running import Runner
from legate.domain.errors import ConflictError, IntegrityError, NotFoundError, StoreError
from legate.domain.events import SessionStarted
from legate.domain.values import Frozen
from legate.store.burying import bury
from legate.store.log import Log
from legate.store.recorder import Name


class Erasure(Frozen):
    """`copies` are the forks and imports in this store that still hold erased events.

    `user_state` says whether the user had `user:` state or tokens, which are erased too.
    """

    erased: list[str]
    copies: list[str]
    user_state: bool = False


def erase_chosen(
    runner: Runner,
    one: Name | None,
    user_id: str | None,
    idle_since: datetime | None,
    dry_run: bool,
) -> Erasure:
    core, log = runner.core, runner.core.log
    if one and (parent := _living_parent(log, one)):
        raise ConflictError(f"session {one.name!r} is linked to {parent.name!r}, and goes with it")
    names = [one] if one else _chosen(core, user_id, idle_since)
    scopes = [] if user_id is None else _of_user(runner, user_id)
    if dry_run:
        names += _named(log, core.queries.linked_to([name.stream_id for name in names]))
    else:
        names = erase_sessions(runner, names, idle_since)
        if one and one not in names:
            raise NotFoundError(f"session {one.name!r} has just been erased")
        if user_id is not None:  # A run may have written some while it was being cancelled.
            scopes = _of_user(runner, user_id)
            run_blocking(_erase_scopes(runner, scopes))
        purge(core)
    erased = [name.name for name in names]
    copies = core.queries.copies({name.stream_id for name in names})
    return Erasure(erased=erased, copies=sorted(set(copies) - set(erased)), user_state=bool(scopes))


def erase_sessions(
    runner: Runner, names: Sequence[Name], idle_since: datetime | None = None
) -> list[Name]:
    """With those linked to them. Their text stays in the read models until `purge`."""
    erased = run_blocking(_erase(runner, names, idle_since))
    # Found in this way, those that a crash left behind go too.
    while orphans := run_blocking(_erase(runner, _orphans(runner.core), None)):
        erased += orphans
    return erased


def _of_user(runner: Runner, user_id: str) -> list[Name]:
    return runner.scopes.of_user(user_id) + vault.starting_with(runner.core.log, "user", user_id)


def _chosen(core: Core, user_id: str | None, idle_since: datetime | None) -> list[Name]:
    rows = core.queries.sessions({"user_id": user_id}, until=idle_since)
    ids = [row.id for row in rows if not idle_since or row.updated_at < idle_since]
    names = [name for name in _named(core.log, ids) if not _living_parent(core.log, name)]
    return [name for name in names if user_id is None or _is_of(core.log, name, user_id)]


def _orphans(core: Core) -> list[Name]:
    candidates = _named(core.log, core.queries.orphans())
    return [
        name
        for name in candidates
        if not _living_parent(core.log, name) and parent_of(core.log, name)
    ]


def _named(log: Log, ids: Iterable[str]) -> list[Name]:
    return [name for each in ids if (name := log.find("session", each))]


def _living_parent(log: Log, name: Name) -> Name | None:
    stream_id = parent_of(log, name)
    return log.recorder.name_of(stream_id) if stream_id else None


def _is_of(log: Log, name: Name, user_id: str) -> bool:
    """The read models only find candidates, unless the log can no longer say."""
    try:
        started = next(log.read(name, page=1)).event
    except (IntegrityError, StopIteration):
        return True
    return isinstance(started, SessionStarted) and started.user_id == user_id


async def _erase(runner: Runner, names: Sequence[Name], idle_since: datetime | None) -> list[Name]:
    """Gives those erased. With `idle_since`, a session that has had an event since is spared."""
    erased = []
    for name in names:
        if not idle_since and runner.core.log.locks.is_held(name.name):
            with suppress(ConflictError, IntegrityError):
                await runner.cancel(name.name)
        async with runner.owners.lock(name.name):
            runner.owners.forget(name.name)
            if await bury(runner.core.log, name, await runner.core.actor_id(), idle_since):
                erased.append(name)
    return erased


async def _erase_scopes(runner: Runner, names: Sequence[Name]) -> None:
    for name in names:
        async with runner.core.log.locks.hold((name.kind, name.name)):
            await bury(runner.core.log, name, await runner.core.actor_id())
    runner.scopes.forget()


def purge(core: Core) -> None:
    try:
        core.projector.catch_up()
        core.log.recorder.scrub()
    except StoreError as error:
        raise StoreError(
            f"the keys are destroyed, but text may be left in the store's files: {error}; "
            "`legate session delete --older-than 99999d` finishes the cleaning"
        ) from error
