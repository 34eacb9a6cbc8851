"""Walk the tree of commands, and declare options that many of them take."""

from collections.abc import Callable, Iterator
from typing import Any

import typer


def leaves(command: Any, *words: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each command that is not a group, with the words that name it."""
    if not hasattr(command, "commands"):
        yield words, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, *words, word)


def options_of(function: Callable[..., None]) -> list[Any]:
    """Build options to add to any command. Typer makes them only of a function's parameters."""
    holder = typer.Typer(add_completion=False)
    holder.command()(function)
    return list(typer.main.get_command(holder).params)
