"""Cut a parsed diff into pages, with the changed rows of a database as tables."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from legate.formatting.diffs import Diff, File, Hunk, Line, body_line

PAGE_SIZE = 500
"""How many rows and lines a page has."""

_LINES_A_ROW = {"updated": 2, "deleted": 1, "inserted": 1}
_SEPARATOR = re.compile(r"\s*[{:,]\s*")
_decode = json.JSONDecoder(parse_int=str).raw_decode

Row = dict[str, str]
"""A row's values by column, each as the JSON text that the diff has for it."""


class Update(NamedTuple):
    """An updated row: the columns that identify it, and each other one's old and new value."""

    key: Row
    changes: list[tuple[str, str, str]]


@dataclass(frozen=True)
class Section:
    """A file's lines, or else the rows of one `hunk` of a table."""

    file: File
    hunk: Hunk | None
    start: int
    """How many rows and lines come before it."""
    size: int

    @property
    def page(self) -> int:
        return self.start // PAGE_SIZE + 1


@dataclass(frozen=True)
class Excerpt:
    """What one page has of a section: its items from `start` to `end`, in one of three forms."""

    section: Section
    start: int
    end: int
    content: list[Line] | list[Update] | list[Row]

    @property
    def form(self) -> str:
        return {Line: "lines", Update: "updates", dict: "rows"}[type(self.content[0])]

    @property
    def columns(self) -> list[str]:
        rows = (row for row in self.content if isinstance(row, dict))
        return list(dict.fromkeys(column for row in rows for column in row))


class Pages:
    """A diff's pages. The statements come first, and only the page asked for is laid out."""

    def __init__(self, diff: Diff) -> None:
        self.notes = diff.notes
        self.sections: list[Section] = []
        total = 0
        for file in diff.statements_first:
            for hunk, size in _parts(file):
                self.sections.append(Section(file, hunk, total, size))
                total += size
        self.count = max(-(-total // PAGE_SIZE), 1)

    def page(self, number: int) -> Iterator[Excerpt]:
        first = (number - 1) * PAGE_SIZE
        for each in self.sections:
            start, end = max(first - each.start, 0), min(first + PAGE_SIZE - each.start, each.size)
            if start < end:
                yield Excerpt(each, start, end, _content(each, start, end))


def _parts(file: File) -> list[tuple[Hunk | None, int]]:
    """Return a table's hunks with their numbers of rows, or else the file's number of lines."""
    if file.is_git or not file.hunks or not all(map(_has_rows, file.hunks)):
        return [(None, file.size)] if file.size else []
    return [(hunk, len(hunk.body) // _LINES_A_ROW[hunk.label]) for hunk in file.hunks]


def _has_rows(hunk: Hunk) -> bool:
    signs = {"updated": "-+", "deleted": "-", "inserted": "+"}.get(hunk.label)
    found = "".join([line[:1] or " " for line in hunk.body])
    return bool(signs and found == signs * (len(found) // len(signs)))


def _content(section: Section, start: int, end: int) -> list[Line] | list[Update] | list[Row]:
    if not (hunk := section.hunk):
        return list(islice(section.file.lines(), start, end))
    step = _LINES_A_ROW[hunk.label]
    lines = hunk.body[start * step : end * step]
    try:
        rows = [_row(line[1:]) for line in lines]
    except (ValueError, RecursionError):  # A masked secret can break the JSON.
        return [body_line(line) for line in lines]
    return list(map(_update, rows[::2], rows[1::2])) if hunk.label == "updated" else rows


def _row(text: str) -> Row:
    """Split a JSON object. Values keep their text, as a float would round a long decimal."""
    if not isinstance(json.loads(text, parse_int=str), dict):
        raise ValueError("not a row")
    texts, at = [], 0
    while separator := _SEPARATOR.match(text, at):
        at = _decode(text, separator.end())[1]
        texts.append(text[separator.end() : at])
    row = {json.loads(name): value for name, value in zip(texts[::2], texts[1::2], strict=True)}
    if 2 * len(row) < len(texts):
        raise ValueError("a column is named twice")
    return row


def _update(old: Row, new: Row) -> Update:
    key = {column: value for column, value in old.items() if new.get(column) == value}
    changed = (column for column in old | new if column not in key)
    return Update(key, [(column, old.get(column, ""), new.get(column, "")) for column in changed])
