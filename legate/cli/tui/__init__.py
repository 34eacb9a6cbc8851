"""`legate tui`: agents, sessions and requests in the terminal."""

import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from legate.cli.app import open_app
from legate.cli.options import argument
from legate.cli.render.terminal import fail, out


def tui(
    name: Annotated[str | None, argument("NAME", "A persona or an agent to talk with.")] = None,
) -> None:
    """Chat, step through sessions and decide requests, on a full screen."""
    if out.as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        fail("this needs a terminal, and prints no JSON; `legate agent chat` works in a pipe", 2)
    if not find_spec("textual"):
        from legate.extras import missing_extra

        raise missing_extra("tui")
    from legate.cli.tui.app import TerminalApp

    with open_app() as app:
        (terminal := TerminalApp(app, name)).run()
    raise typer.Exit(terminal.return_code or 0)
