"""The files of an exported image, and the difference between two such exports."""

import difflib
import hashlib
import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from legate.plans.sandboxes.trees import quoted

_MAX_DIFFED_BYTES = 200_000
_ATTRIBUTE = "SCHILY.xattr."
_KINDS = {
    tarfile.DIRTYPE: "folder",
    tarfile.SYMTYPE: "link",
    tarfile.FIFOTYPE: "pipe",
    tarfile.CHRTYPE: "character device",
    tarfile.BLKTYPE: "block device",
}


class Entry(NamedTuple):
    """All that a review shows of a path. Times are left out."""

    kind: str
    mode: int
    owner: str
    attributes: tuple[str, ...]
    content: str
    """A file's size and digest, a link's target, or a device's numbers."""


Changes = dict[str, tuple[Entry | None, Entry | None]]


class Export:
    """An image's whole file system, in a tar file."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self.members = {name: each for each in tar if (name := _path(each.name))}
        self.entries: dict[str, Entry] = {}
        for name, member in self.members.items():
            first = self.first_name(name)
            self.entries[name] = self._entry(member) if first == name else self.entries[first]

    def first_name(self, name: str) -> str:
        """Return the name under which a file's hard links have their content."""
        return _path(self.members[name].linkname) if self.members[name].islnk() else name

    def open(self, name: str) -> IO[bytes]:
        file = self._tar.extractfile(self.members[self.first_name(name)])
        assert file
        return file

    def lines(self, name: str) -> list[str] | None:
        """Return a file's lines, or None unless it is small text. Other kinds have no lines."""
        if name not in self.entries or self.entries[name].kind != "file":
            return []
        content = self.open(name).read(_MAX_DIFFED_BYTES + 1)
        if len(content) > _MAX_DIFFED_BYTES or b"\0" in content:
            return None
        try:
            *whole, rest = content.decode().split("\n")
        except UnicodeDecodeError:
            return None
        return [f"{line}\n" for line in whole] + ([rest] if rest else [])

    def _entry(self, member: tarfile.TarInfo) -> Entry:
        if member.isreg():
            digest, file = hashlib.sha256(), self.open(_path(member.name))
            while chunk := file.read(2**20):
                digest.update(chunk)
            content = f"of {member.size:,} bytes, sha256 {digest.hexdigest()}"
        elif member.issym():
            content = f"to {quoted(member.linkname)}"
        elif member.ischr() or member.isblk():
            content = f"{member.devmajor}:{member.devminor}"
        else:
            content = ""
        attributes = (
            quoted(f"{key.removeprefix(_ATTRIBUTE)}={value}")
            for key, value in sorted(member.pax_headers.items())
            if key.startswith(_ATTRIBUTE)
        )
        kind, owner = _KINDS.get(member.type, "file"), f"{member.uid}:{member.gid}"
        return Entry(kind, member.mode & 0o7777, owner, tuple(attributes), content)


def changes(before: Export, after: Export, idle: dict[str, Entry]) -> Changes:
    """Return what commands changed.

    `idle` is `before` once an empty command has run in it. The engine adds mount points and the
    like, which count as changes only where a changed file lies in them.
    """
    old, new = before.entries, after.entries
    names = {n for n in old.keys() | new.keys() if new.get(n) not in (old.get(n), idle.get(n))}
    names |= {folder for name in names for folder in folders_above(name) if folder not in old}
    return {name: (old.get(name), new.get(name)) for name in sorted(names)}


def with_hard_links(changes: Changes, after: Export) -> Changes:
    """Add the other names of each changed file, as a layer can link only to what it holds."""
    firsts = {after.first_name(name) for name, (_, new) in changes.items() if new}
    linked = {n: (e, e) for n, e in after.entries.items() if after.first_name(n) in firsts}
    return {**linked, **changes}


def conflicts(changes: Changes, other: Export) -> list[str]:
    """Return the paths at which these changes would overwrite what another image has."""
    theirs = other.entries
    found = {name for name, pair in changes.items() if theirs.get(name) not in pair}
    result = theirs | {name: new for name, (_, new) in changes.items()}
    folders = {name for name, entry in result.items() if entry and entry.kind == "folder"}
    found |= {name for name in result if result[name] and not folders >= {*folders_above(name)}}
    return sorted(map(quoted, found))


def unified(changes: Changes, before: Export, after: Export, prefix: str) -> Iterator[str]:
    """Yield the lines of a diff: each path's old and new state, and the changes to small text."""
    for name, (old, new) in changes.items():
        one, other = quoted(f"a/{prefix}{name}"), quoted(f"b/{prefix}{name}")
        yield f"diff --git {one} {other}\n"
        if old:
            yield f"{'old' if new else 'deleted'} {_described(old)}\n"
        if new:
            yield f"new {_described(new)}\n"
        was, now = before.lines(name), after.lines(name)
        if was is None or now is None:
            continue
        labels = (one if old else "/dev/null"), (other if new else "/dev/null")
        for line in difflib.unified_diff(was, now, *labels):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def folders_above(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]


def _described(entry: Entry) -> str:
    what = f"{entry.kind} {entry.content}".rstrip()
    return ", ".join([what, f"mode {entry.mode:04o}", f"owner {entry.owner}", *entry.attributes])


def _path(member_name: str) -> str:
    return posixpath.normpath(f"/{member_name}").lstrip("/")
