"""Render the package's templates, and write files without replacing any unasked."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from legate.domain.errors import ConfigurationError, ConflictError

Files = Mapping[Path, str | bytes]


def rendered(template: str, /, **values: Any) -> str:
    """Render a template. Values go between `<<` and `>>`, as these files use braces."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        variable_start_string="<<",
        variable_end_string=">>",
        line_statement_prefix="%%",
        comment_start_string="<#",
        keep_trailing_newline=True,
    )
    return templates.get_template(f"{template}.j2").render(values)


def file_stem(name: str) -> str:
    """Make a file name. It never begins with `_`, as a project would not load that."""
    return re.sub(r"[^\w-]+", "_", name).lstrip("_") or "agent"


def check_free(files: Files, force: bool) -> None:
    for file, content in files.items():
        if file.is_dir():
            raise ConflictError(f"{file} is a folder")
        if not force and (file.is_symlink() or file.exists()) and not _holds(file, content):
            raise ConflictError(f"{file} exists; --force replaces it")


def write_files(files: Files, force: bool) -> list[Path]:
    """Write all the files, or none if one is in the way."""
    check_free(files, force)
    for file, content in files.items():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_bytes(content))
            if file.suffix == ".sh":
                file.chmod(0o755)
        except OSError as error:
            raise ConfigurationError(f"{file} cannot be written: {error.strerror}") from None
    return list(files)


def _holds(file: Path, content: str | bytes) -> bool:
    return file.is_file() and file.read_bytes() == _bytes(content)


def _bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
