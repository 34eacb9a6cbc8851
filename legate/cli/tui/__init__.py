"""`legate tui`: agents, sessions and requests in the terminal."""

import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from legate.cli.common import AsJson, fail, open_app


def tui(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A persona or an agent to talk with.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Chat, step through sessions and decide requests, on a full screen."""
    if as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        fail("this needs a terminal, and prints no JSON; `legate agent chat` works in a pipe", 2)
    if not find_spec("textual"):
        from legate.extras import missing_extra

        raise missing_extra("tui")
    from legate.cli.tui.app import Terminal

    with open_app() as app:
        (terminal := Terminal(app, name)).run()
    raise typer.Exit(terminal.return_code or 0)
