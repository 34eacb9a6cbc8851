"""Saying that a name is unknown."""

import difflib
from typing import Any


def unknown(kind: str, name: object, known: Any) -> str:
    """Say that nothing of this kind has the name, and suggest what was meant."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(name).strip().lower(), names, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"unknown {kind} {name!r}; " + (f"there are: {listed}" if names else "there are none")
