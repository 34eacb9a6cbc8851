"""Resolve symbolic links safely."""

import os
from pathlib import Path


def followed(path: Path) -> Path | None:
    """Return a path with every link followed, or None if the links loop.

    Before Python 3.13, `resolve` leaves the links after a loop as they are, as in `loop/../link`.
    """
    real = Path(os.path.realpath(path))
    return None if any(map(os.path.islink, (real, *real.parents))) else real


def stays_in(folder: Path, path: Path) -> bool:
    return bool((real := followed(path)) and real.is_relative_to(os.path.realpath(folder)))
