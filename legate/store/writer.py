"""The one writer of a process.

No event loop waits for the disk or for another process: a thread does. On SQLite, small appends
that find the database free commit on their loop, together, and leave only the sync to the thread,
which would otherwise compete for the interpreter at every row.
"""

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from legate.domain.errors import StoreError
from legate.store.recorder import Append, Conflict, Recorder, StaleKey

_MAX_BATCH = 256
_MAX_BYTES_AT_ONCE = 64 * 1024
_BYTES_BETWEEN_CHECKPOINTS = 2 * 1024 * 1024
_BYTES_A_COMMIT = 3 * 4096
_SYNC = Append((), sync=True)

_Done = Callable[[Exception | None], None]


@dataclass
class _Group:
    """The appends of one round of an event loop."""

    appends: list[Append] = field(default_factory=list)
    size: int = 0
    committed: bool = False


class Writer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._impatient = recorder.impatient()
        self._groups: dict[asyncio.AbstractEventLoop, _Group] = {}
        self._latest = 0
        self._has_waited = False
        self._bytes_at_once = 0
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
        loop, size = asyncio.get_running_loop(), sum([len(row.state) for row in append.events])
        if self._impatient and size <= _MAX_BYTES_AT_ONCE:
            # A task that has just waited, and that none has followed, has no one to wait for.
            task = id(asyncio.current_task(loop))
            is_alone, self._latest = self._latest == task and not self._groups, task
            if is_alone and (append.sync or self._has_waited):
                committed, self._has_waited = self._commit_at_once([append], size), append.sync
            else:
                committed, self._has_waited = await self._with_others(loop, append, size), True
            if committed and not append.sync:
                return
            append = _SYNC if committed else append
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

    async def _with_others(self, loop: asyncio.AbstractEventLoop, own: Append, size: int) -> bool:
        """It lets the loop's other tasks and timers run, and commits with what they append."""

        def commit() -> None:
            group = self._groups.pop(loop)
            group.committed = self._commit_at_once(group.appends, group.size)

        if not (group := self._groups.get(loop)):
            group = self._groups[loop] = _Group()
            loop.call_soon(commit)
        group.appends.append(own)
        group.size += size
        await asyncio.sleep(0)
        return group.committed

    def _commit_at_once(self, appends: list[Append], size: int) -> bool:
        """What fails here goes to the thread, which finds out whose fault it is.

        So does a commit now and then, since only the thread's may wait for a checkpoint.
        """
        if not (self._impatient and self._busy.acquire(blocking=False)):
            return False
        try:
            if self._closed or self._bytes_at_once > _BYTES_BETWEEN_CHECKPOINTS:
                return False
            self._impatient.commit(appends)
            self._bytes_at_once += _BYTES_A_COMMIT + size
        except (Conflict, StoreError):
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
        failure, appends = None, [append for append, _ in batch]
        try:
            if all(append is _SYNC for append in appends):
                self._recorder.sync()
            else:
                with self._busy:
                    self._bytes_at_once = 0
                    self._recorder.commit(appends)
        except Exception as error:
            if isinstance(error, Conflict | StaleKey) and len(batch) > 1:
                self._commit(batch[: len(batch) // 2])
                self._commit(batch[len(batch) // 2 :])
                return
            failure = error
        for _, done in batch:
            done(failure)
