"""Mark the changed words of two texts, and shorten what they share."""

import re

from legate.formatting.word_diff import aligned_parts

_CONTEXT_CHARS = 30


def marked(old: str, new: str) -> tuple[str, str]:
    """Changes read `[-old-]` and `{+new+}`. Texts with little in common stay as they are."""
    if old == new or not (parts := aligned_parts(old, new)):
        return old, new
    left = right = ""
    for number, (before, after) in enumerate(parts):
        if before == after:
            kept = _context(before, number > 0, number < len(parts) - 1)
            left, right = left + kept, right + kept
        else:
            left += before and f"[-{before}-]"
            right += after and f"{{+{after}+}}"
    return left, right


def _context(text: str, after_change: bool, before_change: bool) -> str:
    if len(text) <= _CONTEXT_CHARS * (after_change + before_change + 1):
        return text
    head = re.sub(r"(?<=\s)\S+$", "", text[:_CONTEXT_CHARS]) if after_change else ""
    tail = re.sub(r"^\S+(?=\s)", "", text[-_CONTEXT_CHARS:]) if before_change else ""
    return f"{head}…{tail}"
