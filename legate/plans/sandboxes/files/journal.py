"""The paths that an apply or a rollback has written so far."""

import hmac
import os
from collections.abc import Iterable
from pathlib import Path


class Journal:
    """A file with a line for each path. The lines are keyed digests, so they show no name."""

    def __init__(self, file: Path, key: bytes) -> None:
        self._file = file
        self._key = key

    def add(self, name: str) -> None:
        with self._file.open("ab") as file:
            file.write(b"\n" + self._line(name))  # A crash may have cut the last line short.

    def among(self, names: Iterable[str]) -> list[str]:
        """Return those of these paths that have been written."""
        lines = set(self._file.read_bytes().split()) if self._file.exists() else set()
        return [name for name in names if self._line(name) in lines]

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)

    def _line(self, name: str) -> bytes:
        return hmac.new(self._key, os.fsencode(name), "sha256").hexdigest().encode()
