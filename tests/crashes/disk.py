"""A model of the disk under a store, which says what a power cut at any instant would leave."""

import ctypes
import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_Hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
_SYNC_S = 0.002


class Cut(NamedTuple):
    """An instant: the store's files as `synced` and as `written`, and the `notes` made so far."""

    label: str
    synced: dict[str, bytes]
    written: dict[str, bytes]
    notes: dict[str, bytes]


class Disk:
    """Keeps of each file in a folder only what was synced, and of its names only those synced.

    What is there at first counts as synced. Each sync is a `Cut` as well, just before it ends.
    """

    def __init__(self, folder, note_files):
        self.cuts = []
        self._folder, self._note_files = folder.resolve(), note_files
        self._descriptors, self._distinct = {}, {}
        self._syncing, self._cutting = threading.Lock(), threading.RLock()
        self._names = self._list()
        self._contents = {inode: self._read(inode) for inode in self._names.values()}

    def take_over_syncs(self):
        """The process must have been started with sync_hook.c preloaded."""
        self._hook = _Hook(self._sync)
        pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "on_sync")
        pointer.value = ctypes.cast(self._hook, ctypes.c_void_p).value

    def cut(self, label):
        with self._cutting:
            synced = {name: self._contents.get(inode, b"") for name, inode in self._names.items()}
            written = {name: self._read(inode) for name, inode in self._list().items()}
            notes = {file.name: file.read_bytes() for file in self._note_files if file.exists()}
            self.cuts.append(Cut(label, synced, written, notes))

    def _sync(self, descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        with self._syncing:
            if path == self._folder:
                names = self._list()
                with self._slowly("syncing the folder"):
                    self._names = names
            elif path.parent == self._folder:
                content = self._read(inode := self._open(path))
                with self._slowly(f"syncing {path.name}"):
                    self._contents[inode] = content
        return 0

    @contextmanager
    def _slowly(self, label):
        """A sync takes a while, so that whatever does not wait for it gets ahead of it."""
        time.sleep(_SYNC_S)
        with self._cutting:
            self.cut(label)
            yield

    def _list(self):
        names = {}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                names[path.name] = self._open(path)
        return names

    def _open(self, path):
        """It is never closed: that would drop SQLite's locks, and let its inode be used again."""
        if (inode := path.stat().st_ino) not in self._descriptors:
            descriptor = os.open(path, os.O_RDONLY)
            self._descriptors[inode := os.fstat(descriptor).st_ino] = descriptor
        return inode

    def _read(self, inode):
        descriptor = self._descriptors[inode]
        content = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        return self._distinct.setdefault(content, content)
