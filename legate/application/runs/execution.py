"""Drive a leased run until it finishes, or until all that is left of it waits."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from legate.application.runs.leases import SessionLease
from legate.application.runs.writer import SessionWriter
from legate.domain.errors import ConflictError, StoreError
from legate.domain.session import commands
from legate.domain.session.run import has_outcome
from legate.runtime.environment import LiveEnvironment
from legate.runtime.journal import Diverged, Journal, Parked
from legate.runtime.run import drive

POLL_S = 0.25
WAITS_FOR_WRITE = "the run is cancelled, and waits for a write that has begun to finish"

_logger = logging.getLogger("legate")


async def run_shielded(work: Coroutine[Any, Any, None], journal: Journal) -> None:
    """Run in a task of its own, so that a cancelled caller still leaves the run finished."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        journal.stop("cancelled")
        if journal.finishing:
            _logger.warning("%s; ending the process leaves its outcome unknown", WAITS_FOR_WRITE)
        while not task.done():  # The lock must outlast the run, however often this is cancelled.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.result()
        raise


async def finish_or_suspend(
    lease: SessionLease, journal: Journal, writer: SessionWriter, environment: LiveEnvironment
) -> None:
    run, began = journal.run, time.monotonic()
    with _watching(journal, writer, environment.bound.blueprint.definition.timeout):
        while True:
            try:
                return await drive(journal, lease.digests, environment)
            except Parked as parked:
                needs, barred = parked.needs, parked.barred
            except Diverged:
                raise ConflictError(
                    "the run does not replay, so it cannot go on; `legate session replay` shows "
                    "where, and `legate session cancel` ends it"
                ) from None
            await writer.commit()
            writer.look_for_others()
            waiting = (address for address, step in run.steps.items() if not has_outcome(step))
            stopped = any(map(journal.stopping, [(), *waiting]))
            if not (stopped or (run.has_decisions and not needs)):
                break
    elapsed_ms = round((time.monotonic() - began) * 1000)
    writer.stage(commands.suspend(lease.session, elapsed_ms, needs, barred))
    await writer.commit(sync=True)
    return None


@contextmanager
def _watching(journal: Journal, writer: SessionWriter, timeout: float | None) -> Iterator[None]:
    """Stop the run when its time is up, or when any process asks for that."""
    loop = asyncio.get_running_loop()

    def poll() -> None:
        with suppress(StoreError):  # The next commit reports it.
            writer.look_for_others()
        if journal.run.cancel_requested:
            journal.stop("cancelled")
        timers[0] = loop.call_later(POLL_S, poll)

    timers = [loop.call_later(POLL_S, poll)]
    if timeout:
        left = timeout - journal.run.active_ms / 1000
        timers.append(loop.call_later(left, journal.stop, "timeout"))
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
