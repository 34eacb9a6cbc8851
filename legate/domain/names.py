"""What a name may be, and saying that one is unknown."""

import difflib
import re
from typing import Any

from legate.domain.errors import ConfigurationError

NAME = r"\w[\w.-]{0,63}"


def unknown(kind: str, name: object, known: Any) -> str:
    """Say that nothing of this kind has the name, and suggest what was meant."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(name).strip().lower(), names, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"unknown {kind} {name!r}; " + (f"there are: {listed}" if names else "there are none")


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(NAME, name, re.ASCII):
        raise ConfigurationError(
            f"a {kind}'s name is 1 to 64 letters, digits, dots, hyphens and underscores"
        )
