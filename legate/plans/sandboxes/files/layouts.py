"""The folders of a tree with their modes, and the difference between two such layouts."""

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from legate.plans.sandboxes import trees
from legate.plans.sandboxes.disk import remove

Layout = dict[str, int]
Changes = dict[str, tuple[int | None, int | None]]


def modes(root: Path, names: Iterable[str]) -> Layout:
    """Return the modes of those of these paths that are folders."""
    found = {}
    for name in (name for name in names if not trees.obstacle(root, name)):
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(mode := (root / name).lstat().st_mode):
                found[name] = stat.S_IMODE(mode)
    return found


def read(work: Path, skips: Callable[[Path], bool]) -> Layout:
    """Return a sandbox's folders, after giving their owner every right. No link is followed."""
    found = {}
    for above, names, _ in os.walk(work):
        paths = (Path(above, name) for name in names)
        kept = [p for p in paths if not (p.is_symlink() or skips(p.relative_to(work)))]
        names[:] = [path.name for path in kept]
        for path in kept:
            mode = stat.S_IMODE(path.stat().st_mode)
            if mode != mode | stat.S_IRWXU:
                path.chmod(mode | stat.S_IRWXU)
            found[path.relative_to(work).as_posix()] = mode | stat.S_IRWXU
    return found


def arrange(work: Path, now: Layout, wanted: Layout) -> None:
    """Make and remove a sandbox's own folders, and set their modes."""
    for name in sorted(now.keys() - wanted.keys(), reverse=True):
        remove(work / name)
    for name, mode in sorted(wanted.items()):
        if now.get(name) != mode | stat.S_IRWXU and not trees.obstacle(work, name):
            (work / name).mkdir(parents=True, exist_ok=True)
            (work / name).chmod(mode | stat.S_IRWXU)


def changes(base: Layout, working: Layout) -> Changes:
    """Return how a sandbox's folders differ from the base, but for their owner's rights."""
    pairs = {n: (base.get(n), working.get(n)) for n in sorted(base.keys() | working.keys())}
    return {
        name: (old, new)
        for name, (old, new) in pairs.items()
        if old is None or new != old | stat.S_IRWXU
    }


def patched(base: Layout, changes: Changes) -> Layout:
    found = base | {name: new for name, (_, new) in changes.items()}
    return {name: mode for name, mode in found.items() if mode is not None}


def origins(folders: Changes, files: trees.Changes, base: trees.Tree) -> dict[str, str]:
    """Return for each new folder the one that it is a move of: that most of its files have left."""
    staying = set(trees.folders_of(base.keys() - files.keys()))
    sources: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, (old, _) in files.items():
        for folder, rest in _splits(name):
            if old and folder not in staying:
                sources[rest, old.content].append(folder)
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for name, (_, new) in files.items():
        for folder, rest in _splits(name):
            if new and folder in folders:
                votes[folder].update(sources[rest, new.content])
    found: dict[str, str] = {}
    for name in sorted(name for name, (old, _) in folders.items() if old is None):
        above, _, last = name.rpartition("/")
        if above in found and (twin := f"{found[above]}/{last}") in folders:
            found[name] = twin
        elif votes[name]:
            found[name] = votes[name].most_common(1)[0][0]
    return found


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above a path, with the rest of the path."""
    return ((name[:at], name[at + 1 :]) for at, char in enumerate(name) if char == "/")
