"""Finding and reading the files of a folder that are worth indexing."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pathspec import GitIgnoreSpec

Skipped = Literal["binary", "huge", "not UTF-8", "unreadable"]

MAX_BYTES = 1_000_000
_NEVER = GitIgnoreSpec.from_lines([".git", ".env", ".env.*", ".legate", "__pycache__"])

_Rules = Sequence[tuple[str, GitIgnoreSpec]]
"""Ignore files, the nearest first, each with the way from its folder to the one being read."""


def files_in(
    root: Path, leaves_out: Callable[[Path], bool], original: Path | None = None
) -> Iterator[Path]:
    """Yield the files that git does not ignore. An unreadable folder is yielded like a file.

    If `root` is a copy, the ignore files above its `original` count, and not those above itself.
    """
    if root.is_file():
        return iter([root])
    return _walk(root, _rules_above(original or root), leaves_out)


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
    rules = [("", _rules(folder / ".gitignore")), *above]
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        name = f"{entry.name}/" if is_folder else entry.name
        if _is_ignored(name, rules) or _NEVER.match_file(entry.name) or leaves_out(path):
            continue
        if is_folder:
            yield from _walk(path, [(way + name, spec) for way, spec in rules], leaves_out)
        else:
            yield path


def _is_ignored(name: str, rules: _Rules) -> bool:
    verdicts = (spec.check_file(way + name).include for way, spec in rules if spec)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _rules_above(folder: Path) -> _Rules:
    """Read the ignore files between a folder and its repository's top, and `info/exclude`."""
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    if not top:
        return []
    files = [(each, each / ".gitignore") for each in folder.parents if each.is_relative_to(top)]
    rules = [
        ("".join(f"{part}/" for part in folder.relative_to(base).parts), _rules(file))
        for base, file in (*files, (top, _git_folder(top) / "info" / "exclude"))
    ]
    if folder == top or not _is_ignored("", rules):
        return rules
    # The folder was asked for by name, so a pattern that ignores the whole of it does not count.
    return [
        (way, GitIgnoreSpec([each for each in spec.patterns if not each.match_file(way)]))
        for way, spec in rules
    ]


def _git_folder(top: Path) -> Path:
    """Find a checkout's `.git`. That of a worktree or a submodule is a file that says where."""
    own = top / (read(top / ".git")[0].removeprefix("gitdir:").strip() or ".git")
    return own / read(own / "commondir")[0].strip()


def _rules(file: Path) -> GitIgnoreSpec:
    """Parse an ignore file, skipping invalid patterns as git does."""
    patterns: list[Any] = []
    for line in read(file)[0].splitlines():
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:
            continue
    return GitIgnoreSpec(patterns)
