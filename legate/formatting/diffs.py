"""Parse unified diffs, for pages and terminals.

A hunk is as long as its counts say, so a removed `-- comment` is never taken for a file's header.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["note", "header", "place", "added", "removed", "context"]

_PLACE = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@ ?(.*)")
_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", "\\": "place"}
_GIT = "diff --git "
_UNSHOWN = re.compile(r"Binary files |(old|new|deleted) file of [1-9]")


class Line(NamedTuple):
    kind: Kind
    text: str


@dataclass
class Hunk:
    place: str
    """The line that begins with `@@`."""
    label: str
    """What follows the counts in that line."""
    body: list[str]


@dataclass
class File:
    """The part of a diff that is about one file, or one table."""

    header: list[str] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """The lines that begin with `#` and come before it."""

    @property
    def is_git(self) -> bool:
        return bool(self.header) and self.header[0].startswith(_GIT)

    @property
    def name(self) -> str:
        """The path, quoted if the diff quotes it, or else the header's first line."""
        paths = [line[4:] for line in self.header if line.startswith(("--- ", "+++ "))]
        named = [re.sub(r'^("?)[ab]/', r"\1", path) for path in paths if path != "/dev/null"]
        return named[-1].rstrip("\t") if named else "".join(self.header[:1]).removeprefix(_GIT)

    @property
    def is_deleted(self) -> bool:
        return any(line.startswith("deleted ") for line in self.header)

    @property
    def hides_lines(self) -> bool:
        """True for a file that is binary, or too large for its lines to be shown."""
        return not self.hunks and any(map(_UNSHOWN.match, self.header))

    @property
    def is_statements(self) -> bool:
        """True for the SQL statements that made a database's changes."""
        return not self.is_git and self.name.rstrip('"').endswith("(statements)")

    @property
    def size(self) -> int:
        """The number of lines that `lines` yields."""
        return len(self.header) + sum(1 + len(hunk.body) for hunk in self.hunks)

    def lines(self) -> Iterator[Line]:
        yield from (Line("header", text) for text in self.header)
        for hunk in self.hunks:
            yield Line("place", hunk.place)
            yield from map(body_line, hunk.body)


@dataclass
class Diff:
    files: list[File]

    @property
    def notes(self) -> list[str]:
        """The summary lines and warnings, without their `#`."""
        return [note[1:].strip() for file in self.files for note in file.notes]

    @property
    def statements_first(self) -> list[File]:
        return sorted(self.files, key=lambda file: not file.is_statements)

    def lines(self) -> Iterator[Line]:
        for file in self.files:
            yield from (Line("note", text) for text in file.notes)
            yield from file.lines()


def parse(text: str) -> Diff:
    """Parse any text. No line is lost: one that is in no hunk counts as a header."""
    lines = text.removesuffix("\n").split("\n") if text else []
    files, at = [File()], 0
    while at < len(lines):
        line, file = lines[at], files[-1]
        at += 1
        if place := _PLACE.fullmatch(line):
            end = _hunk_end(lines, at, int(place[1] or 1), int(place[2] or 1))
            file.hunks.append(Hunk(line, place[3], lines[at:end]))
            at = end
            continue
        if file.hunks or (file.header and line.startswith(("#", _GIT))) or _is_other(file, line):
            files.append(file := File())
        (file.notes if line.startswith("#") else file.header).append(line)
    return Diff(files if lines else [])


def body_line(text: str) -> Line:
    """Classify a line of a hunk, and show the carriage return of a CRLF as git does."""
    shown = f"{text[:-1]}^M" if text.endswith("\r") else text
    return Line(_KINDS.get(text[:1], "context"), shown)


def _is_other(file: File, line: str) -> bool:
    """True if a `---` line names another file than the git header before it, as after a rename."""
    if not (file.is_git and line.startswith("--- ")) or line == "--- /dev/null":
        return False
    return not file.header[0].startswith(_GIT + line[4:].rstrip("\t"))


def _hunk_end(lines: list[str], start: int, old: int, new: int) -> int:
    """Return where a hunk ends: when its counts are used up, or at a line that cannot be in it."""
    for at in range(start, len(lines)):
        sign = lines[at][:1]
        if sign == "-" and old:
            old -= 1
        elif sign == "+" and new:
            new -= 1
        elif sign in (" ", "") and old and new:
            old, new = old - 1, new - 1
        elif sign != "\\":
            return at
    return len(lines)
