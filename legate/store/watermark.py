"""The last event that was acknowledged, kept in a file apart from the database.

It is written after the sync that made the event durable, and is never synced itself. So it may be
behind the log after a power cut, but never ahead of it. Each process has a line of its own, and
need not wait for another.
"""

import itertools
import logging
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from legate import forks
from legate.domain.errors import StoreError
from legate.store.file_locks import EXCLUSIVE, Descriptors, Range

_WIDTH = 128
_UNWRITABLE = "the watermark %s cannot be written (%s), so a loss of events may go unnoticed"

_logger = logging.getLogger("legate")


class Mark(NamedTuple):
    """An event's position and its hash, in hex."""

    position: int
    hash: str


class Line(NamedTuple):
    """A process's last mark, with the store's generation and identity at that time."""

    generation: int
    identity: str
    mark: Mark


class Watermark:
    def __init__(self, path: Path, generation: int, identity: Callable[[], str]) -> None:
        self._identify = identity
        self._identity = ""
        self._path = path
        self._generation = generation
        self._writing = forks.lock()
        self._own = Descriptors()
        self._offset = 0
        self._position = 0
        self._has_warned = False

    def advance(self, mark: Mark) -> None:
        """Note the mark. A failure is only logged, since its events are committed."""
        with self._writing:
            try:
                if mark.position > self._position:
                    self._write(mark)
            except OSError as error:
                if not self._has_warned:
                    _logger.warning(_UNWRITABLE, self._path, error.strerror)
                self._has_warned = True

    def highest(self) -> Mark:
        """The highest mark of any process on this machine, in this generation."""
        marks = (
            line.mark for line in read_lines(self._path) if line.generation == self._generation
        )
        return max(marks, default=Mark(0, ""))

    def close(self) -> None:
        with self._writing:
            self._own.close()

    def _write(self, mark: Mark) -> None:
        if not self._own.files:
            self._take_line()
        text = f"{self._generation} {self._identity} {mark.position} {mark.hash}".encode()
        line = b"%s %08x" % (text, zlib.crc32(text))
        os.pwrite(self._own.files[0], line.ljust(_WIDTH - 1) + b"\n", self._offset)
        self._position = mark.position

    def _take_line(self) -> None:
        self._identity = self._identify()
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        file = self._own.open(self._path, os.O_RDWR | os.O_CREAT)
        lines = itertools.count(0, _WIDTH)
        self._offset = next(at for at in lines if Range(at).try_lock(file, EXCLUSIVE))


def read_lines(path: Path) -> list[Line]:
    """Read a watermark file, skipping lines that a power cut or a running write has torn."""
    try:
        content, lines = path.read_bytes() if path.is_file() else b"", []
    except OSError as error:
        raise StoreError(f"the watermark {path} cannot be read: {error.strerror}") from None
    for start in range(0, len(content), _WIDTH):
        text, _, check = content[start : start + _WIDTH].rstrip().rpartition(b" ")
        if text and check == b"%08x" % zlib.crc32(text):
            generation, identity, position, link = text.decode().split(" ")
            lines.append(Line(int(generation), identity, Mark(int(position), link)))
    return lines
