"""Locks on a file's bytes that belong to one descriptor.

A process loses all its POSIX locks on a file when it closes any descriptor of that file, as a tool
that reads the store's folder does. These, open file description locks, last until their own is
closed. The two kinds conflict with each other, even within a process.
"""

import fcntl
import os
import struct
import sys
from pathlib import Path

from legate import forks

SHARED, EXCLUSIVE = fcntl.F_RDLCK, fcntl.F_WRLCK

if sys.platform == "darwin":
    _SET, _GET = 90, 92  # Python does not name F_OFD_SETLK and F_OFD_GETLK there.
    _FLOCK, _TYPE = struct.Struct("qqihh"), 3

    def _request(mode: int, start: int, length: int) -> bytes:
        return _FLOCK.pack(start, length, 0, mode, os.SEEK_SET)
else:
    _SET, _GET = fcntl.F_OFD_SETLK, fcntl.F_OFD_GETLK
    _FLOCK, _TYPE = struct.Struct("hhqqi0q"), 0

    def _request(mode: int, start: int, length: int) -> bytes:
        return _FLOCK.pack(mode, os.SEEK_SET, start, length, 0)


class Range:
    """Bytes of a file, which need not exist."""

    def __init__(self, start: int, length: int = 1) -> None:
        # Packed once, as every read and write of the store takes and releases a lock.
        self._requests = {
            SHARED: _request(SHARED, start, length),
            EXCLUSIVE: _request(EXCLUSIVE, start, length),
        }
        self._release = _request(fcntl.F_UNLCK, start, length)

    def try_lock(self, file: int, mode: int) -> bool:
        try:
            fcntl.fcntl(file, _SET, self._requests[mode])
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock(self, file: int) -> None:
        fcntl.fcntl(file, _SET, self._release)

    def is_locked(self, file: int) -> bool:
        """True if any other descriptor has a lock on these bytes."""
        found = _FLOCK.unpack(fcntl.fcntl(file, _GET, self._requests[EXCLUSIVE]))
        return bool(found[_TYPE] != fcntl.F_UNLCK)


class Descriptors:
    """Open files, which are closed with this object, and in the child of a fork.

    A child that kept them would keep its parent's locks alive.
    """

    def __init__(self) -> None:
        self.files: list[int] = []
        self._opened: dict[int, tuple[str, os.stat_result]] = {}
        forks.in_child(self, Descriptors.close)

    def open(self, path: Path | str, flags: int = os.O_RDWR) -> int:
        self.files.append(file := os.open(path, flags, 0o600))
        self._opened[file] = str(path), os.fstat(file)
        return file

    def is_in_place(self, file: int) -> bool:
        """True if the path that a descriptor was opened by still leads to the same file."""
        path, opened = self._opened[file]
        try:
            return os.path.samestat(opened, os.stat(path))  # noqa: PTH116
        except FileNotFoundError:
            return False

    def close(self) -> None:
        while self.files:
            os.close(self.files.pop())

    def __del__(self) -> None:
        self.close()
