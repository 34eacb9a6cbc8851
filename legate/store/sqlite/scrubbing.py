"""Removing deleted rows from the store's files, while others go on writing.

`secure_delete` zeroes a row where it is. But when SQLite rearranges a page, copies of rows stay in
the page's unused middle, and older versions of pages stay in the write-ahead log. VACUUM would
remove both, and hold up every writer for as long as it takes to copy the store. So the unused
bytes, which SQLite never reads, are zeroed in place.
"""

import os
import sqlite3
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from legate.domain.errors import StoreError
from legate.store.sqlite.guard import BUSY_TIMEOUT_S, Guard, connect

_TREES = "SELECT tbl_name, rootpage FROM sqlite_master WHERE rootpage > 1"
_PAGE_HEADER = struct.Struct(">B2xHHxI")  # type, cells, start of their content, last child
_INTERIOR, _LEAF = (2, 5), (10, 13)
_WAL_HEADER, _FRAME_HEADER = 32, 24
# From here on, an overflow page can begin with the byte that marks a B-tree's page.
_MOST_PAGES = 2**25
_PAUSE_S = 0.2


def scrub(guard: Guard, tables: Sequence[str]) -> None:
    """Zero what was deleted from these tables, their indexes and their FTS5 shadow tables."""
    with guard.scrubbing() as file, ExitStack() as frozen:
        with _emptied_log(guard, frozen, set()) as connection:
            pages = _Pages(file, _pragma(connection, "page_size"))
            roots = [
                root for name, root in connection.execute(_TREES) if name.startswith(tuple(tables))
            ]
            has_pointer_maps = _pragma(connection, "auto_vacuum")
            if unusual := has_pointer_maps or _pragma(connection, "page_count") >= _MOST_PAGES:
                connection.execute("VACUUM")
        for root in () if unusual else roots:
            pages.clean_tree(root)
        os.fsync(file)
        # What was written meanwhile may have come from pages that were not yet clean.
        with _emptied_log(guard, frozen, written := set[int]()) as connection:
            for number in () if unusual else written:
                pages.clean(number)
            # A commit makes every connection drop the pages that it has in memory.
            connection.execute(f"PRAGMA user_version = {_pragma(connection, 'user_version')}")
        os.fsync(file)


@contextmanager
def _emptied_log(
    guard: Guard, frozen: ExitStack, written: set[int]
) -> Iterator[sqlite3.Connection]:
    """Keep other writers out, with the write-ahead log checkpointed and truncated.

    `written` gains the pages that the log held. From the first attempt on, `frozen` is a read that
    keeps others from checkpointing, so that the file stays as it is and no such page is missed.
    """
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while time.monotonic() < deadline:
        with guard.writing():
            frozen.close()
            with guard.checkpointing() as connection:
                _, frames, copied = connection.execute("PRAGMA wal_checkpoint(FULL)").fetchall()[0]
                if is_empty := 0 <= frames == copied:
                    page_size = _pragma(connection, "page_size")
                    written.update(_pages_in_log(guard.path, page_size, frames))
                    is_empty = not _pragma(connection, "wal_checkpoint(TRUNCATE)")
            frozen.enter_context(guard.reading())
            if is_empty:
                with closing(connect(guard.path)) as connection:
                    yield connection
                return
        time.sleep(_PAUSE_S)
    raise StoreError(f"a reader keeps {guard.path}-wal from being emptied")


def _pages_in_log(path: Path, page_size: int, frames: int) -> Iterator[int]:
    with Path(f"{path}-wal").open("rb", buffering=0) as log:
        for frame in range(frames):
            start = _WAL_HEADER + frame * (_FRAME_HEADER + page_size)
            yield int.from_bytes(os.pread(log.fileno(), 4, start))


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])


class _Pages:
    def __init__(self, file: int, size: int) -> None:
        self._file = file
        self._size = size

    def clean_tree(self, root: int) -> None:
        left, seen = [root], set()
        while left:
            if (number := left.pop()) not in seen:  # A damaged tree may have a loop.
                seen.add(number)
                left += self.clean(number)

    def clean(self, number: int) -> list[int]:
        """Zero the bytes between a page's cell pointers and its cells. Gives its children."""
        offset = (number - 1) * self._size
        page = os.pread(self._file, self._size, offset) if number > 1 else b""
        if len(page) < self._size or page[0] not in (*_INTERIOR, *_LEAF):
            return []
        kind, cells, content, last_child = _PAGE_HEADER.unpack_from(page)
        pointers = 12 if kind in _INTERIOR else 8
        start, end = pointers + 2 * cells, content or 65536
        if not start <= end <= self._size:
            return []
        if page[start:end] != (zeros := bytes(end - start)):
            os.pwrite(self._file, zeros, offset + start)
        if kind in _LEAF:
            return []
        places = struct.unpack_from(f">{cells}H", page, pointers)
        return [*(int.from_bytes(page[at : at + 4]) for at in places), last_child]
