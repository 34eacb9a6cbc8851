"""Merging FTS5's index into one segment, which is what removes a deleted message's words from it.

It is done in short steps, so that other writers get their turns.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from sqlalchemy import Connection

Writing = Callable[[], AbstractContextManager[Connection]]
"""Gives a connection in a transaction that may write, and commits that."""

_PAGES_A_STEP = 200
_USUAL_LEVELS = 32
_STRUCTURE = "SELECT block FROM message_search_data WHERE id = 10"
_INSERT = "INSERT INTO message_search (message_search, rowid, text, calls) VALUES (?, 0, 'x', '')"


class _Level(NamedTuple):
    """`merging` counts the segments that are being merged. Each has three numbers."""

    merging: int
    segments: list[int]


class _Structure(NamedTuple):
    """The record that lists the index's segments, as SQLite's `fts5_index.c` lays it out."""

    cookie: bytes
    segments: int
    writes: int
    levels: list[_Level]


def merge_index(writing: Writing) -> None:
    with writing() as connection:
        _command(connection, "usermerge", 2)  # Or a step could find nothing to do.
        _add_segment(connection)
        while _read(connection).segments < 2:  # A single one is never rewritten.
            _add_segment(connection)
        _write(connection, _without_spare_levels(_read(connection)))
        _command(connection, "merge", -_PAGES_A_STEP)
    while True:
        with writing() as connection:
            if not any(level.merging for level in _read(connection).levels):
                return
            _command(connection, "merge", _PAGES_A_STEP)


def _without_spare_levels(structure: _Structure) -> _Structure:
    """Newer versions of SQLite keep deleted words if there are levels above the oldest segment.

    Older ones add two levels at each full merge, and call 2,000 of them malformed.
    """
    numbered = enumerate(structure.levels)
    levels = [level for number, level in numbered if level.segments or number < _USUAL_LEVELS]
    while not levels[-1].segments:
        levels.pop()
    return structure._replace(levels=levels)


def _add_segment(connection: Connection) -> None:
    """Add a segment. The savepoint flushes it, and makes this connection reread the structure."""
    connection.exec_driver_sql(_INSERT, [(None,), ("delete",)])
    connection.exec_driver_sql("SAVEPOINT flushed")


def _command(connection: Connection, name: str, argument: int) -> None:
    statement = "INSERT INTO message_search (message_search, rank) VALUES (?, ?)"
    connection.exec_driver_sql(statement, (name, argument))


def _read(connection: Connection) -> _Structure:
    record: bytes = connection.exec_driver_sql(_STRUCTURE).scalar_one()
    numbers = _varints(record[4:])
    depth, segments, writes = next(numbers), next(numbers), next(numbers)
    levels = [
        _Level(next(numbers), [next(numbers) for _ in range(3 * next(numbers))])
        for _ in range(depth)
    ]
    return _Structure(record[:4], segments, writes, levels)


def _write(connection: Connection, structure: _Structure) -> None:
    numbers = [len(structure.levels), structure.segments, structure.writes]
    for level in structure.levels:
        numbers += [level.merging, len(level.segments) // 3, *level.segments]
    record = structure.cookie + b"".join(map(_varint, numbers))
    connection.exec_driver_sql("UPDATE message_search_data SET block = ? WHERE id = 10", (record,))


def _varints(record: bytes) -> Iterator[int]:
    number = 0
    for byte in record:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            yield number
            number = 0


def _varint(number: int) -> bytes:
    groups = [number & 0x7F]
    while number := number >> 7:
        groups.append(number & 0x7F | 0x80)
    return bytes(reversed(groups))
