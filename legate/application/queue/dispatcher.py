"""A server's entry to the queue: submit a message, wait for its result, cancel it."""

import asyncio
from pathlib import Path
from typing import Any, Literal

from legate.application.binding.cache import ActiveAgentCache
from legate.application.definitions.registry import note_server
from legate.application.queue.backend import QueueBackend
from legate.application.queue.local import LocalQueue
from legate.application.queue.messages import Key, enqueue, ticket_for, withdraw
from legate.application.repositories.sessions import user_of
from legate.application.results import Result, Ticket
from legate.application.runs.pool import RunPool
from legate.application.runs.runner import Runner
from legate.domain.errors import ConflictError, Overloaded
from legate.domain.session.requests import RunRequest
from legate.store.locks import KeyedLock

Role = Literal["server", "worker", "local"]
"""A `worker` has no clients. A `local` one runs its own messages, even on PostgreSQL."""


class Dispatcher:
    """Its runs belong to no connection. Any thread or event loop may call it."""

    def __init__(self, runner: Runner, role: Role = "server") -> None:
        self._runner = runner
        self._ctx = runner.ctx
        self.agents = ActiveAgentCache(runner.ctx)
        note_server(self._ctx.settings.database)
        self._submitting = 0
        self._accepting = KeyedLock()
        self.pool = RunPool(self._ctx.settings.max_runs)
        self.backend = _backend_for(role, runner, self.pool, self.agents)

    def open(self, host: asyncio.Task[Any] | None) -> None:
        """Take messages, and recover what an earlier start left. See `RunPool.open`."""
        self.pool.open(host)
        self.backend.look_again()

    async def submit(self, agent: str, request: RunRequest, key: Key | None = None) -> Ticket:
        """Return once the message is on disk. Raises what would prevent its run, or Overloaded."""
        return await self.pool.call(self._submit(agent, request, key))

    async def result(self, ticket: Ticket) -> Result | None:
        """Wait for the run to finish or be suspended. None means that it is still queued."""
        return await self.pool.call(self._result(ticket))

    async def resume(self, ticket: Ticket) -> None:
        """Go on with a suspended run after a decision, so that `result` waits for it again."""
        await self.pool.call(self.backend.resume(ticket))

    async def cancel(self, ticket: Ticket) -> Result:
        """End a run, or keep a queued one from starting. Raises ConflictError if it has ended."""
        return await self.pool.call(self._cancel(ticket))

    def look_again(self) -> None:
        """Have the next sweep try the runs that could not go on before."""
        self.backend.look_again()

    async def drain(self, seconds: float) -> int:
        """Take no more, and let the runs under way finish. Returns how many did not in time."""
        self.pool.closing = True
        await self.pool.call(self.backend.stop())
        left = await self.pool.drain(seconds)
        await self.pool.call(self.agents.close())
        return left

    async def _submit(self, agent: str, request: RunRequest, key: Key | None) -> Ticket:
        request = request.masked(self._ctx.masker())
        asked = request.text, request.attachments
        if key and (first := await ticket_for(self._ctx.log, key, agent, *asked)):
            if request.user_id not in (None, user_of(self._ctx.log, first.session_id)):
                raise ConflictError("the idempotency key was used before, for another user")
            return await self._accepted(first)
        if self.pool.closing:
            raise Overloaded("the server is shutting down")
        if self._submitting >= self.backend.room:
            raise Overloaded(f"{self._ctx.settings.max_backlog:,} messages are waiting already")
        self._submitting += 1
        try:
            async with self.agents.using(agent) as active, self._accepting.hold(request.run_id):
                active.check(request)
                ticket = await enqueue(self._ctx, active.team.blueprint, request, key)
                if not ticket.repeated:
                    self.backend.wake(ticket)
        finally:
            self._submitting -= 1
        return await self._accepted(ticket)

    async def _accepted(self, ticket: Ticket) -> Ticket:
        """Wait until the backend knows of a message, which a repeat can find in the log before."""
        async with self._accepting.hold(ticket.run_id):
            return ticket

    async def _result(self, ticket: Ticket) -> Result | None:
        return await self.backend.result(await self._accepted(ticket))

    async def _cancel(self, ticket: Ticket) -> Result:
        if await withdraw(self._ctx, ticket):
            self.backend.withdraw(ticket)
            if result := await self._result(ticket):
                return result
        return await self._runner.cancel(ticket.session_id, ticket.run_id)


def _backend_for(
    role: Role, runner: Runner, pool: RunPool, agents: ActiveAgentCache
) -> QueueBackend:
    settings = runner.ctx.settings
    if role == "local" or isinstance(settings.database, Path):
        return LocalQueue(runner, pool, agents)
    runner.ctx.log  # noqa: B018  It names the extra that is missing.
    from legate.application.queue.postgres.backend import PostgresQueue

    serves = role == "server"
    return PostgresQueue(runner, pool, agents, works=settings.worker or not serves, serves=serves)
