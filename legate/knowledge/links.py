"""Where a path really leads."""

import os
from pathlib import Path


def followed(path: Path) -> Path | None:
    """With every link followed, or None if they loop.

    Before Python 3.13, `resolve` leaves the links after a loop as they are, as in `loop/../link`.
    """
    real = Path(os.path.realpath(path))
    return None if any(map(os.path.islink, (real, *real.parents))) else real


def stays_in(folder: Path, path: Path) -> bool:
    return bool((real := followed(path)) and real.is_relative_to(os.path.realpath(folder)))
