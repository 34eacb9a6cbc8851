"""The one writer of a process.

No event loop waits for the disk or for another process: a thread does. On SQLite, small appends
that find the database free commit on their loop, together, and leave only the sync to the thread,
which would otherwise compete for the interpreter at every row.
"""

import asyncio
import queue
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from legate import forks
from legate.domain.errors import StoreError
from legate.store.recorder import Append, Conflict, Recorder, StaleKey

_THREAD = "legate-writer"
_MAX_BATCH = 256
_MAX_BYTES_AT_ONCE = 64 * 1024
_BYTES_BETWEEN_CHECKPOINTS = 2 * 1024 * 1024
_BYTES_A_COMMIT = 3 * 4096
_STUCK_S = 5
_STATE = attrgetter("state")
_SYNC = Append((), sync=True)

_Queued = tuple[Append, asyncio.Future[None]]


@dataclass
class _Group:
    """The appends of one round of an event loop."""

    appends: list[Append] = field(default_factory=list)
    size: int = 0
    committed: bool = False


class Writer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._closed = False
        self._start_afresh()
        forks.in_child(self, Writer._start_afresh)

    def _start_afresh(self) -> None:
        """The child of a fork has no thread, and leaves what was queued to its parent."""
        self._groups: dict[asyncio.AbstractEventLoop, _Group] = {}
        self._latest: Callable[[], asyncio.Task[Any] | None] = lambda: None
        self._has_waited = False
        self._bytes_at_once = 0
        self._busy = threading.Lock()
        self._queue: queue.SimpleQueue[_Queued | None] = queue.SimpleQueue()
        self._closing = threading.Lock()
        self._thread: threading.Thread | None = None
        self._busy_since: float | None = None
        self._failed = False

    async def append(self, append: Append) -> None:
        """Return once committed. Raises Conflict if a version or name is taken."""
        loop, size = asyncio.get_running_loop(), sum(map(len, map(_STATE, append.events)))
        if self._recorder.commits_at_once and size <= _MAX_BYTES_AT_ONCE and not append.files:
            # Skip the group commit when the last writer was this task, or has ended.
            task, latest = asyncio.current_task(loop), self._latest()
            is_alone = not self._groups and (not latest or latest is task or latest.done())
            if task and task is not latest:
                self._latest = weakref.ref(task)
            if is_alone and (append.sync or self._has_waited):
                committed, self._has_waited = self._commit_at_once([append], size), append.sync
            else:
                committed, self._has_waited = await self._with_others(loop, append, size), True
            if committed and not append.sync:
                return
            append = _SYNC if committed else append
        future: asyncio.Future[None] = loop.create_future()
        with self._closing:
            if self._closed:
                raise StoreError("the store is closed")
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name=_THREAD, daemon=True)
                self._thread.start()
            self._queue.put((append, future))
        await future

    def check(self) -> None:
        """Raise StoreError if a commit is stuck, or if the last one failed and another would."""
        if (since := self._busy_since) and time.monotonic() - since > _STUCK_S:
            raise StoreError(f"a commit has waited for more than {_STUCK_S} s")
        if self._failed:
            with self._recorder.transaction(write=True) as transaction:
                transaction.execute("INSERT INTO store_origin VALUES (NULL)")
                transaction.execute("DELETE FROM store_origin WHERE origin IS NULL")
            self._recorder.sync()
            self._failed = False

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._queue.put(None)
        # A finaliser can run on any thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    async def _with_others(self, loop: asyncio.AbstractEventLoop, own: Append, size: int) -> bool:
        """Yield to the loop once, and commit together with what its other tasks append."""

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
        """Try to commit on the calling thread. False leaves the appends to the writer thread.

        That thread finds out which append is at fault. It also gets a commit now and then, since
        only it may wait for a checkpoint.
        """
        if not self._busy.acquire(blocking=False):
            return False
        try:
            if self._closed or self._bytes_at_once > _BYTES_BETWEEN_CHECKPOINTS:
                return False
            self._recorder.commit(appends, wait=False)
            self._bytes_at_once += _BYTES_A_COMMIT + size
        except (Conflict, StoreError):
            return False
        finally:
            self._busy.release()
        return True

    def _serve(self) -> None:
        batch: list[_Queued] = []
        while item := self._queue.get():
            batch.append(item)
            if self._queue.empty() or len(batch) == _MAX_BATCH:
                self._busy_since = time.monotonic()
                self._commit(batch)
                batch, self._busy_since = [], None
        if batch:
            self._commit(batch)

    def _commit(self, batch: list[_Queued]) -> None:
        failure, appends = None, [append for append, _ in batch]
        try:
            if all(append is _SYNC for append in appends):
                self._recorder.sync(own=True)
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
        self._failed = isinstance(failure, StoreError)
        for _, future in batch:
            with suppress(RuntimeError):  # The caller's loop has closed.
                future.get_loop().call_soon_threadsafe(_settle, future, failure)


def _settle(future: asyncio.Future[None], failure: Exception | None) -> None:
    if future.cancelled():
        return
    if failure:
        future.set_exception(failure)
    else:
        future.set_result(None)
