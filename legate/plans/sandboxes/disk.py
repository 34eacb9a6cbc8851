"""Writing files whole, and keeping contents by their digest."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

SPARE = ".legate-writing"
"""One name a folder, so that the next write there clears up after a crash."""


@contextmanager
def writing(path: Path, mode: int | None = None, sync: bool = True) -> Iterator[BinaryIO]:
    """Write a file atomically. One that existed keeps its owner, mode and ACL."""
    path.parent.mkdir(parents=True, exist_ok=True)
    spare = path.with_name(SPARE)
    spare.unlink(missing_ok=True)
    try:
        with spare.open("xb") as file:
            if path.is_file() and not path.is_symlink():
                _take_after(path, spare)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        spare.replace(path)
    finally:
        spare.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def copy(source: Path, target: Path, mode: int | None = None, sync: bool = True) -> None:
    with source.open("rb") as read, writing(target, mode, sync) as written:
        shutil.copyfileobj(read, written)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, even if a command has made it read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for above, names, _ in os.walk(path):
        for folder in (Path(above, name) for name in names):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def sync_folder(path: Path) -> None:
    """Put a folder's renames on the disk, if its file system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _take_after(old: Path, new: Path) -> None:
    was = old.stat()
    with suppress(PermissionError):  # Only root gives a file away, and only a member to a group.
        os.chown(new, was.st_uid if os.geteuid() == 0 else -1, was.st_gid)
    shutil.copystat(old, new)
    new.touch()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, digest: str) -> Path:
        return self._folder / digest

    def add(self, path: Path) -> str:
        """Keep a file's contents. The copy gives the digest, as the file may be growing."""
        if self[digest := sha256(path)].exists():
            return digest
        copy(path, incoming := self._folder / "incoming", sync=False)
        incoming.replace(self[digest := sha256(incoming)])
        return digest

    def sync(self, digests: Iterable[str]) -> None:
        for digest in digests:
            with self[digest].open("rb") as file:
                os.fsync(file.fileno())

    def clear(self) -> None:
        remove(self._folder)
