"""The owner, group, mode and extended attributes of a file or folder. An ACL is one of the last."""

import errno
import os
import re
import stat
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Self

_SET_BY_SYSTEM = ("security.selinux", "security.ima", "security.evm")
_SET_BY_MACOS = ("com.apple.provenance", "com.apple.macl", "com.apple.lastuseddate#PS")
_MACOS_LS = "/bin/ls" if sys.platform == "darwin" else None


class Attributes(NamedTuple):
    mode: int
    owner: int = -1
    group: int = -1
    extended: dict[str, str] | None = None
    """Values in hexadecimal, by name. None if they are not known."""

    @classmethod
    def of(cls, path: Path) -> Self:
        found = path.lstat()
        extended = None if stat.S_ISLNK(found.st_mode) else _extended(path)
        return cls(stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid, extended)

    def without_acl(self) -> Self:
        own = {k: v for k, v in (self.extended or {}).items() if not k.startswith("system.")}
        return self._replace(extended=own)

    def give_to(self, path: Path) -> None:
        """Set them on a path. The owner comes first, as changing it clears some of the others."""
        os.chown(path, self.owner, self.group, follow_symlinks=False)
        if path.is_symlink():
            return
        if sys.platform == "linux" and self.extended is not None:
            for inherited in _extended(path).keys() - self.extended.keys():
                os.removexattr(path, inherited)
            # An ACL can take away the right to set the others.
            for name in sorted(self.extended, key=lambda name: name.startswith("system.")):
                os.setxattr(path, name, bytes.fromhex(self.extended[name]))
        path.chmod(self.mode)


def can_recreate(path: Path) -> bool:
    """True if this process can make a file here with the same owner and group."""
    found, user = path.lstat(), os.geteuid()
    groups = {os.getegid(), *os.getgroups()}
    if sys.platform != "linux" or path.parent.stat().st_mode & stat.S_ISGID:
        groups.add(path.parent.stat().st_gid)
    return user == 0 or (found.st_uid == user and found.st_gid in groups)


def would_be_lost(path: Path, inherited: bool) -> bool:
    """True on macOS, where Python can copy neither, for an ACL or an extended attribute.

    ACL entries that come from a folder above count only if `inherited`.
    """
    if not _MACOS_LS:
        return False
    listed = subprocess.run([_MACOS_LS, "-ldeq@", path], capture_output=True)
    if listed.returncode:
        raise OSError(f"cannot read the ACL and extended attributes of {path}")
    text = os.fsdecode(listed.stdout)
    names, entries = re.findall(r"^\t(.*)\t", text, re.M), re.findall(r"^ *\d+: .*", text, re.M)
    return any(name not in _SET_BY_MACOS for name in names) or any(
        inherited or " inherited " not in entry for entry in entries
    )


def _extended(path: Path) -> dict[str, str]:
    if sys.platform != "linux":
        return {}
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name).hex() for name in names if name not in _SET_BY_SYSTEM}
