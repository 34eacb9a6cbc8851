"""What is measured: Legate, and the peers that a folder holds scripts for."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_OURS_ALONE = ("fresh_followed", "concurrent_followed", "audit", "parallel")


@dataclass(frozen=True)
class System:
    name: str
    python: Path
    script: Path
    variant: str
    installed: dict[str, float] = field(default_factory=dict)
    extra_measures: tuple[str, ...] = ()
    """Beyond those that every system has."""

    def command(self, measure: str, database: Path) -> list[object]:
        return [self.python, self.script, measure, database, "--variant", self.variant]


def legate(variant: str, weigh: bool) -> System:
    """This checkout. It is weighed in a copy installed apart, free of development tools."""
    installed = {}
    if weigh:
        with tempfile.TemporaryDirectory() as folder:
            _uv("pip", "install", "--python", sys.executable, "--target", folder, _HERE.parent)
            installed = _weight(Path(folder))
    script = _HERE / "measure.py"
    return System("legate", Path(sys.executable), script, variant, installed, _OURS_ALONE)


def peers(folder: Path) -> Iterator[System]:
    """Each variant of each script, in the script's own environment on this same Python."""
    for script in sorted([*folder.glob("floor*.py"), *folder.glob("peer_*.py")]):
        _uv("sync", "--compile-bytecode", "--python", sys.executable, "--script", script)
        python = Path(_uv("python", "find", "--script", script).strip())
        site = _output(python, "-c", "import site; print(site.getsitepackages()[0])")
        installed = _weight(Path(site.strip()))
        if not (choices := re.search(r"--variant \{(.+?)\}", _output(python, script, "--help"))):
            raise SystemExit(f"the --help of {script} lists no choices for --variant")
        for variant in choices[1].split(","):
            name = f"{script.stem.removeprefix('peer_')}:{variant}"
            yield System(name, python, script, variant, installed)


def _weight(site: Path) -> dict[str, float]:
    files = (path for path in site.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {
        "packages": sum(1 for _ in site.glob("*.dist-info")),
        "installed_mb": sum(path.stat().st_size for path in files) / 1e6,
    }


def _uv(*arguments: str | Path) -> str:
    return _output(sys.executable, "-m", "uv", "--no-progress", *arguments)


def _output(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout
