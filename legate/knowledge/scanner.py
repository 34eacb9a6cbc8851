"""Finding and reading the files of a folder that are worth indexing."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pathspec import GitIgnoreSpec

Skipped = Literal["binary", "huge", "not UTF-8", "unreadable"]

MAX_BYTES = 1_000_000
_NEVER = GitIgnoreSpec.from_lines([".git", ".env", ".env.*", ".legate", "__pycache__"])

_Rules = Sequence[tuple[Path, GitIgnoreSpec]]


def files_in(root: Path, leaves_out: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield the files that `.gitignore` allows. An unreadable folder is yielded like a file."""
    if root.is_file():
        return iter([root])
    return _walk(root, [(root, _rules(root / ".git" / "info" / "exclude"))], leaves_out)


def read(file: Path) -> tuple[str, Skipped | None]:
    """Return a file's text, or why it is skipped. Links are skipped, as they may lead anywhere."""
    try:
        if file.is_symlink() or not file.is_file():
            return "", "unreadable"
        if file.stat().st_size > MAX_BYTES:
            return "", "huge"
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        return "", "binary" if b"\0" in error.object else "not UTF-8"
    except OSError:
        return "", "unreadable"
    return ("", "binary") if "\0" in text else (text, None)


def _walk(folder: Path, above: _Rules, leaves_out: Callable[[Path], bool]) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    rules = [(folder, _rules(folder / ".gitignore")), *above]
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        end = "/" if is_folder else ""
        verdicts = (
            spec.check_file(path.relative_to(base).as_posix() + end).include
            for base, spec in rules
            if spec
        )
        ignored = next((verdict for verdict in verdicts if verdict is not None), False)
        if not (ignored or _NEVER.match_file(entry.name) or leaves_out(path)):
            yield from _walk(path, rules, leaves_out) if is_folder else [path]


def _rules(file: Path) -> GitIgnoreSpec:
    """Parse an ignore file, skipping invalid patterns as git does."""
    patterns: list[Any] = []
    for line in read(file)[0].splitlines():
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:
            continue
    return GitIgnoreSpec(patterns)
