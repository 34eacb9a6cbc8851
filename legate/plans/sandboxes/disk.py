"""Writing files whole, and keeping contents by their digest."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

SPARE = ".legate-writing"
"""One name a folder, so that the next write there clears up after a crash."""


@contextmanager
def writing(path: Path, mode: int | None = None, sync: bool = True) -> Iterator[BinaryIO]:
    """The file is as it was, or as written. One that existed keeps its owner and mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    spare = path.with_name(SPARE)
    spare.unlink(missing_ok=True)
    try:
        with spare.open("xb") as file:
            if path.is_file() and not path.is_symlink():
                old = path.stat()
                mode = old.st_mode & 0o7777 if mode is None else mode
                if os.geteuid() == 0:
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        spare.replace(path)
    finally:
        spare.unlink(missing_ok=True)


def copy(source: Path, target: Path, mode: int | None = None, sync: bool = True) -> None:
    with source.open("rb") as read, writing(target, mode, sync) as written:
        shutil.copyfileobj(read, written)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, digest: str) -> Path:
        return self._folder / digest

    def add(self, path: Path) -> str:
        if not self[digest := sha256(path)].exists():
            copy(path, self[digest], sync=False)
        return digest

    def sync(self, digests: set[str]) -> None:
        for digest in digests:
            with self[digest].open("rb") as file:
                os.fsync(file.fileno())

    def keep_only(self, digests: set[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in digests:
                path.unlink()
