"""Read and write the files that a command is given."""

import io
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from legate.cli.options import flag
from legate.cli.render.terminal import confirm, fail, out
from legate.domain.errors import ConfigurationError

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to this file.")
]
Replace = Annotated[bool, flag("--force", "Replace the file without asking.")]
Overwrite = Annotated[bool, flag("--force", "Replace files that are in the way.")]


def read_text(file: Path | None) -> str:
    """Read a UTF-8 file, or standard input if it is None, with Unix line ends."""
    from legate.domain.values import MAX_BYTES

    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        fail(f"{file or 'the input'} is larger than 16 MB")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file or 'standard input'} is not UTF-8 text") from None


def print_written(files: Sequence[Path]) -> None:
    if out.as_json:
        out.json(list(map(str, files)))
    else:
        for file in files:
            out.line(str(file))


def check_target(file: Path, force: bool) -> None:
    check_writable(file)
    if file.exists():
        confirm(f"replace {file}", force)


def check_writable(file: Path) -> None:
    from legate.application.admin.database import protect_store
    from legate.application.settings import load_settings

    protect_store(load_settings(), file)
    if not file.parent.is_dir():
        raise ConfigurationError(f"{file} cannot be written: there is no folder {file.parent}")
    if file.exists() and not file.is_file():
        raise ConfigurationError(f"{file} cannot be written: it is not a regular file")


def write_whole(file: Path, text: str) -> None:
    """Write a file atomically, readable only by its owner."""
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
