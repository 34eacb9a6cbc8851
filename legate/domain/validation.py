"""What a name may be, and saying that one is unknown."""

import difflib
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from legate.domain.errors import ConfigurationError
from legate.domain.values import canonical, explain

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


M = TypeVar("M", bound=BaseModel)
_MAX_TEXT_CHARS = 100_000


def parsed(kind: type[M], given: object, what: str) -> M:
    try:
        return kind.model_validate(canonical(given, what))
    except ValidationError as error:
        raise ConfigurationError(f"{what}: {explain(error)}") from None


def text_of(given: str, what: str) -> str:
    if not 0 < len(given.strip()) <= _MAX_TEXT_CHARS or "\0" in given:
        raise ConfigurationError(f"{what} is text of 1 to {_MAX_TEXT_CHARS:,} characters")
    return str(canonical(given.strip()))


def listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) else list(given)
