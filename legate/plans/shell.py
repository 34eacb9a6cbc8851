"""Running a shell command on a plan's sandboxes, confined by bubblewrap where that can run."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from legate.domain.errors import ToolArgumentError

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/nix/store")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group", "hosts"),
    *("nsswitch.conf", "localtime", "os-release", "mime.types", "ssl/certs", "ssl/openssl.cnf"),
    *("fonts", "java-*", "python3*", "perl", "php"),
)
_INSTALLATION = ("pyvenv.cfg", "conda-meta", "include", "shims")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_KEPT_BYTES = 8000
_MAX_COMMAND_BYTES = 100_000


class Mount(NamedTuple):
    source: Path
    target: Path
    writable: bool = False


class Outcome(NamedTuple):
    """A command's result. `exit_code` is None if it timed out."""

    exit_code: int | None
    output: str


def is_confined() -> bool:
    return _works(shutil.which("bwrap"))


@cache
def _works(program: str | None) -> bool:
    """Try bubblewrap out: many containers have it, and forbid what it needs."""
    probe = [*_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    probe += ["/bin/sh", "-c", ":"]
    return bool(program and not subprocess.run([program, *probe], capture_output=True).returncode)


def programs() -> Iterator[Path]:
    """Yield the folders of PATH, each with its whole installation, and this Python's."""
    entries = (Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute())
    for entry in (each for each in entries if os.access(each, os.X_OK) and each.is_dir()):
        whole = any((entry.parent / sign).exists() for sign in _INSTALLATION)
        own = Path.home().is_relative_to(entry.parent) or entry.parent.name == ".local"
        yield entry.parent if whole and not own else entry
    yield from map(Path, {sys.prefix, sys.base_prefix})


def check_command(command: str) -> None:
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ToolArgumentError("a command is at most 100 kB of text, without NUL")


class Shell:
    """Runs commands that see the system's programs and the `mounts`, except what is `hidden`."""

    def __init__(self) -> None:
        self._running: set[int] = set()

    def run(
        self,
        command: str,
        folder: Path,
        variables: Mapping[str, str],
        mounts: Sequence[Mount],
        hidden: Sequence[Path],
        seconds: float,
    ) -> Outcome:
        words = ["/bin/sh", "-c", command]
        with tempfile.TemporaryDirectory(prefix="legate-", ignore_cleanup_errors=True) as home:
            if confined := is_confined():
                words = under_bubblewrap(words, folder, mounts, hidden)
            scratch = dict.fromkeys(("HOME", "TMPDIR"), "/tmp" if confined else home)
            environment = _environment() | scratch | dict(variables)
            return self.capture(words, environment, seconds, home if confined else folder)

    def capture(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        seconds: float,
        folder: Path | str | None = None,
    ) -> Outcome:
        """Run a program, unconfined, until it ends, runs out of time or is stopped."""
        with subprocess.Popen(
            words,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            self._running.add(process.pid)
            try:
                return _outcome(process, time.monotonic() + seconds)
            finally:
                self._running.discard(process.pid)
                _kill(process.pid)

    def stop(self) -> None:
        for group in list(self._running):
            _kill(group)


def under_bubblewrap(
    words: Sequence[str], folder: Path, mounts: Sequence[Mount], hidden: Sequence[Path]
) -> list[str]:
    place = [*_view(mounts, hidden), "--chdir", str(folder)]
    return [str(shutil.which("bwrap")), *_ISOLATION, *place, *words]


def _environment() -> dict[str, str]:
    """Return a minimal environment. Bytecode is off: it can hide an edit made within a second."""
    path = os.pathsep.join(os.get_exec_path())
    return {"PATH": path, "LANG": "C.UTF-8", "NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def _view(mounts: Sequence[Mount], hidden: Sequence[Path]) -> list[str]:
    """Return bubblewrap's mount options, outer folders first so that inner ones cover them."""
    system = [*map(Path, _SYSTEM), *(p for name in _SETTINGS for p in Path("/etc").glob(name))]
    everything = [*(Mount(path, path) for path in system if path.exists()), *mounts]
    layers = [
        (each.target, ["--bind" if each.writable else "--ro-bind", each.source, each.target])
        for each in everything
    ]
    for path in filter(Path.exists, hidden):
        above = [each for each in everything if path.is_relative_to(each.target)]
        if above and (top := max(above, key=lambda m: len(m.target.parts))).source == top.target:
            cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", "/dev/null"]
            layers.append((path, [*cover, path]))
    ordered = sorted(layers, key=lambda layer: len(layer[0].parts))
    fresh = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [*fresh, *(str(word) for _, words in ordered for word in words)]


def _outcome(process: "subprocess.Popen[bytes]", deadline: float) -> Outcome:
    """Collect the start and end of the output. A child that keeps the pipe is not waited for."""
    assert process.stdout
    head, tail, size = b"", b"", 0
    while time.monotonic() < deadline:
        ended = process.poll() is not None
        ready = select.select([process.stdout], [], [], 0 if ended else 0.05)[0]
        if chunk := os.read(process.stdout.fileno(), 2**16) if ready else b"":
            room, size = _KEPT_BYTES - len(head), size + len(chunk)
            head, tail = head + chunk[:room], (tail + chunk[room:])[-_KEPT_BYTES:]
        elif ended:
            break
        elif ready:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    gap = size - len(head) - len(tail)
    output = head + (f"\n… [{gap:,} more bytes] …\n".encode() if gap else b"") + tail
    return Outcome(process.poll(), output.decode(errors="replace"))


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
