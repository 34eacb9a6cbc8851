"""Locks by name, among tasks, threads and processes. The system frees a dead process's locks."""

import asyncio
import fcntl
import hashlib
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path

_POLL_S = 0.02


class Busy(Exception):
    """The lock has a holder."""


class Turns:
    """Locks within a process, whatever the event loop. Holders follow in the order they came."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiting: dict[Hashable, deque[Future[None]]] = {}

    @asynccontextmanager
    async def hold(self, name: Hashable, wait: bool = True) -> AsyncIterator[None]:
        await self._take(name, wait)
        try:
            yield
        finally:
            self._pass_on(name)

    async def _take(self, name: Hashable, wait: bool) -> None:
        with self._mutex:
            if name not in self._waiting:
                self._waiting[name] = deque()
                return
            if not wait:
                raise Busy
            turn: Future[None] = Future()
            self._waiting[name].append(turn)
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            if not turn.cancel():  # The turn came just as the waiter left.
                self._pass_on(name)
            raise

    def _pass_on(self, name: Hashable) -> None:
        with self._mutex:
            while self._waiting[name]:
                turn = self._waiting[name].popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            del self._waiting[name]


class Locks(Turns):
    """Locks among processes too. Each name is one byte of one file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._file)

    @asynccontextmanager
    async def hold(self, name: Hashable, wait: bool = True) -> AsyncIterator[None]:
        """Without `wait`, raises Busy rather than wait for another holder."""
        async with super().hold(name, wait):
            # Another process's `is_held` has the byte for an instant, hence a few tries.
            tries = itertools.count() if wait else range(5)
            for _ in tries:
                if self._lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    break
                await asyncio.sleep(_POLL_S)
            else:
                raise Busy
            try:
                yield
            finally:
                self._lock(name, fcntl.LOCK_UN)

    def is_held(self, name: Hashable) -> bool:
        with self._mutex:
            if name in self._waiting or not self._lock(name, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return True
            self._lock(name, fcntl.LOCK_UN)
            return False

    def _lock(self, name: Hashable, operation: int) -> bool:
        offset = int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:7])
        try:
            fcntl.lockf(self._file, operation, 1, offset)
        except (BlockingIOError, PermissionError):
            return False
        return True


_open: weakref.WeakValueDictionary[tuple[Path, int], Locks] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def locks_at(path: Path) -> Locks:
    """One object a file, since closing any of its descriptors drops all of a process's locks."""
    with _opening:
        key = (path.resolve(), os.getpid())
        locks = _open[key] = _open.get(key) or Locks(path)
        return locks
