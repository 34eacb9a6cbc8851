"""The options `--server` and `--token`, and the commands that take them."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from legate import isolation
from legate.cli.command_tree import leaves, options_of
from legate.cli.render.terminal import print_error
from legate.formatting.wording import short_id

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
class _Target:
    """What `--server` and `--token` gave for the current command."""

    server: str | None = None
    token: str | None = None

    @property
    def url(self) -> str | None:
        return isolation.named("LEGATE_SERVER") or None if self.server is None else self.server


target = _Target()


def add_server_options(root: Any) -> None:
    """Accept the options before a command's name and after it, and forget earlier values."""
    target.server = target.token = None
    root.params += (options := options_of(_server_options))
    for words, command in leaves(root):
        if supported := words[-1] in COMMANDS.get(words[0], ()):
            command.params += options
        if words[0] not in ("help", "version"):
            command.callback = _checking(command.callback, supported)


def command_prefix() -> str:
    """`legate`, with the current `--server`, to begin a command that the user can paste."""
    return shlex.join(["legate", "--server", target.server]) if target.server else "legate"


def session_command(verb: str, session_id: str) -> str:
    """A command on a session, ready to paste."""
    return f"{command_prefix()} session {verb} {shlex.quote(short_id(session_id))}"


def _checking(run: Callable[..., object], supported: bool) -> Callable[..., object]:
    """Wrap a command, so that one meant for a server never changes the local store instead."""

    def checked(**arguments: object) -> object:
        if target.url is not None and not supported:
            print_error("this command works only locally; leave out --server and LEGATE_SERVER")
        elif target.url is None and target.token is not None:
            print_error("--token is for a --server")
        else:
            return run(**arguments)
        raise typer.Exit(2)

    return checked


def _keep(option: typer.CallbackParam, value: str | None) -> None:
    if value is not None:
        setattr(target, str(option.name), value)


def _option(metavar: str, purpose: str) -> Any:
    return typer.Option(metavar=metavar, help=purpose, callback=_keep, expose_value=False)


def _server_options(
    server: Annotated[
        str | None, _option("URL", "Work on this server, as LEGATE_SERVER does.")
    ] = None,
    token: Annotated[str | None, _option("TEXT", "Its token. Default: LEGATE_API_TOKEN.")] = None,
) -> None: ...
