"""Append a message to its session's queue, without waiting for the session's lease."""

import asyncio
import hashlib
from contextlib import suppress

from legate.application.actors import actor_name
from legate.application.context import AppContext
from legate.application.repositories.request_names import request_name
from legate.application.repositories.sessions import find_session, open_session, read_outline
from legate.application.results import ExactId, Ticket
from legate.domain.attachments import Attachment
from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.session import commands
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.requests import RunRequest
from legate.domain.system_events import RequestAccepted
from legate.domain.values import to_json
from legate.store.commands import ensure
from legate.store.log import Log
from legate.store.stream import Events, Stream

Key = tuple[str, ...]
"""An idempotency key, after whatever it is unique within."""


_TURNING_POINTS = (
    *(e.RunSuspended, e.RunResumed, e.RunFinished, e.SessionForked, e.SessionImported),
    e.RunHeld,  # A message does not end that wait.
)


async def enqueue(ctx: AppContext, team: Blueprint, request: RunRequest, key: Key | None) -> Ticket:
    """Append a masked message and its idempotency key in one commit, unless the key is known."""
    log, session_id, agent = ctx.log, request.session_id, team.definition.name
    stream = Stream(log, "session", session_id, Events(), whole=False)
    noted = Stream(log, "request", await _name_of(log, key), Events()) if key else None

    def queue(_: Events) -> list[DomainEvent]:
        if noted and noted.version:
            return []
        latest = log.recorder.latest_topic(stream.id, *(kind.topic for kind in _TURNING_POINTS))
        sender, suspended = (ctx.settings.app_name, actor_name()), latest == e.RunSuspended.topic
        outline = read_outline(log, session_id) if stream.version else Session()
        return commands.enqueue(outline, request, team, *sender, suspended)

    def note(known: Events) -> list[DomainEvent]:
        if known or not noted:
            return []
        return [RequestAccepted(name=noted.name.name, stream=stream.id, run_id=request.run_id)]

    with suppress(NotFoundError):  # The session was erased meanwhile, so its id is free again.
        if await ctx.execute(stream, queue, along=[(noted, note)] if noted else []):
            return Ticket(session_id, request.run_id)
    first = await ticket_for(log, key, agent, request.text, request.attachments) if key else None
    return first or await enqueue(ctx, team, request, key)


async def withdraw(ctx: AppContext, ticket: Ticket) -> bool:
    """Cancel a queued message. Returns False if it has left the queue."""
    stream = open_session(ctx.log, ticket.session_id)
    await ctx.execute(stream, lambda session: commands.withdraw(session, ticket.run_id))
    return ticket.run_id in stream.aggregate.queue


async def ticket_for(
    log: Log, key: Key, agent: str, text: str | None, attachments: tuple[Attachment, ...] = ()
) -> Ticket | None:
    """The first run of a key. With `text`, that and `attachments` must be what it was asked."""
    if not (name := log.find("request", await _name_of(log, key))):
        return None
    accepted = next(log.read(name)).event
    assert isinstance(accepted, RequestAccepted)
    if not (session := log.recorder.name_of(accepted.stream)):
        raise ConflictError("the idempotency key was used before, for a session that is now erased")
    for recorded in log.read(session) if text is not None else ():
        if isinstance(first := recorded.event, e.RunQueued) and first.run_id == accepted.run_id:
            if (first.agent, first.input, first.attachments) != (agent, text, attachments):
                raise ConflictError("the idempotency key was used before, for another request")
            break
    await asyncio.to_thread(log.recorder.sync)  # The process that wrote it may have died too soon.
    return Ticket(session.name, accepted.run_id, repeated=True)


async def note_key(ctx: AppContext, key: Key, ticket: Ticket) -> None:
    """Record the key of a request that answered a question of a run that had started."""
    name = await _name_of(ctx.log, key)
    session = find_session(ctx.log, ExactId(ticket.session_id))
    accepted = RequestAccepted(name=name, stream=session.stream_id, run_id=ticket.run_id)
    await ensure(ctx.log, "request", name, lambda: accepted, await ctx.actor_id())


async def _name_of(log: Log, key: Key) -> str:
    digest = hashlib.sha256(to_json(key).encode(errors="backslashreplace")).hexdigest()
    return await request_name(log, digest)
