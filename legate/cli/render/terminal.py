"""Write to the terminal, and ask for confirmation. Control characters are always escaped."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NoReturn, TextIO

import typer

from legate.formatting.text import safe

Style = Literal["", "bold", "dim", "good", "bad", "warn", "user", "tool", "plan"]
Span = str | tuple[str, Style]

_STYLES: dict[Style, dict[str, Any]] = {
    "bold": {"bold": True},
    "dim": {"dim": True},
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warn": {"fg": "yellow"},
    "user": {"fg": "blue", "bold": True},
    "tool": {"fg": "cyan"},
    "plan": {"fg": "magenta"},
}


def one_line(text: str) -> str:
    return re.sub(r"[\t\n]+", " ", safe(text))


class Screen:
    """Standard output or standard error."""

    def __init__(self, name: Literal["stdout", "stderr"]) -> None:
        self._name = name
        self.reserved: TextIO | None = None
        self.as_json = False
        """True on standard output if the command was given --json."""

    @property
    def stream(self) -> TextIO:
        return self.reserved or getattr(sys, self._name)

    def write(self, *spans: Span) -> None:
        stream = self.stream
        colour = stream.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
        for text, style in map(_styled, spans):
            shown = safe(text)
            stream.write(typer.style(shown, **_STYLES[style]) if colour and style else shown)
        stream.flush()

    def line(self, *spans: Span) -> None:
        """Write exactly one line, whatever the spans hold."""
        self.write(*((one_line(text), style) for text, style in map(_styled, spans)), "\n")

    def warn(self, text: str) -> None:
        self.line((text, "warn"))

    def hint(self, text: str) -> None:
        self.line((text, "dim"))

    def text(self, text: str, style: Style = "") -> None:
        self.write((text.removesuffix("\n"), style), "\n")

    def json(self, value: object, indent: int | None = 2) -> None:
        self.text(json.dumps(value, indent=indent, ensure_ascii=False, default=_plain))

    @contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        """Yield a function that rewrites one status line on a terminal, and clear it after."""
        shown = ""

        def show(text: str) -> None:
            nonlocal shown
            if self.stream.isatty():
                self.stream.write(f"\r{one_line(text):<{len(shown)}}\r")
                self.stream.flush()
                shown = text

        try:
            yield show
        finally:
            show("")


out = Screen("stdout")
err = Screen("stderr")


def print_error(message: str) -> None:
    err.line(("Error: ", "bad"), message)


def fail(message: str, status: int = 1) -> NoReturn:
    print_error(message)
    raise typer.Exit(status)


def confirm(action: str, force: bool) -> None:
    if force:
        return
    if not sys.stdin.isatty():
        fail(f"there is no terminal to ask on; use --force to {action}", 2)
    if not ask(f"Really {action}?"):
        raise typer.Abort


def ask(question: str) -> bool:
    err.write(f"{question} [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_outcome(value: object, sentence: str) -> None:
    """Print what a command did: the value with --json, and else the sentence."""
    if out.as_json:
        out.json(value)
    else:
        out.line(sentence)


def print_removed(kind: str, name: str) -> None:
    print_outcome({"name": name, "removed": True}, f"{kind} {name} is removed.")


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Keep standard output for `out`. All else, child processes too, writes to standard error."""
    sys.stdout.flush()
    descriptor = sys.stdout.fileno()
    with os.fdopen(os.dup(descriptor), "w", encoding="utf-8") as reserved:
        os.dup2(sys.stderr.fileno(), descriptor)
        out.reserved = reserved
        try:
            yield
        finally:
            out.reserved = None
            sys.stdout.flush()
            os.dup2(reserved.fileno(), descriptor)


class SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from legate.application.logs import line

        return safe(line(record))


def _styled(span: Span) -> tuple[str, Style]:
    return (span, "") if isinstance(span, str) else span


def _plain(value: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)
