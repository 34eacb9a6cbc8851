"""The one writer of a process.

Appends that wait together share a commit, on a thread, so that no event loop waits for the disk or
for another process. On SQLite, a small one that needs no sync and finds the database free commits
at once, which costs less than waking the thread.
"""

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from legate.domain.errors import StoreError
from legate.store.recorder import Append, Conflict, Recorder, StaleKey, WouldWait

_MAX_BATCH = 256
_MAX_BYTES_AT_ONCE = 64 * 1024


_Done = Callable[[Exception | None], None]


class Writer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._impatient = recorder.impatient()
        self._busy = threading.Lock()
        self._queue: queue.SimpleQueue[tuple[Append, _Done] | None] = queue.SimpleQueue()
        self._pid = os.getpid()
        self._closed = False
        self._closing = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="legate-writer", daemon=True)
        self._thread.start()

    async def append(self, append: Append) -> None:
        """Return once committed. Raises Conflict if a version or name is taken."""
        if os.getpid() != self._pid:
            raise StoreError("this store was opened before a fork; open it in the child process")
        if not append.sync and sum(len(row.state) for row in append.events) <= _MAX_BYTES_AT_ONCE:
            await asyncio.sleep(0)  # Every commit lets the loop's other tasks and timers run.
            if self._commit_at_once(append):
                return
        loop = asyncio.get_running_loop()
        future: asyncio.Future[None] = loop.create_future()

        def settle(error: Exception | None) -> None:
            if not future.cancelled():
                future.set_exception(error) if error else future.set_result(None)

        def done(error: Exception | None) -> None:
            with suppress(RuntimeError):  # The caller's loop has closed.
                loop.call_soon_threadsafe(settle, error)

        with self._closing:
            if self._closed:
                raise StoreError("the store is closed")
            self._queue.put((append, done))
        await future

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._queue.put(None)
        if self._thread is not threading.current_thread():  # A finaliser can run on any thread.
            self._thread.join()

    def _commit_at_once(self, append: Append) -> bool:
        if not (self._impatient and self._busy.acquire(blocking=False)):
            return False
        try:
            if self._closed or not self._queue.empty():
                return False
            self._impatient.commit([append])
        except WouldWait:
            return False
        finally:
            self._busy.release()
        return True

    def _serve(self) -> None:
        batch: list[tuple[Append, _Done]] = []
        while item := self._queue.get():
            batch.append(item)
            if self._queue.empty() or len(batch) == _MAX_BATCH:
                self._commit(batch)
                batch = []
        if batch:
            self._commit(batch)
        with self._busy:
            if self._impatient:
                self._impatient.close()

    def _commit(self, batch: list[tuple[Append, _Done]]) -> None:
        failure = None
        try:
            with self._busy:
                self._recorder.commit([append for append, _ in batch])
        except Exception as error:
            if isinstance(error, Conflict | StaleKey) and len(batch) > 1:
                self._commit(batch[: len(batch) // 2])
                self._commit(batch[len(batch) // 2 :])
                return
            failure = error
        for _, done in batch:
            done(failure)
