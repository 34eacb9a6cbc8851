"""Print a plan's diff: the whole of it, or as much as a prompt has room for."""

from collections.abc import Iterable, Iterator
from itertools import islice

from legate.cli.render.terminal import Screen, Style
from legate.formatting import diffs
from legate.formatting.wording import count

_STYLES: dict[diffs.Kind, Style] = {
    "note": "warn",
    "header": "bold",
    "place": "tool",
    "added": "good",
    "removed": "bad",
    "context": "",
}
_PREVIEW_LINES = 1000
_PREVIEW_CHARS = 100_000


def print_diff(text: str, screen: Screen) -> None:
    _print(diffs.parse(text).lines(), screen)


def print_preview(text: str, screen: Screen, command: str) -> None:
    """Print the start of a diff, and then its summary, which so stays in sight.

    `command` is the one that shows it all.
    """
    diff = diffs.parse(text)
    shown, total = list(_start(diff)), sum(file.size for file in diff.files)
    _print(shown, screen)
    if diff.notes or len(shown) < total:
        screen.line()
    for note in diff.notes:
        screen.warn(note)
    if len(shown) < total:
        if files := [file for file in diff.files if file.is_git]:
            screen.warn(_summary(files))
        part = f"Only {len(shown):,} of the diff's {total:,} lines are shown above."
        screen.line((f"{part} `{command}` shows them all.", "bold"))


def _start(diff: diffs.Diff) -> Iterator[diffs.Line]:
    room = _PREVIEW_CHARS
    lines = (line for file in diff.statements_first for line in file.lines())
    for line in islice(lines, _PREVIEW_LINES):
        if (room := room - len(line.text)) < 0:
            return
        yield line


def _summary(files: list[diffs.File]) -> str:
    signs = [line[:1] for file in files for hunk in file.hunks for line in hunk.body]
    added, removed = signs.count("+"), signs.count("-")
    changed = count(len(files), "file")
    if deleted := sum(file.is_deleted for file in files):
        changed += f", {deleted:,} of them deleted"
    summary = f"{changed}: {count(added, 'line')} added, {removed:,} removed"
    if hidden := sum(file.hides_lines for file in files):
        summary += f", not counting {count(hidden, 'binary or large file')}"
    return summary


def _print(lines: Iterable[diffs.Line], screen: Screen) -> None:
    for line in lines:
        screen.text(line.text, _STYLES[line.kind])
