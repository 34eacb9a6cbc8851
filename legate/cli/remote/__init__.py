"""`--server`: which commands can work on a remote service, and the choice for this command."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from legate.cli.leaves import leaves
from legate.cli.terminal import complain

COMMANDS = {
    "agent": ("list", "status", "start", "stop", "history", "export", "execute", "chat"),
    "session": (
        *("list", "show", "events", "request", "state", "search", "tail", "diff", "replay"),
        *("execute", "resume", "cancel", "fork", "export", "delete"),
    ),
    "pending": ("list", "approve", "deny", "answer", "retry", "resolve"),
    "audit": ("log", "verify", "checkpoint", "public-key"),
    "tool": ("list", "info"),
    "usage": ("usage",),
}


@dataclass
class _Choice:
    server: str | None = None
    token: str | None = None

    @property
    def url(self) -> str | None:
        return os.environ.get("LEGATE_SERVER") or None if self.server is None else self.server


choice = _Choice()


def offer_options(root: Any) -> None:
    """Before a command's name and after it. It also forgets the choice of any earlier command."""
    vars(choice).update(vars(_Choice()))
    root.params += (options := _options())
    for words, command in leaves(root):
        if supported := words[-1] in COMMANDS.get(words[0], ()):
            command.params += options
        if words[0] not in ("help", "version"):
            command.callback = _checking(command.callback, supported)


def program() -> str:
    """How a command that is ready to paste begins."""
    return shlex.join(["legate", "--server", choice.server]) if choice.server else "legate"


def _checking(run: Callable[..., object], supported: bool) -> Callable[..., object]:
    """A command that was meant for a server must never change the local store instead."""

    def checked(**arguments: object) -> object:
        if choice.url is not None and not supported:
            complain("this command works only locally; leave out --server and LEGATE_SERVER")
        elif choice.url is None and choice.token is not None:
            complain("--token is for a --server")
        else:
            return run(**arguments)
        raise typer.Exit(2)

    return checked


def _keep(option: typer.CallbackParam, value: str | None) -> None:
    if value is not None:
        setattr(choice, str(option.name), value)


def _option(metavar: str, purpose: str) -> Any:
    return typer.Option(metavar=metavar, help=purpose, callback=_keep, expose_value=False)


def _options() -> list[Any]:
    """Typer makes options only of a function's parameters."""
    holder = typer.Typer(add_completion=False)

    @holder.command()
    def declare(
        server: Annotated[
            str | None, _option("URL", "Work on this server, as LEGATE_SERVER does.")
        ] = None,
        token: Annotated[
            str | None, _option("TEXT", "Its token. Default: LEGATE_API_TOKEN.")
        ] = None,
    ) -> None: ...

    return list(typer.main.get_command(holder).params)
