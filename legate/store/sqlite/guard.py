"""SQLite's locks, backed by ones that survive whatever else the process does with its files.

SQLite's own are POSIX locks, which go when any code of the process closes one of the store's files.
Another process would then write at the same time, overwrite pages that are being read, or take
itself for the last and delete the write-ahead log. So each has a second lock here:

- While the store is open, shared locks on the bytes that tell SQLite that it is in use.
- While a thread reads, a shared lock on one of SQLite's read marks, which holds checkpoints back.
- While a thread writes or checkpoints, an exclusive lock that only Legate knows of.
"""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from legate import forks
from legate.domain.errors import StoreError
from legate.store.file_locks import EXCLUSIVE, SHARED, Descriptors, Range
from legate.store.keys import sync_folder
from legate.store.locations import folder_for_replaced
from legate.store.recorder import Superseded

BUSY_TIMEOUT_S = 60
SIDE_FILES = ("-wal", "-shm", "-journal")

# In the database file. SQLite's file format fixes the first.
_IN_USE = Range(0x40000002, 510)
_OPENING, _WRITING, _WAITING, _SCRUBBING, _PAUSE = (Range(2**62 + 2 * n) for n in range(5))
# In the `-shm` file. A checkpoint holds the first mark while it copies pages.
_MARKS = Range(123), Range(124)
_INDEX_IN_USE = Range(128)

_POLL_S = 0.001
_LONGEST_POLL_S = 0.008
_CHECKPOINT_MS = 100
_WAL_MODE_AT, _WAL_MODE = 18, b"\2"

_logger = logging.getLogger("legate")


class Busy(StoreError):
    """Another connection holds the store."""


def connect(path: Path) -> sqlite3.Connection:
    """A connection in auto-commit mode, for use by one thread at a time."""
    connection = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA fullfsync = ON")  # A plain fsync on macOS stops at the cache.
    except BaseException:
        connection.close()
        raise
    return connection


class Access:
    """One read or write, for `with`. A fork waits for its end, and so does closing the store.

    One that Ctrl-C cuts short is not used again, and its locks go with it.
    """

    def __init__(self, guard: "Guard") -> None:
        self.busy = forks.lock()
        self.own = Descriptors()
        self.write = self.wait = False
        self._guard = guard

    def __enter__(self) -> None:
        try:
            self.busy.acquire()
            if not self.own.files:
                self._guard.open_files(self.own)
            self._held = self._lock_to_write() if self.write else self._lock_to_read()
        except Busy:
            self._end()
            raise
        except BaseException:
            self._discard()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            if self.own.files:  # A child of this very thread has closed them.
                self._held[0].unlock(self._held[1])
            self._end()
        except BaseException:
            self._discard()
            raise

    def _end(self) -> None:
        self.busy.release()
        self._guard.idle.append(self)

    def _discard(self) -> None:
        self.own.close()
        with suppress(RuntimeError):  # It was not held.
            self.busy.release()

    def _lock_to_read(self) -> tuple[Range, int]:
        """Take a read mark, after pausing for a checkpoint that overlapping reads would starve."""
        file, index = self.own.files
        for _ in range(2 * _CHECKPOINT_MS):
            if not _PAUSE.is_locked(file):
                break
            time.sleep(_POLL_S)
        if _MARKS[0].try_lock(index, SHARED):
            return _MARKS[0], index
        for _ in self._guard.polls():
            for mark in _MARKS:
                if mark.try_lock(index, SHARED):
                    return mark, index
        raise AssertionError

    def _lock_to_write(self) -> tuple[Range, int]:
        """Take the write lock, letting others who wait for it go first."""
        file = self.own.files[0]
        if self.wait and _WAITING.is_locked(file):
            time.sleep(_LONGEST_POLL_S)
        if not _WRITING.try_lock(file, EXCLUSIVE):
            if not self.wait:
                raise Busy("the store is busy")
            _WAITING.try_lock(file, SHARED)
            try:
                self._guard.wait_for(_WRITING, file, EXCLUSIVE)
            finally:
                _WAITING.unlock(file)
        return _WRITING, file


class Guard:
    """The locks of one store. Use a connection only within `reading`, `writing` or `alone`.

    `disconnect` closes all connections. That is done before each fork, since SQLite's record of
    its locks would be wrong in the child.
    """

    def __init__(self, path: Path, disconnect: Callable[[], None]) -> None:
        self.path = path
        self.idle: list[Access] = []
        self._paths = path, Path(f"{path}-shm")
        self._disconnect = disconnect
        self._accesses: WeakSet[Access] = WeakSet()
        self._own = Descriptors()
        self._opened: os.stat_result | None = None
        self._attaching = forks.lock()
        self._closed = False
        forks.before(self, lambda guard: guard._disconnect())

    def reading(self) -> Access:
        return self._access(write=False, wait=True)

    def writing(self, wait: bool = True) -> Access:
        """The write lock. Without `wait`, entering it raises Busy if another writer has it."""
        return self._access(write=True, wait=wait)

    @contextmanager
    def alone(self) -> Iterator[int]:
        """Keep others from opening or closing the store. Gives a descriptor of its file."""
        with self._attaching:
            while True:
                with closing(Descriptors()) as own:
                    self.wait_for(_OPENING, file := own.open(self.path), EXCLUSIVE)
                    if own.is_in_place(file):  # Or it was restored meanwhile.
                        self._set_aside_stale_log(file)
                        yield file
                        return

    @contextmanager
    def scrubbing(self) -> Iterator[int]:
        """Exclude other scrubs, as each holds back the checkpoints that another waits for.

        Gives a descriptor of the database file.
        """
        with closing(Descriptors()) as own:
            self.open_files(own)
            while not _SCRUBBING.try_lock(own.files[0], EXCLUSIVE):
                time.sleep(_LONGEST_POLL_S)
            yield own.files[0]

    @contextmanager
    def checkpointing(self) -> Iterator[sqlite3.Connection]:
        """Within `writing`: a connection that waits briefly for readers, while new ones wait."""
        with closing(Descriptors()) as own, closing(connect(self.path)) as connection:
            connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_MS}")
            _PAUSE.try_lock(own.open(self.path), SHARED)
            yield connection

    def is_open_elsewhere(self, file: int | None = None) -> bool:
        """True if another guard has the store open. Within `alone`, pass its descriptor."""
        return _IN_USE.is_locked(self._own.files[0] if file is None else file)

    def is_in_wal_mode(self, file: int) -> bool:
        return os.pread(file, 1, _WAL_MODE_AT) == _WAL_MODE

    def open_files(self, own: Descriptors) -> None:
        """Open the database file and its `-shm` file. The first call opens the store."""
        with self._attaching:
            if self._closed:
                raise StoreError("the store is closed")
            if not self._own.files:
                self._attach()
            if not all(map(self._own.is_in_place, self._own.files)):
                raise self.replaced()
            for path in self._paths:
                own.open(path)

    def check_unchanged(self) -> None:
        """Raise if the store's file is no longer the one that was opened."""
        with self._attaching:
            if self._own.files and not self._is_ours(self._own.files[0]):
                raise self.replaced()

    def replaced(self) -> Superseded:
        return Superseded(
            f"the files of the store {self.path} were moved or replaced while this process had "
            "them open; start it again"
        )

    def wait_for(self, lock: Range, file: int, mode: int) -> None:
        for _ in self.polls():
            if lock.try_lock(file, mode):
                return

    def polls(self) -> Iterator[None]:
        """Yields after longer and longer pauses, and raises Busy when the time is up."""
        deadline, pause = time.monotonic() + BUSY_TIMEOUT_S, _POLL_S
        while time.monotonic() < deadline:
            yield
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_S)
        raise Busy(f"the store {self.path} has been locked by another for {BUSY_TIMEOUT_S} s")

    def close(self) -> None:
        """Wait for the reads and writes under way. The last to close leaves just one file."""
        with self._attaching:
            self._closed, accesses = True, list(self._accesses)
        for access in accesses:
            if access.busy.acquire(timeout=BUSY_TIMEOUT_S):
                access.own.close()
                access.busy.release()
        with self._attaching, closing(self._own):
            self._disconnect()
            if self._own.files and _OPENING.try_lock(self._own.files[0], EXCLUSIVE):
                self._detach()

    def _access(self, write: bool, wait: bool) -> Access:
        try:
            access = self.idle.pop()
        except IndexError:
            with self._attaching:
                self._accesses.add(access := Access(self))
        access.write, access.wait = write, wait
        return access

    def _is_ours(self, file: int) -> bool:
        """True if the file is still the store. A backup copied over it is not in WAL mode."""
        return self._own.is_in_place(file) and self.is_in_wal_mode(file)

    def _attach(self) -> None:
        """Open the store. SQLite goes first, as it rebuilds `-shm` only if that seems unused."""
        with self.alone() as file, ExitStack() as undo:
            # The child of a fork has had no lock, and knows in memory the store that was here.
            is_same = self._opened and os.path.samestat(self._opened, os.fstat(file))
            if self._opened and not (is_same and self.is_in_wal_mode(file)):
                raise self.replaced()
            with closing(connect(self.path)) as connection:
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
                connection.execute("PRAGMA user_version").fetchall()
                undo.callback(self._own.close)
                for path, in_use in zip(self._paths, (_IN_USE, _INDEX_IN_USE), strict=True):
                    self.wait_for(in_use, self._own.open(path), SHARED)
            self._opened, _ = os.fstat(file), undo.pop_all()

    def _detach(self) -> None:
        """Let SQLite see whether this is the last user, and if so empty and delete its log."""
        file, index = self._own.files
        with suppress(OSError, sqlite3.Error):  # The next to open it finds the log as it is.
            if self._is_ours(file):
                with closing(connect(self.path)):
                    _IN_USE.unlock(file)
                    _INDEX_IN_USE.unlock(index)

    def _set_aside_stale_log(self, file: int) -> None:
        """Move away a replaced store's log, which SQLite would apply to the restored backup."""
        if not self.is_in_wal_mode(file) and Path(f"{self.path}-wal").exists():
            folder = keep_aside(self.path, ("-wal",))
            _logger.warning("the log of the store that was replaced is kept in %s", folder)
            for suffix in ("-shm", "-wal"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)


def keep_aside(path: Path, suffixes: tuple[str, ...]) -> Path:
    """Link some of a store's files into a new folder beside it."""
    folder = folder_for_replaced(path.parent)
    for file in (Path(f"{path}{suffix}") for suffix in suffixes):
        if file.exists():
            (folder / file.name).hardlink_to(file)
    sync_folder(folder)
    return folder
