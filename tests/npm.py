"""Programs from npm, for the tests marked `real_servers`."""

import subprocess
from pathlib import Path

from filelock import FileLock

_FOLDER = Path(__file__).parents[1] / ".venv" / "npm"


def installed(package):
    """The `node_modules` that holds `name@version`. It is installed once, beside the venv."""
    folder = _FOLDER / package.replace("/", "-")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            quiet = ["--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
            subprocess.run(["npm", "install", "--prefix", folder, *quiet, package], check=True)
            (folder / "done").touch()
    return folder / "node_modules"
