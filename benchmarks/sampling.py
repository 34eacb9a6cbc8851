"""Taking a system through its measurements, each in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from systems import System

Figures = dict[str, float]

_MEASURE = Path(__file__).with_name("measure.py")
_WARM_UP = 5
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Failed(Exception):
    """A measurement's process failed. The message is what it wrote to standard error."""


def sample(system: System, whole: bool) -> Figures:
    """One round's figures, under keys such as `long.last_10.cpu_ms`.

    Unless it is `whole`, it leaves out a peer's long session, which takes minutes.
    """
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def keep(measure: str, found: Figures) -> None:
            figures.update({f"{measure}.{key}": value for key, value in found.items()})
            figures[f"{measure}.fsync_ms"] = _fsync_ms(folder)

        for measure in ("fresh", "concurrent", *["long"] * whole, *system.extra_measures):
            keep(measure, run_json(*system.command(measure, folder / f"{measure}.db"))[0])
        keep("cold", run_json(*system.command("once", folder / "cold.db"))[1] | system.installed)
        if whole:
            keep("reopen", run_json(*system.command("reopen", folder / "long.db"))[0])
    return figures


def syncs(system: System) -> Figures:
    """What `fresh` makes beyond `once`, counted apart from all timing."""
    if not shutil.which("strace"):
        return {}
    counts = []
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        for measure in ("once", "fresh"):
            strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", trace]
            found = run_json(*strace, *system.command(measure, Path(folder, f"{measure}.db")))[0]
            counts.append(trace.read_text().count("sync("))
    return {"fresh.syncs": (counts[1] - counts[0]) / (found["turns"] + _WARM_UP - 1)}


def command_line(repeats: int) -> Figures:
    """The commands take turns, so that a busy moment of the machine slows all."""
    legate = Path(sys.executable).with_name("legate")
    commands = {
        "typer": [sys.executable, "-c", "import typer"],
        "help": [legate, "--help"],
        "list": [legate, "session", "list"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as home:
        run_json(sys.executable, _MEASURE, "fresh", Path(home, "legate.db"), "--variant", "small")
        for _, name in product(range(repeats + 1), commands):
            began, options = time.perf_counter(), {"env": os.environ | {"LEGATE_HOME": home}}
            subprocess.run(commands[name], cwd=home, check=True, capture_output=True, **options)
            times[name].append(1000 * (time.perf_counter() - began))
    return {f"command.{name}_ms": median(each[1:]) for name, each in times.items()}


def run_json(*command: object) -> tuple[Figures, Figures]:
    """The figures that a script prints, and what its whole process cost."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        _, process.returncode, used = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise Failed(err.read().strip() or f"{command} ended without a word")
        printed = json.load(out)
    printed["errors"] = sum(printed.get("errors", {}).values())
    return dict(_numbers(printed)), {
        "wall_ms": 1000 * wall_s,
        "cpu_ms": 1000 * (used.ru_utime + used.ru_stime),
        "rss_mb": used.ru_maxrss * _RSS_UNIT / 1e6,
    }


def _numbers(printed: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in printed.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key, value


def _fsync_ms(folder: Path) -> float:
    """What the disk takes just now to make 4 KiB durable, which wall times depend on."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:

        def append() -> float:
            began = time.perf_counter()
            file.write(b"\0" * 4096)
            os.fsync(file.fileno())
            return time.perf_counter() - began

        return 1000 * median(append() for _ in range(30))
