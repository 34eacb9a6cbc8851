"""Taking a system through its measurements, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from systems import System

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Failed(Exception):
    """A measurement's process failed. The message is what it wrote to standard error."""


def sample(system: System, repeats: int) -> dict[str, float]:
    """A system's figures, under keys such as `long.last_10.cpu_ms`."""
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def keep(measure: str, runs: list[dict[str, float]]) -> None:
            figures.update({f"{measure}.{k}": median(run[k] for run in runs) for k in runs[0]})
            figures[f"{measure}.fsync_ms"] = _fsync_ms(folder)

        for measure in ("fresh", "long", "concurrent", *system.extra_measures):
            keep(measure, [_run(system, measure, folder / f"{measure}.db")[0]])
        starts = [_run(system, "once", folder / f"cold{n}.db")[1] for n in range(repeats)]
        keep("cold", [start | system.installed for start in starts])
        keep("reopen", [_run(system, "reopen", folder / "long.db")[0] for _ in range(repeats)])
    return figures


def _run(system: System, measure: str, database: Path) -> tuple[dict[str, float], dict[str, float]]:
    """The figures that the script prints, and what its whole process cost."""
    command = [system.python, system.script, measure, database, "--variant", system.variant]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        _, process.returncode, used = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise Failed(err.read().strip() or f"{measure} ended without a word")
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
