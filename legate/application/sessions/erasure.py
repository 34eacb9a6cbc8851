"""Erase sessions: append a tombstone, destroy their keys, and scrub the store's files."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime

from legate.application.api_tokens import tokens_of
from legate.application.context import AppContext
from legate.application.queue.messages import withdraw
from legate.application.repositories.sessions import parent_of, read_session, user_of
from legate.application.results import Ticket
from legate.application.runs.runner import Runner
from legate.application.sync import run_blocking
from legate.domain.errors import ConflictError, IntegrityError, NotFoundError, StoreError
from legate.domain.system_events import ChatReplied, RequestAccepted
from legate.domain.values import Frozen
from legate.store import vault
from legate.store.backups import remove_drafts
from legate.store.locations import replaced_folders
from legate.store.log import Log
from legate.store.recorder import KEY_TABLES, StreamRef
from legate.store.tombstones import erase_stream

_LOOK_AGAIN_S = 0.25

_logger = logging.getLogger("legate")


class Erasure(Frozen):
    """`copies` are the forks and imports in this store that still hold erased events.

    `user_state` says whether the user had `user:` state or tokens, which are erased too.
    """

    erased: list[str]
    copies: list[str]
    user_state: bool = False


def erase_chosen(
    runner: Runner,
    one: StreamRef | None,
    user_id: str | None,
    idle_since: datetime | None,
    dry_run: bool,
) -> Erasure:
    ctx, log, tokens = runner.ctx, runner.ctx.log, list[StreamRef]()
    if one and (parent := _living_parent(log, one)):
        raise ConflictError(f"session {one.name!r} is linked to {parent.name!r}, and goes with it")
    if user_id is not None and not dry_run:  # First, or one might begin another session meanwhile.
        run_blocking(_erase_scopes(runner, tokens := tokens_of(log, user_id)))
    names = [one] if one else _chosen(ctx, user_id, idle_since)
    scopes = [] if user_id is None else _of_user(runner, user_id)
    if dry_run:
        names += _named(log, ctx.queries.linked_to([name.stream_id for name in names]))
    else:
        names = erase_sessions(runner, names, idle_since)
        if one and one not in names:
            raise NotFoundError(f"session {one.name!r} has just been erased")
        if user_id is not None:  # A run may have written some while it was being cancelled.
            scopes = _of_user(runner, user_id)
            run_blocking(_erase_scopes(runner, scopes))
        purge(ctx)
    erased = [name.name for name in names]
    copies = ctx.queries.copies({name.stream_id for name in names})
    kept = sorted(set(copies) - set(erased))
    return Erasure(erased=erased, copies=kept, user_state=bool(scopes or tokens))


def erase_sessions(
    runner: Runner, names: Sequence[StreamRef], idle_since: datetime | None = None
) -> list[StreamRef]:
    """Erase these and their linked sessions. Their text stays in the read models until `purge`."""
    if not idle_since:  # None is to go on writing while it waits for its turn.
        linked = runner.ctx.queries.linked_to([name.stream_id for name in names])
        run_blocking(_stop(runner, [*(name.name for name in names), *linked]))
    erased = run_blocking(_erase(runner, names, idle_since))
    # Found in this way, those that a crash left behind go too.
    while orphans := run_blocking(_erase(runner, _orphans(runner.ctx), None)):
        erased += orphans
    return erased


def _of_user(runner: Runner, user_id: str) -> list[StreamRef]:
    log = runner.ctx.log
    secrets = vault.starting_with(log, "user", user_id)
    return tokens_of(log, user_id) + runner.shared_state.of_user(user_id) + secrets


def _chosen(ctx: AppContext, user_id: str | None, idle_since: datetime | None) -> list[StreamRef]:
    rows = ctx.queries.sessions({"user_id": user_id}, until=idle_since)
    ids = [row.id for row in rows if not idle_since or row.updated_at < idle_since]
    names = [name for name in _named(ctx.log, ids) if not _living_parent(ctx.log, name)]
    return [name for name in names if user_id is None or _is_of(ctx.log, name, user_id)]


def _orphans(ctx: AppContext) -> list[StreamRef]:
    candidates = _named(ctx.log, ctx.queries.orphans())
    return [
        name
        for name in candidates
        if not _living_parent(ctx.log, name) and parent_of(ctx.log, name)
    ]


def _named(log: Log, ids: Iterable[str]) -> list[StreamRef]:
    return [name for each in ids if (name := log.find("session", each))]


def _living_parent(log: Log, name: StreamRef) -> StreamRef | None:
    stream_id = parent_of(log, name)
    return log.recorder.name_of(stream_id) if stream_id else None


def _is_of(log: Log, name: StreamRef, user_id: str) -> bool:
    """True if the log confirms that the session is the user's, or is too damaged to say."""
    try:
        return user_of(log, name.name) == user_id
    except IntegrityError:
        return True


async def _erase(
    runner: Runner, names: Sequence[StreamRef], idle_since: datetime | None
) -> list[StreamRef]:
    """Return those erased. With `idle_since`, spare a session that has had an event since."""
    erased = []
    for name in names:
        async with _taken(runner, name.name, stopping=not idle_since):
            runner.leases.forget(name.name)
            if await erase_stream(runner.ctx.log, name, await runner.ctx.actor_id(), idle_since):
                erased.append(name)
    return erased


async def _stop(runner: Runner, session_ids: Sequence[str]) -> None:
    """Cancel the queues and the runs of those that are live."""

    async def stop(session_id: str) -> None:
        with suppress(ConflictError, IntegrityError, NotFoundError):
            for run_id in read_session(runner.ctx.log, session_id).queue:
                await withdraw(runner.ctx, Ticket(session_id, run_id))
            await runner.cancel(session_id)

    await asyncio.gather(*map(stop, runner.ctx.log.locks.held(session_ids)))


@asynccontextmanager
async def _taken(runner: Runner, session_id: str, stopping: bool) -> AsyncIterator[None]:
    """Hold the session's lock. If `stopping`, cancel its queue and its run to get it."""
    async with AsyncExitStack() as stack:
        while True:
            await _stop(runner, [session_id] if stopping else [])
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AGAIN_S):
                    await stack.enter_async_context(runner.leases.lock(session_id))
                break
        yield


async def _erase_scopes(runner: Runner, names: Sequence[StreamRef]) -> None:
    for name in names:
        async with runner.ctx.log.locks.hold((name.kind, name.name)):
            await erase_stream(runner.ctx.log, name, await runner.ctx.actor_id())
    runner.shared_state.forget()


def _requests_of_erased_sessions(log: Log) -> Iterator[StreamRef]:
    """Erased sessions' request streams, whose names are digests that could confirm a guess."""
    for name in log.names("request"):
        with suppress(IntegrityError):
            events = (recorded.event for recorded in log.read(name))
            sessions = [e.stream for e in events if isinstance(e, RequestAccepted | ChatReplied)]
            if not any(map(log.recorder.name_of, sessions)):
                yield name


async def _erase_requests(ctx: AppContext, names: Sequence[StreamRef]) -> None:
    for name in names:
        await erase_stream(ctx.log, name, await ctx.actor_id())


def purge(ctx: AppContext, warn: bool = True) -> None:
    """Remove what erased streams have left, whoever erased them and whenever.

    With `warn`, log each store that a restore has set aside, which keeps them.
    """
    from legate.application.repositories.deliveries import forget_erased_deliveries
    from legate.projections import tables

    try:
        run_blocking(_erase_requests(ctx, list(_requests_of_erased_sessions(ctx.log))))
        forget_erased_deliveries(ctx)
        ctx.projector.purge()
        ctx.log.recorder.scrub([*KEY_TABLES, "webhook_deliveries", *tables.NAMES])
    except StoreError as error:
        raise StoreError(
            f"the keys are destroyed, but text may be left in the store's files: {error}; "
            "`legate session delete --older-than 99999d` finishes the cleaning"
        ) from error
    remove_drafts(ctx.settings.store_folder)
    for folder in replaced_folders(ctx.settings.store_folder) if warn else ():
        _logger.warning("no erasure reaches %s, which a restore has left; delete it", folder)
