"""Taking an owned run as far as it goes: to its end, or until nothing is in flight."""

import asyncio
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from legate.application.owning import Owned
from legate.application.recording import SessionPen
from legate.domain.errors import ConflictError, StoreError
from legate.domain.events import RunSuspended
from legate.domain.run import has_outcome
from legate.runtime.effects import Effects
from legate.runtime.journal import Diverged, Journal, Parked
from legate.runtime.run import drive

POLL_S = 0.25


async def see_through(work: Coroutine[Any, Any, None], journal: Journal) -> None:
    """In a task of its own, so that a cancelled caller still leaves the run finished."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        journal.stop("cancelled")
        while not task.done():  # The lock must outlast the run, however often this is cancelled.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.result()
        raise


async def finish_or_suspend(
    owned: Owned, journal: Journal, pen: SessionPen, effects: Effects
) -> None:
    run, began = journal.run, time.monotonic()
    with _watching(journal, pen, effects.cast.blueprint.definition.timeout):
        while True:
            try:
                return await drive(journal, owned.digests, effects)
            except Parked as parked:
                needs = parked.needs
            except Diverged:
                raise ConflictError(
                    "the run does not replay, so it cannot go on; `legate session replay` shows "
                    "where, and `legate session cancel` ends it"
                ) from None
            await pen.commit()
            pen.look_for_others()
            waiting = (address for address, step in run.steps.items() if not has_outcome(step))
            stopped = any(map(journal.stopping, [(), *waiting]))
            if not (stopped or (run.has_decisions and not needs)):
                break
    suspended = RunSuspended(
        run_id=run.id,
        active_ms=run.active_ms + round((time.monotonic() - began) * 1000),
        needs=needs,
        children_ms=tuple(run.children_ms.items()),
    )
    pen.stage([suspended])
    await pen.commit(sync=True)
    return None


@contextmanager
def _watching(journal: Journal, pen: SessionPen, timeout: float | None) -> Iterator[None]:
    """Stop the run when its time is up, or when any process asks for that."""
    loop = asyncio.get_running_loop()

    def poll() -> None:
        with suppress(StoreError):  # The next commit reports it.
            pen.look_for_others()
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
