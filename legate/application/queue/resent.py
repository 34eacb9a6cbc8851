"""Requests with no id that are sent again: by a retry, a double click or a Regenerate button.

Two people, or two events, can send the same words too, so a second request is never given the first
one's run. It runs on its own, and its writes wait for a person.
"""

import asyncio
from collections.abc import Iterable
from functools import partial

from legate.application.context import AppContext
from legate.application.repositories.request_names import request_name
from legate.application.repositories.sessions import find_session
from legate.application.results import ExactId, Ticket
from legate.domain.events import DomainEvent
from legate.domain.session import events as e
from legate.domain.system_events import RequestAccepted
from legate.domain.values import digest
from legate.store.log import Log
from legate.store.stream import Events, Stream, now

_PERIOD_US = 600 * 10**6
_KEPT = 5  # Of a greeting that thousands send, a few show whether it leads to a write.


async def note_request(ctx: AppContext, content: str, ticket: Ticket) -> None:
    """Record the run that a request with this digest of its content has started."""
    await note_run(ctx, await _name(ctx.log, content, 0), ticket)


async def note_run(ctx: AppContext, name: str, ticket: Ticket) -> None:
    stream_id = find_session(ctx.log, ExactId(ticket.session_id)).stream_id
    accepted = RequestAccepted(name=name, stream=stream_id, run_id=ticket.run_id)
    stream = Stream(ctx.log, "request", name, Events())
    await ctx.execute(stream, partial(_note, accepted), sync=False)


async def may_repeat(log: Log, contents: Iterable[str]) -> bool:
    """True if one of these has lately started a run that may have written."""
    for content in contents:
        for periods_ago in (0, 1):
            known = log.find("request", await _name(log, content, periods_ago))
            for each in [recorded.event for recorded in log.read(known)] if known else ():
                if await asyncio.to_thread(_may_have_written, log, each):
                    return True
    return False


async def _name(log: Log, content: str, periods_ago: int) -> str:
    return await request_name(log, digest([content, now() // _PERIOD_US - periods_ago]))


def _note(accepted: RequestAccepted, known: Events) -> list[DomainEvent]:
    return [] if len(known) >= _KEPT or accepted in known else [accepted]


def _may_have_written(log: Log, accepted: DomainEvent) -> bool:
    assert isinstance(accepted, RequestAccepted)
    session = log.recorder.name_of(accepted.stream)
    if not session:
        return False
    for event in (recorded.event for recorded in log.read(session)):
        if getattr(event, "run_id", None) == accepted.run_id:
            match event:
                case e.ToolRequested(effect="write" | "idempotent") | e.ToolStarted(session=str()):
                    return True
                case e.RunFinished() | e.RunRefused():
                    return False
    return True
