"""Locks by name, among tasks, threads and processes."""

import asyncio
import hashlib
import itertools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from legate import forks
from legate.store.file_locks import EXCLUSIVE, Descriptors, Range

N = TypeVar("N", bound=Hashable)

_POLL_S = 0.02
_LONGEST_POLL_S = 0.25


class Busy(Exception):
    """The lock has a holder."""


class KeyedLock:
    """Locks within a process, whatever the event loop. Holders follow in the order they came."""

    def __init__(self) -> None:
        self._start_afresh()
        forks.in_child(self, type(self)._start_afresh)

    def _start_afresh(self) -> None:
        """The child of a fork holds nothing that its parent did."""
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
            while self._waiting.get(name):
                turn = self._waiting[name].popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._waiting.pop(name, None)


class Locks(KeyedLock, ABC):
    """Named locks that also exclude other processes. Each name is hashed to a number."""

    @asynccontextmanager
    async def hold(self, name: Hashable, wait: bool = True) -> AsyncIterator[None]:
        """Hold a lock. Without `wait`, raise Busy if it has another holder."""
        async with super().hold(name, wait):
            number = _number(name)
            for attempt in itertools.count():
                if self._lock(number):
                    break
                if not wait:
                    raise Busy
                await asyncio.sleep(min(_POLL_S * (1 + attempt / 10), _LONGEST_POLL_S))
            try:
                yield
            finally:
                self._unlock(number)

    def is_held(self, name: Hashable) -> bool:
        return bool(self.held([name]))

    def held(self, names: Collection[N]) -> set[N]:
        numbers = {_number(name): name for name in names}
        own = {name for name in names if name in self._waiting}
        return own | {numbers[number] for number in self._held(numbers)}

    @abstractmethod
    def _lock(self, number: int) -> bool: ...

    @abstractmethod
    def _unlock(self, number: int) -> None: ...

    @abstractmethod
    def _held(self, numbers: Mapping[int, Hashable]) -> list[int]: ...


class _FileLocks(Locks):
    """Each number is one byte of one file. The system frees a dead process's locks."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._opening = forks.lock()
        self._own = Descriptors()
        self._file()

    def _file(self) -> int:
        with self._opening:
            files = self._own.files
            return files[0] if files else self._own.open(self._path, os.O_RDWR | os.O_CREAT)

    def _lock(self, number: int) -> bool:
        return Range(number).try_lock(self._file(), EXCLUSIVE)

    def _unlock(self, number: int) -> None:
        Range(number).unlock(self._file())

    def _held(self, numbers: Mapping[int, Hashable]) -> list[int]:
        return [number for number in numbers if Range(number).is_locked(self._file())]


_open: weakref.WeakValueDictionary[Hashable, Locks] = weakref.WeakValueDictionary()
_opening = forks.lock()


def only_locks(store: Hashable, make: Callable[[], Locks]) -> Locks:
    """The process's one `Locks` object for a store, so that its tasks see each other's locks."""
    with _opening:
        locks = _open[store] = _open.get(store) or make()
        return locks


def locks_at(path: Path) -> Locks:
    path.touch(0o600)
    found = path.stat()  # By inode, as a store may be deleted and made anew in the same place.
    return only_locks((found.st_dev, found.st_ino), lambda: _FileLocks(path))


def _number(name: Hashable) -> int:
    return int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:7])
