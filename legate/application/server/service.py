"""What a server or a worker runs besides its requests, from its start to its last run."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from legate.application.agents.service import Agents
from legate.application.periodic import PeriodicTask, repeat
from legate.application.plans.markers import markers
from legate.application.protocols.a2a import Tasks
from legate.application.protocols.messages import Messenger
from legate.application.protocols.openai_chat import Chats
from legate.application.queue.dispatcher import Dispatcher, Role
from legate.application.repositories.sessions import find_session
from legate.application.results import Ticket
from legate.application.runs.approvals import PendingRequests
from legate.application.runs.runner import Runner
from legate.application.runs.status import RunStatus, run_status
from legate.application.server.event_streams import EventStreams
from legate.application.server.readiness import Readiness
from legate.application.server.web_queries import WebQueries
from legate.application.timers.waker import Waker
from legate.application.webhooks.inbound import Receiver
from legate.application.webhooks.outbound import Publisher
from legate.store.recorder import Superseded
from legate.threads import in_thread

if TYPE_CHECKING:
    from legate.application.protocols.agui.inputs import ThreadRequest
    from legate.application.server.agui_thread import Participants, Thread
    from legate.application.settings import Settings
    from legate.application.telemetry.metrics import Metrics
    from legate.application.telemetry.traces import Traces

_COOKIE = "sign-in"

_logger = logging.getLogger("legate")


class Service:
    """The queue, streams and periodic tasks of one serving process. Making it opens the store."""

    def __init__(
        self,
        runner: Runner,
        agents: Agents,
        pending: PendingRequests,
        recover_plans: Callable[[], object],
        role: Role,
    ) -> None:
        self._ctx = ctx = runner.ctx
        ctx.projector  # noqa: B018  A store that will not open fails the start, not a request.
        self.dispatcher = Dispatcher(runner, role)
        self.streams = EventStreams(ctx, self.dispatcher)
        self.readiness = Readiness(ctx, self.dispatcher.pool)
        self.webhooks = Receiver(ctx, self.dispatcher)
        self.messenger = Messenger(ctx, self.dispatcher, agents, pending)
        self.chats = Chats(ctx, self.messenger)
        self.web_queries = WebQueries(ctx)
        self.periodic: dict[str, PeriodicTask] = {"subscriptions cannot be read": self._publish}
        """The tasks to repeat while serving, by the message that is logged if one fails."""
        self.periodic["what is due cannot be woken"] = self._wake
        if role == "server":
            self._repeat("the read models cannot follow the log", self.dispatcher.backend.sweep)
            self._repeat("the store cannot be checked", self._check_store)
        self.failure: Superseded | None = None
        """Why this process can serve no more, and must be started again."""
        self.runs_apart = False
        """True if runs go on the background loop, where none can hold up a request."""
        self._recover_plans = recover_plans
        self._publisher = Publisher(ctx)
        self._waker = Waker(runner, self.dispatcher.agents)
        self._traces: Traces | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def find_run(self, session_id: str, run_id: str) -> tuple[Ticket, RunStatus]:
        """Return a run's ticket and its status. It blocks on SQL."""
        session = find_session(self._ctx.log, session_id)
        return Ticket(session.name, run_id), run_status(self._ctx, session, run_id)

    def seal_cookie(self, value: bytes) -> bytes:
        """Encrypt a browser's sign-in, so that only this store's servers can read it."""
        return self._ctx.log.master_key.wrap(_COOKIE, value)

    def open_cookie(self, sealed: bytes) -> bytes:
        """Undo `seal_cookie`, or raise IntegrityError."""
        return self._ctx.log.master_key.unwrap(_COOKIE, sealed)

    def a2a_tasks(self, agent: str) -> Tasks:
        return Tasks(self._ctx, self.messenger, agent)

    def agui_thread(self, participants: "Participants", request: "ThreadRequest") -> "Thread":
        from legate.application.server.agui_thread import Thread  # A worker needs none of it.

        parts = self._ctx, self.dispatcher, self.messenger, self.streams
        return Thread(*parts, participants, request)

    def serves(self, settings: "Settings") -> bool:
        """True if it runs the messages of the store and application that these settings name."""
        own = self._ctx.settings
        return (own.database, own.app_name) == (settings.database, settings.app_name)

    def enable_telemetry(self, version: str) -> "Metrics":
        """Count metrics, and send traces if a collector is configured. Call it before `start`."""
        from legate.application.telemetry.metrics import Metrics
        from legate.application.telemetry.traces import open_traces

        self._ctx.masker()  # So that log lines before the first run are masked too.
        metrics = Metrics(self._ctx, self.dispatcher)
        self._repeat("the metrics cannot follow the log", metrics.catch_up)
        if traces := open_traces(self._ctx, metrics, version):
            self._repeat("the traces cannot follow the log", traces.send)
            self._traces = traces
        return metrics

    def start(self, loop_lasts: bool) -> None:
        """Start on the running loop, unless it has started. Runs go on that loop if it lasts."""
        if self._tasks and not self._tasks[0].done() and self._tasks[0].get_loop().is_running():
            return
        for task in self._tasks:  # Their loop has stopped, and may yet be run again.
            with suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(task.cancel)
        is_first = not self._tasks
        self._tasks = [
            asyncio.create_task(repeat(*each), context=contextvars.Context())
            for each in self.periodic.items()
        ]
        self.dispatcher.open(self._tasks[0] if loop_lasts and not self.runs_apart else None)
        if is_first and any(markers(self._ctx.settings).glob("*")):
            pool = self.dispatcher.pool
            pool.start(pool.run(self._recover))  # In a slot, so that a drain waits for it.

    async def stop(self) -> None:
        """Let the runs under way finish. Queued messages stay on disk."""
        if self.dispatcher.pool.closing:
            return
        if left := await self.dispatcher.drain(self._ctx.settings.drain_seconds):
            _logger.warning(
                "%d runs have not finished; the next start or another worker resumes them", left
            )
        self._publisher.stop()
        if self._traces:
            self._traces.send_last()

    async def close(self) -> None:
        """Stop, and abandon the runs that are left, as the host is about to close what they use."""
        await self.stop()
        for task in self._tasks:
            task.cancel()

    def _repeat(self, failure: str, blocking: Callable[[], object]) -> None:
        self.periodic[failure] = partial(asyncio.to_thread, blocking)

    async def _publish(self) -> None:
        if self.dispatcher.backend.works and not self.dispatcher.pool.closing:
            await self._publisher.poll()

    async def _wake(self) -> None:
        pool, backend = self.dispatcher.pool, self.dispatcher.backend
        if not pool.closing and (due := await asyncio.to_thread(self._waker.next_due)):
            await pool.call(self._waker.fire_all(due, backend.attend))

    async def _recover(self) -> None:
        try:
            await in_thread(self._recover_plans)
        except Exception:
            _logger.exception("interrupted plans cannot be recovered")

    def _check_store(self) -> None:
        try:
            self._ctx.log.recorder.check_unchanged()
        except Superseded as error:
            self.failure = error
            raise
