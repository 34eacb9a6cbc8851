"""Stop the command that is at work on a plan, from any process.

The request is an event in the plan's stream, which is appended without the plan's lock.
"""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from legate.application.context import AppContext
from legate.application.plans.progress import is_running
from legate.domain.change_plan import commands
from legate.domain.change_plan.aggregate import UNFINISHED, ChangePlan
from legate.domain.change_plan.events import StopRequested
from legate.domain.errors import ConflictError, LegateError
from legate.store.log import Log
from legate.store.stream import Stream

_POLL_S = 0.1
_PATIENCE_S = 30


def stop(ctx: AppContext, stream: Stream[ChangePlan]) -> None:
    """Request a stop if a command is at work on the plan, and wait a while for it to end."""
    plan, deadline = stream.aggregate, time.monotonic() + _PATIENCE_S
    commands.require(plan, "stop")
    if not is_running(ctx.log, plan.id):
        return
    ctx.execute_masked(stream, commands.request_stop)
    while is_running(ctx.log, plan.id) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    stream.refresh()
    if plan.status in (*UNFINISHED, "applied"):
        raise ConflictError(f"the apply of plan {plan.id} had begun, so it was not stopped")


class StopSignal:
    """Tells a command of the requests to stop that come after its plan was loaded."""

    def __init__(self, log: Log, stream: Stream[ChangePlan]) -> None:
        self._log = log
        self._stream_id = stream.id
        self._since = stream.version

    def is_set(self) -> bool:
        latest = self._log.recorder.latest_seq(self._stream_id, StopRequested.topic, None)
        return (latest or 0) > self._since

    @contextmanager
    def watching(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """From a request until the block ends, keep calling `interrupt` on another thread."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_POLL_S):
                with suppress(LegateError):  # The command meets a lasting fault by itself.
                    if self.is_set():
                        interrupt()

        thread = threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
