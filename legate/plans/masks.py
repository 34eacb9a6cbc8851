"""Masked text in files: putting secrets back in what an agent writes, and telling them apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from legate.auth.url_passwords import MASK
from legate.domain.errors import ToolError
from legate.runtime.masking import holds_mask

Mask = Callable[[str], str]


class _Place(NamedTuple):
    """Where a mask stands in a text."""

    number: int
    """How many masks come before it."""
    row: int
    start: str
    """Its line up to the mask."""
    line: tuple[str, str]
    """Its line before and after the mask."""


def rewritten(text: str, written: str, mask: Mask) -> str:
    """Return what an agent has written in place of `text`, with the values that were masked."""
    shown = mask(text)
    return _filled(written, _matched(shown, _values(text, shown), written))


def edited(text: str, old: str, new: str, mask: Mask) -> str:
    """Replace `old`, which occurs once in the masked text, and keep the values that were masked."""
    shown = mask(text)
    values, (before, _, after) = _values(text, shown), shown.partition(old)
    if sum(part.count(MASK) for part in (before, old, after)) != len(values):
        raise ToolError(f"`old` begins or ends inside {MASK}")
    head, tail = before.rpartition("\n")[2], after.partition("\n")[0]
    lines = head + old + tail
    first = before.count(MASK) - head.count(MASK)
    last = first + lines.count(MASK)
    values[first:last] = _matched(lines, values[first:last], head + new + tail)
    return _filled(before + new + after, values)


def numbered(diff: str, mask: Mask) -> str:
    """Number the secrets in a diff, if it changes a line with one and the mask makes two alike."""
    lines, hidden = diff.split("\n"), {}
    for row, line in enumerate(lines):
        if line.startswith(("+", "-", " ")) and MASK in (shown := mask(line)):
            hidden[row] = shown, _gaps(line, shown.split(MASK))
    values = dict.fromkeys(value for _, each in hidden.values() for value in each)
    if len(values) < 2 or all(lines[row].startswith(" ") for row in hidden):
        return diff
    secrets = (value for value in values if value != MASK)
    labels = {value: f"[secret {number}]" for number, value in enumerate(secrets, 1)}
    for row, (shown, each) in hidden.items():
        lines[row] = _filled(shown, [labels.get(value, MASK) for value in each])
    return "\n".join(lines)


def _values(text: str, shown: str) -> list[str]:
    """Return what each mask stands for. Reading from either end must give the same."""
    pieces = shown.split(MASK)
    values = _gaps(text, pieces)
    backwards = _gaps(text[::-1], [piece[::-1] for piece in reversed(pieces)])
    if values != [value[::-1] for value in reversed(backwards)] or _filled(shown, values) != text:
        raise ToolError(
            "it is not clear where each secret of this file ends; use edit_file on text that "
            f"holds no {MASK}"
        )
    return values


def _gaps(text: str, pieces: Sequence[str]) -> list[str]:
    """Return what lies between the pieces of a text, each being found as early as it can be."""
    gaps, start = [], len(pieces[0])
    for piece in pieces[1:-1]:
        end = text.find(piece, start + 1)
        gaps.append(text[start:end])
        start = end + len(piece)
    return [*gaps, text[start : len(text) - len(pieces[-1])]] if pieces[1:] else []


def _filled(shown: str, values: Sequence[str]) -> str:
    pairs = zip(shown.split(MASK), [*values, ""], strict=True)
    return "".join(piece + value for piece, value in pairs)


def _matched(shown: str, values: Sequence[str], written: str) -> list[str]:
    """Return the value of each mask in `written`: that of its line in `shown`.

    A line that has changed is known by its start. No value is used more often than it was.
    """
    old_lines, new_lines = shown.split("\n"), written.split("\n")
    for line in set(new_lines) - set(old_lines):
        if holds_mask(line.replace(MASK, " ")):  # The mask, escaped for a URL.
            raise _unclear(line)
    old, new, found = _places(old_lines), _places(new_lines), dict[int, int]()
    for key in (attrgetter("line"), attrgetter("start")):
        sources, wanted = _grouped(old, key), _grouped(new, key)
        for alike, places in wanted.items():
            if not (alike and (twins := sources.get(alike))):
                continue
            is_one_value = len({values[each.number] for each in twins}) == 1
            if len(places) > len(twins) or not (
                is_one_value or _are_in_order(twins, old_lines, places, new_lines)
            ):
                raise _unclear(new_lines[places[-1].row])
            found |= {p.number: t.number for p, t in zip(places, twins, strict=False)}
        used = set(found.values())
        old = [each for each in old if each.number not in used]
        new = [each for each in new if each.number not in found]
    if new:
        raise _unclear(new_lines[new[0].row])
    return [values[found[number]] for number in sorted(found)]


def _places(lines: Sequence[str]) -> list[_Place]:
    found: list[_Place] = []
    for row, line in enumerate(lines):
        pieces = line.strip().split(MASK)
        for at in range(1, len(pieces)):
            start, end = MASK.join(pieces[:at]), MASK.join(pieces[at:])
            found.append(_Place(len(found), row, start, (start, end)))
    return found


def _grouped(
    places: Iterable[_Place], key: Callable[[_Place], object]
) -> dict[object, list[_Place]]:
    groups = defaultdict(list)
    for place in places:
        groups[key(place)].append(place)
    return groups


def _are_in_order(
    old: Sequence[_Place], old_lines: Sequence[str], new: Sequence[_Place], new_lines: Sequence[str]
) -> bool:
    """True if all of some lines that look alike are still there, each below the same lines."""

    def shared(was: _Place, now: _Place) -> int:
        steps = range(1, min(was.row, now.row) + 1)
        same = takewhile(lambda n: old_lines[was.row - n] == new_lines[now.row - n], steps)
        count = sum(1 for _ in same)
        return count + (count == was.row == now.row)  # Both reach the top of the text.

    def is_nearest(own: _Place, now: _Place) -> bool:
        most = shared(own, now)
        return all(shared(other, now) < most for other in old if other is not own)

    return len(old) == len(new) and all(map(is_nearest, old, new))


def _unclear(line: str) -> ToolError:
    return ToolError(
        f"{MASK} stands for a secret that was hidden from you, and it is not clear which one "
        f"belongs in {line.strip()[:200]!r}. Nothing was written. Keep each line that has one as "
        "it is, or change the text around it with edit_file"
    )
