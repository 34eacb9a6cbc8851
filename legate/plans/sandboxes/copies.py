"""Sandboxes that are a copy of files. Apply and rollback touch only the files that differ."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.values import Json, digest
from legate.plans import masks
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import BASE, PartlyApplied, Sandbox, some
from legate.plans.sandboxes.disk import Blobs, remove, sha256
from legate.plans.sandboxes.files import format1
from legate.plans.sandboxes.files.journal import Journal
from legate.plans.sandboxes.files.open_files import InUse
from legate.plans.sandboxes.trees import LINK, Changes, Entry, Tree

PLAIN = 0o644
"""The mode of every file in a store that keeps none."""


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
        self._keep({BASE: self._copied()})
        self.restore(BASE)

    def checkpoint(self, label: str) -> None:
        self._keep(self._trees() | {label: self._working()})

    def restore(self, label: str) -> None:
        trees.patch(self.work, trees.changes(self._working(), self._trees()[label]), self._blobs)

    def diff(self, prefix: str) -> tuple[str, str]:
        changes = self._changes()
        self.remember("digests", self._read_before)  # So that apply reads no unchanged file.
        return self._unified(prefix, changes), digest(ascii(changes))

    def apply(self, token: str, *, dry_run: bool) -> None:
        if dry_run and self._has_begun:  # What an earlier apply has left is not this one's.
            self._forget()
        changes, begun = self._changes(), self._applied()
        self._check_reviewed(token, digest(ascii(changes)))
        if dry_run:
            format1.check_review(self, lambda: self._unified("", changes))
            format1.check_moves(self, changes)
        left, edited = self._compare(changes)
        self._check_writable(left, back=False)
        if others := [other for name in edited for other in self._in_the_way(name, changes)]:
            raise ConflictError(f"the plan puts a file where {self.name} has {some(others)}")
        if edited:
            raise self._conflict(edited)
        if same := [name for name in changes if name not in left and name not in begun]:
            raise self._moved(f"{some(same)} changed as in the plan")
        if dry_run:
            return
        self._blobs.sync(_digests(entry for pair in changes.values() for entry in pair))
        origins = trees.origins(changes)
        if not self._has_begun:
            self._prepare(changes)
            self.remember("moved", list(origins))
            self.remember("origins", origins)
        self.remember("applied", changes)
        self._journal(back=True).clear()
        self._removals.clear()
        left = _without(left, self._journal(back=False).among(left))
        untouched = set(left)
        try:
            self._write(left, origins, untouched, back=False)
        except Exception:  # So that `undo` leaves alone what only another program has written.
            self.remember("applied", {n: c for n, c in changes.items() if n not in untouched})
            raise

    def rollback(self, *, dry_run: bool) -> None:
        left, edited = self._compare_back()
        self._check_writable(left, back=True)
        again = self._journal(back=True).among(left)
        # A recovery finishes its rollback. A new one cannot leave these as they are and succeed.
        if edited := edited or ([*again, *self._taken(left)] if dry_run else []):
            raise self._edited_since(edited)
        try:
            for content, sealed in self._sealed().items():
                if not self._blobs[content].exists():
                    self._seal.open_file(sealed, self._blobs[content], content)
            if not dry_run:
                self._write_back(_without(left, again))
        finally:
            self._seal_contents()

    def undo(self) -> None:
        left, edited = self._compare_back()
        taken = self._journal(back=False).among(_without(self._applied(), left))
        left, edited = _without(left, edited), [*edited, *taken]
        if left:
            self._check_writable(left, back=True)
        self._journal(back=False).clear()
        self._write_back(left)
        remains = self._lost()
        if edited:
            remains.append(
                f"others have written {some(edited)}, which may hold the plan's change too"
            )
        if remains:
            raise PartlyApplied(f"the apply was not wholly undone in {self.name}: {some(remains)}")
        self._forget()

    def rebase(self, labels: Sequence[str]) -> None:
        kept, real = self._trees(), self._copied()
        moved, rebased = trees.changes(kept[BASE], real), {}
        for label in (BASE, *labels):
            own = trees.changes(kept[BASE], kept[label])
            if both := [n for n in own if n in moved and own[n][1] != moved[n][1]]:
                raise self._conflict(both)
            rebased[label] = tree = trees.patched(real, own)
            if both := [name for name in trees.folders_of(tree) if name in tree]:
                raise self._conflict(both)
        self._keep(rebased)

    def close(self) -> None:
        super().close()
        self._seal_contents()
        self._keep({})
        self.remember("digests", {})

    @cached_property
    def _blobs(self) -> Blobs:
        return Blobs(self.folder / "blobs")

    @property
    def _has_begun(self) -> bool:
        return self.recall("applied") is not None

    def _journal(self, back: bool) -> Journal:
        """Return what has been written, as a path that another has changed back looks unwritten."""
        return Journal(self.folder / ("written-back" if back else "written"), self._around.key())

    @property
    def _removals(self) -> Journal:
        """The files that a rollback has set out to remove, even if it never learnt that it had."""
        return Journal(self.folder / "removals", self._around.key())

    def _skips(self, relative: Path) -> bool:
        """True for a path that is neither copied nor applied."""
        name, patterns = relative.as_posix(), self.fields["ignore"]
        return name in self.fields["shared"] or any(
            fnmatchcase(relative.name, pattern) or fnmatchcase(name, pattern)
            for pattern in patterns
        )

    @abstractmethod
    def _real(self, names: Iterable[str], digest: Callable[[Path], str]) -> Tree:
        """Return the real entries of those paths that exist. `digest` reads a file's content."""

    @abstractmethod
    def _check_writable(self, changes: Changes, back: bool) -> None:
        """Raise if making these changes, which are a rollback if `back`, would lose something."""

    @abstractmethod
    def _replace(self, name: str, old: Entry | None, new: Entry | None, origin: str) -> bool:
        """Make a real path `new`, or return False if it is no longer `old`.

        The file gets the properties that `origin` had before the apply, if it names one.
        """

    def _in_the_way(self, name: str, changes: Changes) -> list[str]:
        """Return the real files above a path or inside it that are not the plan's."""
        return []

    def _has_later_properties(self, name: str, entry: Entry, origin: str) -> bool:
        """True if a file that the apply made, or moved from `origin`, has other properties now."""
        return False

    def _prepare(self, changes: Changes) -> None:
        """Remember what a rollback of these changes needs, apart from contents."""
        return

    def _forget(self) -> None:
        """Forget that an apply has begun."""
        self._journal(back=False).clear()
        self.remember("applied", None)

    def _lost(self) -> list[str]:
        """Say what an undo has not put back as it was, apart from contents."""
        return []

    def _arrange(self, names: Iterable[str], back: bool) -> None:
        """Get ready to write these files, after the deletions."""
        return

    def _as_stored(self, entry: Entry) -> Entry:
        return entry

    def _unified(self, prefix: str, changes: Changes) -> str:
        diffs = (trees.unified(prefix + n, *change, self._blobs) for n, change in changes.items())
        return masks.numbered("".join(diffs), self._around.masker())

    def _compare(self, changes: Changes) -> tuple[Changes, list[str]]:
        """Return the changes that are not yet real, and which of those meet another's edit."""
        real = self._real(changes, sha256)
        left = {name: (old, new) for name, (old, new) in changes.items() if real.get(name) != new}
        return left, [
            name
            for name, (old, _) in left.items()
            if real.get(name) != old or (not old and self._in_the_way(name, changes))
        ]

    def _compare_back(self) -> tuple[Changes, list[str]]:
        """Compare for a rollback, to which properties that it would drop are an edit too."""
        left, edited = self._compare(trees.inverse(self._applied()))
        placed, known = self._placed(), set(edited)
        unedited = (name for name in left if name in placed and name not in known)
        return left, [*edited, *(n for n in unedited if self._has_later_properties(n, *placed[n]))]

    def _taken(self, left: Changes) -> list[str]:
        """Return the moved files that another has removed, which a rollback would bring back."""
        applied, placed = self._applied(), self._placed()
        moved = (n for n, (_, origin) in placed.items() if origin in left and not applied[n][0])
        gone = [name for name in moved if name not in left]
        own = {*self._removals.among(gone), *self._journal(back=True).among(gone)}
        return [name for name in gone if name not in own]

    def _placed(self) -> dict[str, tuple[Entry, str]]:
        """Return the entry and any origin of each file that the apply made or moved."""
        applied, moved = self._applied(), set(self.recall("moved") or ())
        origins = self.recall("origins") or trees.origins(applied)
        return {
            name: (new, origins.get(name, [""])[0] if name in moved else "")
            for name, (old, new) in applied.items()
            if new and (not old or old.mode == LINK or name in moved)
        }

    def _write(
        self, changes: Changes, origins: Mapping[str, list[str]], untouched: set[str], back: bool
    ) -> None:
        """Make changes real, and take each path that may have been written out of `untouched`."""
        placed, journal = self._placed() if back else {}, self._journal(back)

        def write(name: str) -> None:
            if name in placed and self._has_later_properties(name, *placed[name]):
                raise self._edited_since([name])
            untouched.discard(name)
            if back and not changes[name][1]:
                self._removals.add(name)
            try:
                is_written = self._replace(name, *changes[name], origins.get(name, [""])[0])
            except InUse:
                untouched.add(name)
                raise
            if not is_written:
                untouched.add(name)
                raise self._edited_since([name]) if back else self._conflict([name])
            journal.add(name)

        for name in (name for name, (_, new) in changes.items() if not new):
            write(name)
        self._arrange(written := [name for name, (_, new) in changes.items() if new], back)
        for name in written:
            write(name)

    def _write_back(self, changes: Changes) -> None:
        """Write old files, and give those that were deleted or moved over their own properties."""
        moved = set(self.recall("moved") or ())
        origins = {name: [name] for name, (old, _) in changes.items() if not old or name in moved}
        self._write(changes, origins, set(), back=True)

    def _sealed(self) -> dict[str, Path]:
        """Return where each content that a rollback needs is sealed. No name gives its digest."""
        contents = sorted(_digests(old for old, _ in self._applied().values()))
        return {content: self.folder / "sealed" / str(n) for n, content in enumerate(contents)}

    def _seal_contents(self) -> None:
        """Seal the contents that a rollback needs, and remove all that are not sealed."""
        for content, sealed in self._sealed().items():
            if not sealed.exists() and self._blobs[content].exists():
                self._seal.close_file(self._blobs[content], sealed, content)
        self._blobs.clear()

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Lend a path for a real file's content."""
        remove(path := self.folder / "fetched")
        try:
            yield path
        finally:
            remove(path)

    def _copied(self) -> Tree:
        """Copy the contents of all the real files, and return their entries."""
        return self._real(self._within_limits(), self._blobs.add)

    def _within_limits(self) -> list[str]:
        sizes = {n: size for n, size in self.listing().items() if not self.leaves_out(Path(n))}
        for name in sizes:
            if {"", ".", ".."} & set(name.split("/")):
                raise ConfigurationError(
                    f"{self.name} holds {name!r}, which cannot be a file's path"
                )
        if both := [name for name in trees.folders_of(sizes) if name in sizes]:
            raise ConfigurationError(
                f"{self.name} holds both {both[0]} and files under {both[0]}/, which no folder "
                f"can; rename one, or put {both[0]}/* in the field `ignore`"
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
        key = f"{now.st_ino} {now.st_size} {now.st_ctime_ns}"
        digest = self._read_before.get(key) or self._blobs.add(path)
        if time.time_ns() - now.st_ctime_ns > 2e9:
            self._read_before[key] = digest
        return digest

    @cached_property
    def _read_before(self) -> dict[str, str]:
        return self.recall("digests") or {}

    def _changes(self) -> Changes:
        return trees.changes(self._trees()[BASE], self._working())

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


class Store(Copy):
    """A copy of a store that has neither permissions nor links."""

    def _as_stored(self, entry: Entry) -> Entry:
        return entry if entry.mode == LINK else Entry(entry.content, PLAIN)

    def _check_writable(self, changes: Changes, back: bool) -> None:
        if links := [name for name, (_, new) in changes.items() if new and new.mode == LINK]:
            raise ConfigurationError(f"{self.name} cannot hold links, such as {some(links)}")


class CopiedFiles(Store):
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

    def _real(self, names: Iterable[str], digest: Callable[[Path], str]) -> Tree:
        return {name: self._fetch(name, digest) for name in self.listing().keys() & set(names)}

    def _replace(self, name: str, old: Entry | None, new: Entry | None, origin: str) -> bool:
        if old and self._fetch(name, sha256) != old:
            return False
        if new:
            self.upload(name, self._blobs[new.content])
        else:
            self.delete(name)
        return True

    def _fetch(self, name: str, digest: Callable[[Path], str]) -> Entry:
        with self._scratch() as fetched:
            self.download(name, fetched)
            return Entry(digest(fetched), PLAIN)


def _read(changes: Json) -> Changes:
    return {n: (old and Entry(*old), new and Entry(*new)) for n, (old, new) in changes.items()}


def _without(changes: Changes, names: Iterable[str]) -> Changes:
    skipped = set(names)
    return {name: change for name, change in changes.items() if name not in skipped}


def _digests(entries: Iterable[Entry | None]) -> set[str]:
    return {entry.content for entry in entries if entry and entry.mode != LINK}
