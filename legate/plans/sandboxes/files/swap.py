"""Create, replace or delete a real file, on condition that it is as expected and not in use."""

import ctypes
import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from legate.domain.errors import ConflictError
from legate.plans.sandboxes.files.open_files import InUse, leased
from legate.plans.sandboxes.trees import LINK, Entry

_NO_REPLACE, _EXCHANGE, _CURRENT_FOLDER = 1, 2, -100
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def swap(path: Path, expected: Entry | None, spare: Path) -> bool:
    """Put `spare` in a path's place, or delete the path if there is no `spare`.

    Returns False, having changed nothing, if the path is not as `expected`.
    """
    if expected is None:
        return _move(spare, path)
    if not (before := _version(path)):
        return False
    if expected.mode == LINK:
        is_expected = path.is_symlink() and str(path.readlink()) == expected.content
        return is_expected and _swap_unless(path, spare, lambda at: _version(at) != before)
    if before[0] != stat.S_IFREG | expected.mode:
        return False
    with leased(path) as lease:
        done = hashlib.file_digest(lease.file, "sha256").hexdigest() == expected.content
        done = done and _swap_unless(
            path, spare, lambda at: lease.is_wanted() or _version(at) != before
        )
        if not done and lease.is_wanted():
            raise InUse([str(path)])
        return done


def _swap_unless(path: Path, spare: Path, is_touched: Callable[[Path], bool]) -> bool:
    """Move the old file aside and look at it again, since a writer may come at the last moment."""
    if is_touched(path):
        return False
    if not (new := _version(spare)):
        path.rename(spare)
    elif not _rename(spare, path, _EXCHANGE):
        spare.replace(path)
        return True
    if not is_touched(spare):
        spare.unlink()
        return True
    if new:
        _rename(spare, path, _EXCHANGE)
    else:
        _move(spare, path)
    if _version(spare) != new:
        kept = spare.rename(path.with_name(f"{path.name}.conflict-{time.time_ns()}"))
        raise ConflictError(f"{path} was written twice while it was replaced; see also {kept.name}")
    return False


def _version(path: Path) -> tuple[int, ...] | None:
    """Return what a write or a replacement changes and a rename does not, the mode first."""
    try:
        found = path.lstat()
    except FileNotFoundError:
        return None
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns


def _move(source: Path, target: Path) -> bool:
    """Rename a file, unless the new name is taken."""
    if os.path.lexists(target):
        return False
    try:
        if not _rename(source, target, _NO_REPLACE):
            source.rename(target)
    except FileExistsError:
        return False
    return True


def _rename(source: Path, target: Path, flag: int) -> bool:
    """Rename with one of Linux's flags. Returns False if the system does not have it."""
    if not _renameat2:
        return False
    if not _renameat2(_CURRENT_FOLDER, bytes(source), _CURRENT_FOLDER, bytes(target), flag):
        return True
    if (code := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(code, os.strerror(code), str(target))
