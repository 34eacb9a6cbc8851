"""A folder as a map of paths to contents, and the difference between two of them."""

import difflib
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from legate.formatting.wording import count
from legate.plans.sandboxes.disk import SPARE, Blobs, copy

LINK = 0
_MAX_DIFFED_BYTES = 2_000_000
_EMPTY = hashlib.sha256().hexdigest()
"""The content of an empty file, which is no sign of a move."""


class Entry(NamedTuple):
    """A file's digest and permissions, or a link's target and LINK."""

    content: str
    mode: int


Tree = dict[str, Entry]
Changes = dict[str, tuple[Entry | None, Entry | None]]


def walk(root: Path, skips: Callable[[Path], bool]) -> Iterator[str]:
    """Yield the files and links under a folder, sorted. No link is followed."""
    folders = [root]
    for folder in folders:
        try:
            paths = sorted(folder.iterdir())
        except FileNotFoundError:
            if folder == root:
                raise
            continue  # Another program has just removed it.
        for path in paths:
            if path.name.startswith(SPARE) or skips(path):
                continue
            if path.is_symlink() or path.is_file():
                yield path.relative_to(root).as_posix()
            elif path.is_dir():
                folders.append(path)


def entry_at(root: Path, name: str, digest: Callable[[Path], str]) -> Entry | None:
    """Return the entry at a path, or None if it is missing or lies behind a link."""
    path = root / name
    if any((root / above).is_symlink() for above in Path(name).parents[:-1]):
        return None
    with suppress(FileNotFoundError):
        if path.is_symlink():
            return Entry(str(path.readlink()), LINK)
        if path.is_file():
            return Entry(digest(path), stat.S_IMODE(path.stat().st_mode))
    return None


def folders_of(names: Iterable[str]) -> list[str]:
    """Return the folders that hold these paths, parents first."""
    return sorted({folder.as_posix() for name in names for folder in Path(name).parents[:-1]})


def obstacle(root: Path, name: str) -> str:
    """Return the file or link at this path or on the way to it, or "" if there is none."""
    for step in (*reversed(Path(name).parents[:-1]), Path(name)):
        if (root / step).is_symlink() or (root / step).is_file():
            return step.as_posix()
    return ""


def changes(before: Tree, after: Tree) -> Changes:
    names = sorted(before.keys() | after.keys())
    return {n: (before.get(n), after.get(n)) for n in names if before.get(n) != after.get(n)}


def patched(tree: Tree, changes: Changes) -> Tree:
    entries = tree | {name: new for name, (_, new) in changes.items()}
    return {name: entry for name, entry in entries.items() if entry}


def inverse(changes: Changes) -> Changes:
    return {name: (new, old) for name, (old, new) in changes.items()}


def origins(changes: Changes) -> dict[str, list[str]]:
    """Return for each written file those that have lost its content, which it may be a move of.

    Of several, only deleted ones count, and those with the same last name, if there are any.
    """
    left: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name, (old, new) in changes.items():
        if old and not (new and old.content in (new.content, _EMPTY)):
            left[not new, old.content].append(name)
            left[not new, old.content, Path(name).name].append(name)
    found = {}
    for name, (old, new) in changes.items():
        if new and not (old and new.content in (old.content, _EMPTY)):
            keys = ((new.content, Path(name).name), (new.content,))
            choices = (left[deleted, *key] for deleted in (True, False) for key in keys)
            found[name] = next(filter(None, choices), [])
    return {name: sources for name, sources in found.items() if sources}


def patch(root: Path, changes: Changes, blobs: Blobs) -> None:
    """Change a sandbox's own folder. Removals come first, so that a file can replace a folder."""
    for name in (name for name, (_, new) in changes.items() if not new):
        (root / name).unlink()
    for path, entry in ((root / name, new) for name, (_, new) in changes.items() if new):
        remove_empty(path)
        if entry.mode == LINK:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(entry.content)
        else:
            copy(blobs[entry.content], path, entry.mode, sync=False)


def remove_empty(path: Path) -> None:
    """If a path is a folder, remove it and the folders in it. Raises if they hold anything else."""
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path, topdown=False):
            Path(folder).rmdir()


def unified(name: str, before: Entry | None, after: Entry | None, blobs: Blobs) -> str:
    """Return a file's diff in git's dialect, which `git apply` and `patch` read."""
    old, new = quoted(f"a/{name}"), quoted(f"b/{name}")
    lines = [f"diff --git {old} {new}\n"]
    if not (before and after):
        verb = "new" if after else "deleted"
        lines.append(f"{verb} file mode {_mode(before or after)}\n")
    elif before.mode != after.mode:
        lines += [f"old mode {_mode(before)}\n", f"new mode {_mode(after)}\n"]
    old, new = (old if before else "/dev/null"), (new if after else "/dev/null")
    if before and after and before.content == after.content:
        return "".join(lines)
    one, other = _lines(before, blobs), _lines(after, blobs)
    if one is None or other is None:
        sides = {"old": before, "new": after}
        sizes = (f"{side} {_size(entry, blobs)}\n" for side, entry in sides.items() if entry)
        return "".join([*lines, f"Binary files {old} and {new} differ\n", *sizes])
    for line in difflib.unified_diff(one, other, old, new):
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)


def quoted(name: str) -> str:
    """Quote a name as git does, so that it cannot pass for another line of a diff."""
    if name.isprintable() and not set(name) & set('"\\'):
        return name
    plain = (
        chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(name)
    )
    return f'"{"".join(plain)}"'


def _mode(entry: Entry | None) -> str:
    assert entry
    return "120000" if entry.mode == LINK else f"10{entry.mode:04o}"


def _size(entry: Entry, blobs: Blobs) -> str:
    """Describe a content that the diff does not show."""
    if entry.mode == LINK:
        return f"link to {quoted(entry.content)}"
    size, lines, is_text = 0, 0, True
    with blobs[entry.content].open("rb") as file:
        while chunk := file.read(2**20):
            size, lines = size + len(chunk), lines + chunk.count(b"\n")
            is_text = is_text and b"\0" not in chunk
    return f"file of {count(size, 'byte')}" + (f", {count(lines, 'line')}" if is_text else "")


def _lines(entry: Entry | None, blobs: Blobs) -> list[str] | None:
    if entry is None or entry.mode == LINK:
        return [entry.content] if entry else []
    path = blobs[entry.content]
    if path.stat().st_size > _MAX_DIFFED_BYTES or b"\0" in path.read_bytes():
        return None
    with path.open(encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        return file.readlines()
