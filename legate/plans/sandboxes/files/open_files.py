"""Find the files that are in use, and so cannot be replaced without losing what is written next.

Linux grants a lease on a file only if no one else has it open, whatever their user or container.
Where there are no leases, only the processes that /proc or lsof shows can be asked.
"""

import fcntl
import os
import signal
import stat
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from legate.domain.errors import ConflictError
from legate.plans.sandboxes.base import some

Inode = tuple[int, int]

_PROC = Path("/proc")
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")
_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
_SQLITE_LOG_STARTS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", b"\xd9\xd5\x05\xf9")
_LSOF_BATCH = 500


class InUse(ConflictError):
    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(
            f"a program has {some(list(names))} open, and would go on using the file that is "
            "replaced or deleted; close it there, and try again"
        )


def check_unused(root: Path, names: Collection[str], work: Path) -> None:
    """Raise if a file of `root` is open, has hard links, or is of a SQLite database with a log.

    `work` has the files that would take their place.
    """
    databases = sorted({_database_of(name) for name in names})
    files = {name: root / name for name in sorted({*names, *databases})}
    inodes = {name: inode for name, path in files.items() if (inode := inode_of(path))}
    if os.geteuid() and (others := [n for n in inodes if files[n].stat().st_uid != os.geteuid()]):
        raise ConflictError(
            f"another user owns {some(others)}, and only that user or root can tell whether a "
            "program has it open"
        )
    if linked := [n for n in inodes if n in names and files[n].stat().st_nlink > 1]:
        raise ConflictError(
            f"a hard link gives {some(linked)} another name, which would no longer be the same "
            "file; put a copy in its place, or remove the other names, and try again"
        )
    own = open_here()
    # A file that this process has open is not opened again: closing it would drop its locks.
    known = {name: inode in own or _is_open(files[name]) for name, inode in inodes.items()}
    seen = _open_elsewhere([files[name] for name, is_open in known.items() if is_open is None])
    if used := [name for name, is_open in known.items() if is_open or inodes[name] in seen]:
        raise InUse(used)
    logs = (f"{name}{suffix}" for name in databases for suffix in ("-wal", "-journal"))
    if found := [log for log in logs if _is_sqlite_log(root / log) or _is_sqlite_log(work / log)]:
        raise ConflictError(
            f"a SQLite database has part of its data in {some(found)}, here or in the sandbox, and "
            "cannot be changed file by file; open and close it, or add it as a `sqlite` resource"
        )


def inode_of(path: Path) -> Inode | None:
    """Identify a regular file. Returns None for anything else."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG((found := path.lstat()).st_mode):
            return found.st_dev, found.st_ino
    return None


def open_here() -> set[Inode]:
    """Return the files that this process has open."""
    found = set()
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):
            status = os.fstat(int(descriptor.name))
            found.add((status.st_dev, status.st_ino))
    return found


class Lease:
    """An open file. While the lease `is_held`, any other program that opens the file waits."""

    def __init__(self, file: BufferedReader) -> None:
        self.file = file
        self.is_held = self.is_refused = False
        if sys.platform != "linux":
            return
        try:
            # The default signal, SIGIO, would end this process when another opens the file.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            self.is_held = True
        except BlockingIOError:  # A network's file system says this of unused files too.
            self.is_refused = not _is_remote(os.fstat(file.fileno()).st_dev)
        except OSError:  # The file system has no leases, or this user may take none.
            return

    def is_wanted(self) -> bool:
        """True if another program has the file open, or is waiting to open it."""
        if sys.platform == "linux" and self.is_held:
            return fcntl.fcntl(self.file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
        return self.is_refused


@contextmanager
def leased(path: Path) -> Iterator[Lease]:
    with path.open("rb") as file:
        yield Lease(file)


def _is_open(path: Path) -> bool | None:
    """Whether any program has a file open, or None if no lease can tell."""
    with leased(path) as lease:
        return lease.is_refused if lease.is_held or lease.is_refused else None


def _is_remote(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = (_PROC / "self/mountinfo").read_text(errors="replace").splitlines()
    kinds = (line.partition(" - ")[2] for line in mounts if line.split()[2] == number)
    return any(kind.startswith(_NETWORK_FILE_SYSTEMS) for kind in kinds)


def _open_elsewhere(paths: list[Path]) -> set[Inode]:
    """Return open files, among them those of `paths` that a visible process has open."""
    if not paths:
        return set()
    if not (_PROC / "self/fd").is_dir():
        batches = (paths[at : at + _LSOF_BATCH] for at in range(0, len(paths), _LSOF_BATCH))
        return {inode for batch in batches for inode in _lsof(batch)}
    found = set()
    for process in _PROC.glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is another user's.
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    status = descriptor.stat()
                    found.add((status.st_dev, status.st_ino))
    return found


def _lsof(paths: list[Path]) -> set[Inode]:
    try:
        listed = subprocess.run(["lsof", "-w", "-Fi", "--", *paths], capture_output=True).stdout
    except FileNotFoundError:
        raise ConflictError("install lsof, which tells whether a file is open") from None
    numbers = {int(line[1:]) for line in listed.splitlines() if line.startswith(b"i")}
    return {inode for inode in map(inode_of, paths) if inode and inode[1] in numbers}


def _database_of(name: str) -> str:
    """Return the database that a name would belong to, if it were one of SQLite's files."""
    return name.rpartition("-")[0] if name.endswith(_SQLITE_SUFFIXES) else name


def _is_sqlite_log(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises if the name is too long.
        return False
    with path.open("rb") as file:
        return file.read(4) in _SQLITE_LOG_STARTS
