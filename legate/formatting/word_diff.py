"""Compare two texts word by word."""

import re
from difflib import SequenceMatcher
from itertools import groupby, takewhile

_MAX_TOKENS = 5000  # Matching is quadratic at worst.
_MIN_LIKENESS = 0.5


def aligned_parts(old: str, new: str) -> list[tuple[str, str]]:
    """Split two texts into pairs of equal or changed parts. Dissimilar texts give no pairs."""
    parts = _parts(old, new)
    shared = sum(len(before) for before, after in parts if before == after)
    return parts if shared and shared >= _MIN_LIKENESS * min(len(old), len(new)) else []


def _parts(old: str, new: str) -> list[tuple[str, str]]:
    a, b = (re.findall(r"\w+|\W", text) for text in (old, new))
    start = _alike(a, b)
    end = _alike(a[start:][::-1], b[start:][::-1])
    head, tail = "".join(a[:start]), "".join(a[len(a) - end :])
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    middle = [("".join(a), "".join(b))]
    if max(len(a), len(b)) <= _MAX_TOKENS:
        edits = SequenceMatcher(None, a, b).get_opcodes()
        found = [("".join(a[i:j]), "".join(b[k:m])) for _, i, j, k, m in edits]
        # A space between two changed words is part of one change.
        runs = groupby(found, lambda pair: pair[0] == pair[1] and not pair[0].isspace())
        middle = [_joined(list(run)) for _, run in runs]
    return [part for part in [(head, head), *middle, (tail, tail)] if any(part)]


def _alike(a: list[str], b: list[str]) -> int:
    """How many tokens both start with."""
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _joined(pairs: list[tuple[str, str]]) -> tuple[str, str]:
    return "".join(before for before, _ in pairs), "".join(after for _, after in pairs)
