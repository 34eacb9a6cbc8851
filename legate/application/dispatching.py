"""A server's runs, which belong to no connection: each session's queue is drained in order.

The log is the only queue. All that is kept here is which sessions have a task draining them.
"""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from legate.application import logs
from legate.application.actors import acting_as
from legate.application.audience import Audience
from legate.application.blocking import in_background
from legate.application.finding import ExactId, find_session
from legate.application.inbox import WITHDRAWN, Key, Ticket, enqueue, standing, ticket_for, withdraw
from legate.application.owning import Owned
from legate.application.recording import SessionPen
from legate.application.results import Question, Result
from legate.application.roster import Roster
from legate.application.running import Runner
from legate.application.waiting import only_waits
from legate.domain.errors import ConflictError, LegateError, Overloaded, StoreError
from legate.domain.events import RunQueued, RunRefused
from legate.store.locks import Turns

T = TypeVar("T")

_logger = logging.getLogger("legate")


class Dispatcher:
    """Its methods may be called from any thread or event loop. Runs go on the background loop."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._core = runner.core
        self._roster = Roster(runner)
        self._slots = asyncio.Semaphore(runner.core.settings.max_runs)
        self._drains: dict[str, asyncio.Task[None]] = {}
        self._accepting = Turns()
        self._changed: set[str] = set()
        self._ends: dict[str, dict[str, asyncio.Future[Result | None]]] = {}
        self._recovered = False
        self.audience = Audience()
        self.works = True
        self.closing = False
        self.running = 0
        self.unfinished = 0
        """How many of the messages accepted here are waiting or running."""

    async def submit(self, agent: str, question: Question, key: Key | None = None) -> Ticket:
        """Return once the message is on disk. Raises what would prevent its run, or Overloaded."""
        return await _there(self._submit(agent, question, key))

    async def result(self, ticket: Ticket) -> Result | None:
        """Wait for the run to end or suspend. None says that it is still queued."""
        return await _there(self._result(ticket))

    async def resume(self, ticket: Ticket) -> None:
        """Go on with a suspended run after a decision, so that `result` waits for it again."""
        await _there(self._resume(ticket))

    async def cancel(self, ticket: Ticket) -> Result:
        """End a run, or keep a queued one from beginning. Raises ConflictError if it has ended."""
        return await _there(self._cancel(ticket))

    def sweep(self) -> None:
        """Take up the queues that can move and, the first time, the runs that were interrupted."""
        app_name = self._core.settings.app_name
        ids = [row.id for row in self._core.queries.to_drain(app_name, not self._recovered)]
        self._recovered, held = True, self._core.log.locks.held(ids)
        if ids := [each for each in ids if each not in held]:
            in_background(self._take_up(ids))

    def look_again(self) -> None:
        """Have the next sweep try the runs that could not go on before."""
        self._recovered = False

    async def drain(self, seconds: float) -> int:
        """Take no more, and let the runs under way finish. Gives how many did not in time."""
        self.closing = True
        return await _there(self._close(seconds))

    async def _submit(self, agent: str, question: Question, key: Key | None) -> Ticket:
        settings, text = self._core.settings, self._core.masker()(question.text) if key else ""
        if key and (first := await ticket_for(self._core.log, key, agent, text)):
            return await self._accepted(first)
        if self.closing:
            raise Overloaded("the server is shutting down")
        if self._is_full():
            raise Overloaded(f"{settings.max_backlog:,} messages are waiting already")
        self.unfinished += 1
        try:
            async with self._roster.using(agent) as started:
                started.check(question)
                async with self._accepting.hold(question.run_id):
                    ticket = await enqueue(self._runner, started.team, question, key)
                    if not ticket.repeated:
                        self._expect(ticket)
        finally:
            self.unfinished -= 1
        return await self._accepted(ticket)

    async def _accepted(self, ticket: Ticket) -> Ticket:
        """A repeat can find its first message in the log before that is expected here."""
        async with self._accepting.hold(ticket.run_id):
            return ticket

    async def _resume(self, ticket: Ticket) -> None:
        if drain := self._drains.get(ticket.session_id):  # It tries a run only once.
            await asyncio.wait([drain])
        self._expect(ticket)

    async def _cancel(self, ticket: Ticket) -> Result:
        if await withdraw(self._core, ticket):
            self._end(ticket.session_id, ticket.run_id, None)
            self._wake(ticket.session_id)
            if result := await self._result(ticket):
                return result
        return await self._runner.cancel(ticket.session_id, ticket.run_id)

    def _leaves(self, agent: str) -> bool:
        """Whether a message stays in its queue though this process cannot start its agent."""
        return False

    def _is_full(self) -> bool:
        settings = self._core.settings
        return self.unfinished >= settings.max_runs + settings.max_backlog

    def _wake(self, session_id: str) -> None:
        self._kick(session_id)

    def _expect(self, ticket: Ticket) -> None:
        ends = self._ends.setdefault(ticket.session_id, {})
        if ticket.run_id not in ends:
            self.unfinished += 1
            ends[ticket.run_id] = asyncio.get_running_loop().create_future()
        self._kick(ticket.session_id)

    async def _result(self, ticket: Ticket) -> Result | None:
        await self._accepted(ticket)
        session_id, log = ticket.session_id, self._core.log
        end = self._ends.get(session_id, {}).get(ticket.run_id)
        if end and (result := await asyncio.shield(end)):
            return result
        while True:
            found = standing(log, find_session(log, ExactId(session_id)), ticket.run_id)
            if isinstance(found, Result):
                return found
            if self.closing or not (session_id in self._drains or log.locks.is_held(session_id)):
                return None
            await asyncio.sleep(0.25)

    async def _take_up(self, session_ids: list[str]) -> None:
        for session_id in session_ids:
            self._kick(session_id)

    def _kick(self, session_id: str) -> asyncio.Task[None]:
        self._changed.add(session_id)
        if session_id not in self._drains:
            work = self._drain(session_id)
            self._drains[session_id] = asyncio.create_task(work, context=contextvars.Context())
        return self._drains[session_id]

    async def _drain(self, session_id: str) -> None:
        tried: set[str] = set()
        try:
            while session_id in self._changed and not self.closing:
                async with self._slots:
                    self._changed.discard(session_id)
                    self.running += 1
                    try:
                        if not self.closing and await self._step(session_id, tried):
                            self._changed.add(session_id)
                    finally:
                        self.running -= 1
        except Exception as error:  # The queue is on disk, and the next sweep tries again.
            with logs.about(session_id):
                is_bug = not isinstance(error, LegateError)
                _logger.error("the session cannot go on: %s", error, exc_info=is_bug)
        finally:
            del self._drains[session_id]
            self.audience.forget(session_id)
            self._changed.discard(session_id)
            for run_id in list(self._ends.get(session_id, ())):
                self._end(session_id, run_id, None)

    async def _step(self, session_id: str, tried: set[str]) -> bool:
        """Resume the session's run, or start its next. Says whether there may be more to do."""
        run = None
        try:
            async with self._runner.owners.own(session_id) as owned:
                session, run = owned.session, owned.session.open_run
                if session.parent and not (run and run.started.above.job):
                    return False  # A task goes on with its parent.
                if session.host:
                    return False
                if (
                    run
                    and run.claimed
                    and run.id not in tried
                    and not only_waits(self._core.log, run)
                ):
                    tried.add(run.id)
                    with acting_as("server"), logs.about(session_id, run.id):
                        tell = partial(self.audience.tell, session_id, run.id)
                        await self._runner.go_on(owned, run, tell, None, whole=True, on_text=tell)
                    return True
                waits, run = run and run.suspended, None
                queue = list(session.queue.values())
                withdrawn = [message for message in queue if message.run_id in session.withdrawn]
                if not (withdrawn or any(message.ends_wait or not waits for message in queue)):
                    return False
                await self._start(owned, (withdrawn or queue)[0])
                return bool(session.queue)
        except LegateError as error:
            if not run or isinstance(error, StoreError):
                raise
            with logs.about(session_id, run.id):
                _logger.warning("the run is not resumed: %s", error)
            return True

    async def _start(self, owned: Owned, message: RunQueued) -> None:
        session_id, run_id = owned.stream.name.name, message.run_id
        question = Question(
            message.input, session_id, None, message.state, message.transfer_to, run_id=run_id
        )
        tell, result, started = partial(self.audience.tell, session_id, run_id), None, None
        with acting_as(message.by), logs.about(session_id, run_id):
            try:
                if run_id in owned.session.withdrawn:
                    raise ConflictError(WITHDRAWN)
                async with self._roster.using(message.agent) as started:
                    started.check(question)
                    cast = await started.cast(question)
                    self._runner.check(owned.session, cast, question)
                    result = await self._runner.answer(owned, cast, question, tell, tell)
            except LegateError as error:
                if run_id not in owned.session.queue or isinstance(error, StoreError):
                    raise
                if not (started or isinstance(error, ConflictError)) and self._leaves(
                    message.agent
                ):
                    raise
                pen = SessionPen(owned.stream, self._runner.scopes, await self._core.actor_id())
                reason = self._core.masker()(str(error))
                pen.stage([RunRefused(run_id=run_id, agent=message.agent, error=reason)])
                await pen.commit(sync=True)
                _logger.warning("a queued message is refused: %s", reason)
        self._end(session_id, run_id, result)

    def _end(self, session_id: str, run_id: str, result: Result | None) -> None:
        ends = self._ends.get(session_id, {})
        if end := ends.pop(run_id, None):
            self.unfinished -= 1
            end.set_result(result)
        if not ends:
            self._ends.pop(session_id, None)

    async def _close(self, seconds: float) -> int:
        if self._drains:
            await asyncio.wait(self._drains.values(), timeout=seconds)
        await self._roster.close()
        return self.running


def dispatcher_for(runner: Runner) -> Dispatcher:
    """A server's. On PostgreSQL it shares its work with all workers."""
    if isinstance(runner.core.settings.database, Path):
        return Dispatcher(runner)
    runner.core.log  # noqa: B018  It names the extra that is missing.
    from legate.application.workers.dispatching import SharedDispatcher

    return SharedDispatcher(runner, works=runner.core.settings.worker, serves=True)


async def _there(work: Coroutine[Any, Any, T]) -> T:
    """A caller that leaves does not cut the work short, least of all in the middle of a commit."""
    return await asyncio.shield(asyncio.wrap_future(in_background(work)))
