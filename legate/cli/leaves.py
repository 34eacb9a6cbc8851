"""Walking the tree of commands."""

from collections.abc import Iterator
from typing import Any


def leaves(command: Any, *words: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each command that does something, after the words that name it."""
    if not hasattr(command, "commands"):
        yield words, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, *words, word)
