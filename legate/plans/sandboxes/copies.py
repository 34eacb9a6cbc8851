"""Sandboxes that are a copy of files."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from legate.domain.errors import ConfigurationError
from legate.domain.values import Json, digest
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import BASE, Sandbox, some
from legate.plans.sandboxes.disk import Blobs
from legate.plans.sandboxes.trees import LINK, Changes, Entry, Tree

_PLAIN = 0o644


class Copy(Sandbox):
    """A sandbox that copies files. Subclasses say how to read and write the real ones."""

    has_files = True

    @abstractmethod
    def listing(self) -> Mapping[str, int]:
        """Return the size of each real file, by its relative path."""

    def leaves_out(self, relative: Path) -> bool:
        return any(map(self._skips, (relative, *relative.parents[:-1])))

    def open(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        self._keep({BASE: self._real(self._within_limits())})
        self.restore(BASE)

    def checkpoint(self, label: str) -> None:
        self._keep(self._trees() | {label: self._working()})

    def restore(self, label: str) -> None:
        wanted = trees.changes(self._working(), self._trees()[label])
        for name, entry in trees.removals_first({n: new for n, (_, new) in wanted.items()}):
            trees.put(self.work, name, entry, self._blobs, sync=False)

    def diff(self, prefix: str) -> tuple[str, str]:
        changes = self._changes()
        diffs = (trees.unified(prefix + n, *change, self._blobs) for n, change in changes.items())
        return "".join(diffs), digest(ascii(changes))

    def apply(self, token: str, *, dry_run: bool) -> None:
        changes = self._changes()
        self._check_reviewed(token, digest(ascii(changes)))
        if not self._applied():
            self._check_storable(changes)
            if moved := list(self._moves(self._real(self._within_limits()))):
                if both := [name for name in moved if name in changes]:
                    raise self._conflict(both)
                raise self._moved(f"{some(moved)} changed")
        elif edited := self._edited(changes):
            raise self._conflict(edited)
        if not dry_run:
            self._blobs.sync(_digests(changes.values()))
            self.remember("applied", changes)
            self._put_all({name: new for name, (_, new) in changes.items()})

    def rollback(self, *, dry_run: bool) -> None:
        changes = self._applied()
        if edited := self._edited(changes):
            raise self._edited_since(edited)
        if not dry_run:
            self._put_all({name: old for name, (old, _) in changes.items()}, back=True)

    def undo(self) -> None:
        changes = self._applied()
        edited = self._edited(changes)
        self._put_all(
            {name: old for name, (old, _) in changes.items() if name not in edited}, back=True
        )
        self.remember("applied", {})

    def rebase(self, labels: Sequence[str]) -> None:
        kept, real = self._trees(), self._real(self._within_limits())
        moved, rebased = self._moves(real), {}
        for label in (BASE, *labels):
            own = trees.changes(kept[BASE], kept[label])
            if both := [n for n in own if n in moved and own[n][1] != moved[n][1]]:
                raise self._conflict(both)
            rebased[label] = trees.patched(real, own)
            folders = {above.as_posix() for name in rebased[label] for above in Path(name).parents}
            if both := sorted(folders & rebased[label].keys()):
                raise self._conflict(both)
        self._keep(rebased)

    def close(self) -> None:
        super().close()
        self._blobs.keep_only(_digests(self._applied().values()))
        self._keep({})

    @cached_property
    def _blobs(self) -> Blobs:
        return Blobs(self.folder / "blobs")

    def _skips(self, relative: Path) -> bool:
        """True for a path that is neither copied nor applied."""
        name, patterns = relative.as_posix(), self.fields["ignore"]
        return name in self.fields["shared"] or any(
            fnmatchcase(relative.name, pattern) or fnmatchcase(name, pattern)
            for pattern in patterns
        )

    @abstractmethod
    def _real(self, names: Iterable[str]) -> Tree:
        """Return the real entries of those paths that exist."""

    @abstractmethod
    def _put_real(self, name: str, entry: Entry | None) -> None: ...

    @abstractmethod
    def _check_storable(self, changes: Changes) -> None: ...

    def _as_stored(self, entry: Entry) -> Entry:
        return entry

    def _within_limits(self) -> list[str]:
        sizes = {n: size for n, size in self.listing().items() if not self.leaves_out(Path(n))}
        for name in sizes:
            if {"", ".", ".."} & set(name.split("/")):
                raise ConfigurationError(
                    f"{self.name} holds {name!r}, which cannot be a file's path"
                )
        for limit, found in (("max_files", len(sizes)), ("max_bytes", sum(sizes.values()))):
            if found > self.fields[limit]:
                raise ConfigurationError(
                    f"{self.name} is too large to copy: its field {limit} is "
                    f"{self.fields[limit]:,}; raise that, or leave files out with `ignore`"
                )
        return list(sizes)

    def _working(self) -> Tree:
        names = trees.walk(self.work, lambda path: self._skips(path.relative_to(self.work)))
        entries = ((name, trees.entry_at(self.work, name, self._digest)) for name in names)
        return {name: self._as_stored(entry) for name, entry in entries if entry}

    def _digest(self, path: Path) -> str:
        """Return a file's digest, from a cache unless the file has changed or is very recent."""
        now = path.stat()
        key = (path, now.st_ino, now.st_size, now.st_ctime_ns)
        digest = self._read_before.get(key) or self._blobs.add(path)
        if time.time_ns() - now.st_ctime_ns > 2e9:
            self._read_before[key] = digest
        return digest

    @cached_property
    def _read_before(self) -> dict[object, str]:
        return {}

    def _changes(self) -> Changes:
        return trees.changes(self._trees()[BASE], self._working())

    def _moves(self, real: Tree) -> Changes:
        return trees.changes(self._trees()[BASE], real)

    def _edited(self, changes: Changes) -> list[str]:
        """Return the paths whose real state is neither the one before the plan nor after it."""
        real = self._real(changes)
        return [name for name, states in changes.items() if real.get(name) not in states]

    def _put_all(self, wanted: dict[str, Entry | None], back: bool = False) -> None:
        real = self._real(wanted)
        for name, entry in trees.removals_first(wanted):
            if real.get(name) != entry:
                self._put_real(name, entry)

    def _applied(self) -> Changes:
        return _read(self.recall("applied") or {})

    def _trees(self) -> dict[str, Tree]:
        """Load the checkpoints: changes to the base, in one file that a rebase replaces."""
        kept = self.recall("checkpoints")
        base = {name: Entry(*entry) for name, entry in kept["base"].items()}
        return {label: trees.patched(base, _read(own)) for label, own in kept["changes"].items()}

    def _keep(self, kept: dict[str, Tree]) -> None:
        base = kept.get(BASE, {})
        changes = {label: trees.changes(base, tree) for label, tree in kept.items()}
        self.remember("checkpoints", {"base": base, "changes": changes})


class CopiedFiles(Copy):
    """For a store of files: write `listing`, `download`, `upload` and `delete`.

    Checkpoints, the diff, a crash-proof apply and rollback come of those.
    """

    @abstractmethod
    def download(self, path: str, target: Path) -> None: ...

    @abstractmethod
    def upload(self, path: str, source: Path) -> None:
        """Replace or create a real file in one step."""

    @abstractmethod
    def delete(self, path: str) -> None: ...

    def _real(self, names: Iterable[str]) -> Tree:
        tree, fetched = {}, self.folder / "fetched"
        for name in self.listing().keys() & set(names):
            self.download(name, fetched)
            tree[name] = Entry(self._blobs.add(fetched), _PLAIN)
            fetched.unlink()
        return tree

    def _put_real(self, name: str, entry: Entry | None) -> None:
        if entry:
            self.upload(name, self._blobs[entry.content])
        else:
            self.delete(name)

    def _as_stored(self, entry: Entry) -> Entry:
        """Drop an entry's permissions, which a store of files does not keep."""
        return entry if entry.mode == LINK else Entry(entry.content, _PLAIN)

    def _check_storable(self, changes: Changes) -> None:
        if links := [name for name, (_, new) in changes.items() if new and new.mode == LINK]:
            raise ConfigurationError(f"{self.name} cannot hold links, such as {some(links)}")


def _read(changes: Json) -> Changes:
    return {n: (old and Entry(*old), new and Entry(*new)) for n, (old, new) in changes.items()}


def _digests(changes: Iterable[tuple[Entry | None, Entry | None]]) -> set[str]:
    return {entry.content for pair in changes for entry in pair if entry and entry.mode != LINK}
