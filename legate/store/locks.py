"""Locks by name, among tasks, threads and processes."""

import asyncio
import fcntl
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

N = TypeVar("N", bound=Hashable)

_POLL_S = 0.02
_LONGEST_POLL_S = 0.25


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


class Locks(Turns, ABC):
    """Locks among processes too. Each name stands for a number."""

    _tries_unless_waiting = 1

    @asynccontextmanager
    async def hold(self, name: Hashable, wait: bool = True) -> AsyncIterator[None]:
        """Without `wait`, raises Busy rather than wait for another holder."""
        async with super().hold(name, wait):
            number = _number(name)
            for attempt in itertools.count() if wait else range(self._tries_unless_waiting):
                if self._lock(number):
                    break
                await asyncio.sleep(min(_POLL_S * (1 + attempt / 10), _LONGEST_POLL_S))
            else:
                raise Busy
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

    _tries_unless_waiting = 5  # Another process's `is_held` has the byte for an instant.

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._file)

    def _lock(self, number: int, operation: int = fcntl.LOCK_EX) -> bool:
        try:
            fcntl.lockf(self._file, operation | fcntl.LOCK_NB, 1, number)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _unlock(self, number: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, number)

    def _held(self, numbers: Mapping[int, Hashable]) -> list[int]:
        held = []
        for number, name in numbers.items():
            with self._mutex:  # Looking at a byte of this process's own would let go of it.
                if name in self._waiting or not self._lock(number, fcntl.LOCK_SH):
                    held.append(number)
                else:
                    self._unlock(number)
        return held


_open: weakref.WeakValueDictionary[tuple[Hashable, int], Locks] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def only_locks(store: Hashable, make: Callable[[], Locks]) -> Locks:
    """A process has one object a store, so that its tasks know of each other's locks."""
    with _opening:
        key = (store, os.getpid())
        locks = _open[key] = _open.get(key) or make()
        return locks


def locks_at(path: Path) -> Locks:
    """Closing any descriptor of a file would drop all of a process's locks on it."""
    return only_locks(path.resolve(), lambda: _FileLocks(path))


def _number(name: Hashable) -> int:
    return int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:7])
