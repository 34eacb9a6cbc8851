"""Writing the files that leave a store."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from legate.cli.common import confirm
from legate.domain.errors import ConfigurationError

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to this file.")
]
Replace = Annotated[bool, typer.Option("--force", help="Replace the file without asking.")]


def check_target(file: Path, force: bool) -> None:
    check_writable(file)
    if file.exists():
        confirm(f"replace {file}", force)


def check_writable(file: Path) -> None:
    from legate.application.health import protect_store
    from legate.application.settings import load_settings

    protect_store(load_settings(), file)
    if not file.parent.is_dir():
        raise ConfigurationError(f"{file} cannot be written: there is no folder {file.parent}")
    if file.exists() and not file.is_file():
        raise ConfigurationError(f"{file} cannot be written: it is not a regular file")


def write_whole(file: Path, text: str) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    target = file.resolve()  # A link stays a link.
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with draft.open("wb") as stream:
                stream.write(text.encode())
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be written: {error.strerror}") from None
