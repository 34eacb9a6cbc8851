"""Run the queued messages of sessions, each session's in order."""

import asyncio
import contextvars
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from legate.application import logs
from legate.application.actors import acting_as
from legate.application.binding.cache import ActiveAgentCache
from legate.application.binding.lookup import BY_NAME, check_serves, is_personal
from legate.application.context import AppContext
from legate.application.queue.notifications import RunEventBus
from legate.application.repositories.agents import open_agent
from legate.application.results import Result
from legate.application.runs.leases import SessionLease
from legate.application.runs.pool import RunPool
from legate.application.runs.runner import Runner
from legate.application.runs.suspension import due_follow_up, wait_kinds
from legate.application.runs.triggers import Trigger, bind_to_go_on
from legate.domain.errors import ConflictError, LegateError, NotFoundError, Overloaded, StoreError
from legate.domain.session import commands
from legate.domain.session.aggregate import Session
from legate.domain.session.events import FollowUp
from legate.domain.session.lifecycle import Action, Refuse, Resume, Start, next_in_queue
from legate.domain.session.requests import RunRequest
from legate.projections.records import Event
from legate.runtime.environment import BoundAgent

_logger = logging.getLogger("legate")


@dataclass
class _Dequeue(Trigger):
    """One drain of a session's queue. It resumes each run once, and refuses what cannot start."""

    ctx: AppContext
    agents: ActiveAgentCache
    shared: bool
    action: Action | None = None
    run_id: str = ""
    has_more: bool = False
    resumed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)

    def next_action(self, session: Session, blocked: bool) -> Action | None:
        run_id = session.run.id if session.run else ""
        due = due_follow_up(self.ctx.log, session)
        if due and due.follows and due.follows.id in self.resumed:
            due = None
        blocked = blocked or run_id in self.resumed
        kinds = wait_kinds(self.ctx.log, session.open_run)
        self.action = next_in_queue(session, blocked, self.failed, due, kinds)
        match self.action:
            case Resume():
                self.resumed.add(run_id)
            case Start(request):
                run_id = request.run_id
                if request.follows:
                    self.resumed |= {request.follows.id, run_id}
            case Refuse():
                run_id = self.action.run_id
        self.run_id, self.has_more = run_id, self.action is not None
        return self.action

    @asynccontextmanager
    async def bind(self, lease: SessionLease, action: Action) -> AsyncIterator[BoundAgent]:
        session = lease.session
        with logs.about(session.name, self.run_id):
            if not isinstance(action, Start) or action.request.follows:
                async with bind_to_go_on(self.ctx, session, action, None, complete=True) as agent:
                    yield agent
                return
            request, message, active = action.request, session.queue[self.run_id], None
            try:
                with acting_as(message.by):
                    async with self.agents.using(message.agent) as active:
                        active.check(request)
                        check_serves(self.ctx, active.agent_spec, session, request.user_id)
                        agent, app_name = await active.bind(request), self.ctx.settings.app_name
                        commands.check_accepts(session, request, agent.blueprint, app_name)
                        is_own = is_personal(self.ctx, active.agent_spec)
                        yield agent if is_own else replace(agent, instances=BY_NAME)
            except LegateError as error:
                is_bound = active is not None or isinstance(error, ConflictError)
                if message.run_id in session.queue and (
                    is_bound or not self._leaves(message.agent)
                ):
                    self.failed[message.run_id] = str(error)
                raise
            self.has_more = bool(session.queue or session.deferred)

    def _leaves(self, agent: str) -> bool:
        """True if another worker may be able to start an agent that this one cannot."""
        return self.shared and open_agent(self.ctx, agent).aggregate.exists


@dataclass
class Worker:
    """Drains queues on the pool's loop. The log is the only queue: this keeps just the tasks."""

    runner: Runner
    pool: RunPool
    agents: ActiveAgentCache
    events: RunEventBus
    shared: bool = False
    """True if other processes take work from the same queues."""
    on_result: Callable[[str, str, Result | None], None] = lambda session_id, run_id, result: None
    """Told when a run has finished or waits, and with None when a message was refused."""
    draining: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _woken: set[str] = field(default_factory=set)

    def wake(self, session_id: str) -> asyncio.Task[None]:
        """Have the session looked at again. The task ends when it has nothing left to do."""
        self._woken.add(session_id)
        if session_id not in self.draining:
            work = self._drain(session_id)
            self.draining[session_id] = asyncio.create_task(work, context=contextvars.Context())
        return self.draining[session_id]

    async def _drain(self, session_id: str) -> None:
        def tell(item: Event | str) -> None:
            self.events.tell(session_id, trigger.run_id, item)

        trigger = _Dequeue(self.runner.ctx, self.agents, self.shared, on_event=tell, on_text=tell)
        with self.pool.current("inline"), acting_as("server"), logs.about(session_id):
            try:
                while session_id in self._woken:
                    self._woken.discard(session_id)
                    if await self._step(session_id, trigger):
                        self._woken.add(session_id)
            except Overloaded:  # The server is stopping.
                pass
            except Exception as error:  # The queue is on disk, and the next sweep tries again.
                is_bug = not isinstance(error, LegateError)
                _logger.error("the session cannot go on: %s", error, exc_info=is_bug)
            finally:
                del self.draining[session_id]
                self._woken.discard(session_id)
                self.events.forget(session_id)

    async def _step(self, session_id: str, trigger: _Dequeue) -> bool:
        """Advance the session once. Returns whether there may be more to do."""
        trigger.action = None
        try:
            result = await self.runner.advance(session_id, trigger)
        except (StoreError, Overloaded):
            raise
        except LegateError as error:
            match trigger.action:
                case Resume() | Start(RunRequest(follows=FollowUp())):
                    with logs.about(session_id, trigger.run_id):
                        _logger.warning("the run is not resumed: %s", error)
                    return True
                case Start() if trigger.run_id in trigger.failed:
                    return True
                case None if isinstance(error, NotFoundError):  # It has been erased.
                    return False
            raise
        match trigger.action:
            case Start():
                self.on_result(session_id, trigger.run_id, result)
            case Refuse(run_id, reason):
                with logs.about(session_id, run_id):
                    # Whoever read a consent's link here could give that user their own account.
                    told = re.sub(r"(?<=[?&]state=)[\w-]+", "[secret]", reason)
                    _logger.warning("a queued message is refused: %s", told)
                self.on_result(session_id, run_id, None)
        return trigger.has_more
