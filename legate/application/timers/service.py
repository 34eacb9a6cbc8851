"""What is due, and waking it where no server runs."""

import asyncio
import builtins
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from legate.application.arguments import type_checked
from legate.application.binding.cache import ActiveAgentCache
from legate.application.queue.notifications import RunEventBus
from legate.application.queue.worker import Worker
from legate.application.repositories.sessions import read_session
from legate.application.results import Result
from legate.application.runs.pool import RunPool
from legate.application.runs.runner import Runner
from legate.application.runs.suspension import result_of
from legate.application.sync import blocking, threaded
from legate.application.timers.waker import Waker, due_by
from legate.projections.records import Timer

_AT_ONCE = 8


@type_checked
class Timers:
    """Sleeps, requests that expire, and schedules' ticks. A server wakes them by itself."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def due(self) -> builtins.list[Timer]:
        """What should have happened by now, oldest first."""
        return due_by(self._runner.ctx, datetime.now(UTC))

    async def wake_async(self) -> builtins.list[Result]:
        """Go on with all that is due, in this process, and return how those runs stand.

        What this process lacks the code for is logged, and stays due.
        """
        return await wake(self._runner, await asyncio.to_thread(self.due))

    due_async = threaded(due)
    wake = blocking(wake_async)


async def wake(
    runner: Runner, due: Sequence[Timer], may_begin: Callable[[], bool] = lambda: True
) -> list[Result]:
    """Fire timers for as long as `may_begin`, and drain their sessions on this loop."""
    ctx, agents = runner.ctx, ActiveAgentCache(runner.ctx)
    waker, waiting = Waker(runner, agents), iter(due)
    worker = Worker(runner, RunPool(_AT_ONCE), agents, RunEventBus(), shared=True)
    woken = dict[str, None]()

    async def take_turns() -> None:
        while may_begin() and (timer := next(waiting, None)):
            session_id = await waker.fire(timer)
            # A live owner sees the event itself, and might keep this caller for long.
            if session_id and (
                session_id in worker.draining or not ctx.log.locks.is_held(session_id)
            ):
                woken[session_id] = None
                await worker.wake(session_id)

    try:
        await asyncio.gather(*(take_turns() for _ in range(_AT_ONCE)))
    finally:
        await agents.close()
    sessions = (read_session(ctx.log, each) for each in woken)
    return [result_of(ctx.log, each) for each in sessions if each.run]
