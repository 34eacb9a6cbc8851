"""Reading and writing the files that a command is given."""

import io
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from legate.cli.common import confirm, fail
from legate.cli.terminal import out
from legate.domain.errors import ConfigurationError

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to this file.")
]
Replace = Annotated[bool, typer.Option("--force", help="Replace the file without asking.")]
Overwrite = Annotated[bool, typer.Option("--force", help="Replace files that are in the way.")]


def read_text(file: Path | None) -> str:
    """With None, standard input. Every line ends as on Unix."""
    from legate.domain.values import MAX_BYTES

    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        fail(f"{file or 'the input'} is larger than 16 MB")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file or 'standard input'} is not UTF-8 text") from None


def print_written(files: Sequence[Path], as_json: bool) -> None:
    if as_json:
        out.json(list(map(str, files)))
    for file in () if as_json else files:
        out.line(str(file))


def check_target(file: Path, force: bool) -> None:
    check_writable(file)
    if file.exists():
        confirm(f"replace {file}", force)


def check_writable(file: Path) -> None:
    from legate.application.settings import load_settings
    from legate.application.upkeep import protect_store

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
