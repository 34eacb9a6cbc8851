"""Change a session's state from outside its runs."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from legate.application.repositories.sessions import open_session
from legate.application.runs.runner import Runner
from legate.domain.events import DomainEvent
from legate.domain.session import commands
from legate.domain.session.aggregate import Session
from legate.domain.session.state import Change
from legate.store.locks import Busy

_POLL_S = 0.01


async def set_state(runner: Runner, session_id: str, changes: Sequence[Change]) -> Session:
    """Append the changes without waiting for a run, and return the session.

    Between runs it takes the lease, as an owner may have staged the next run on the old state.
    """
    ctx, stream = runner.ctx, open_session(runner.ctx.log, session_id)

    def decide(session: Session) -> list[DomainEvent]:
        return commands.set_state(session, changes)

    def during_run(session: Session) -> list[DomainEvent]:
        events = decide(session)
        if not session.open_run:
            raise Busy
        return events

    decide(stream.aggregate)  # A refusal comes before any scope is opened.
    while True:
        with suppress(Busy):
            async with runner.shared_state.changing(stream, changes) as scopes:
                try:
                    await ctx.execute(stream, during_run, along=scopes)
                except Busy:
                    async with runner.leases.lock(session_id, wait=False):
                        await ctx.execute(stream, decide, along=scopes)
            return stream.aggregate
        await asyncio.sleep(_POLL_S)
        stream.refresh()
