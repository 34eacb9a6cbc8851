"""The tree of commands, and those that are about the program itself."""

from collections.abc import Collection
from importlib import import_module
from typing import Annotated, Any

import typer

import legate
from legate.cli.common import AsJson, fail, group, need_command
from legate.cli.demo import demo
from legate.cli.doctor import doctor
from legate.cli.starting import console, scaffold
from legate.cli.terminal import out
from legate.cli.tui import tui
from legate.cli.usage import usage
from legate.cli.worker import worker

_GROUPS = {
    "agent": "Define, run and manage agents.",
    "tool": "List and try the built-in tools and the project's.",
    "session": "Inspect, replay, fork and erase conversations.",
    "pending": "See and decide what suspended runs wait on.",
    "plan": "Have an agent change resources in a sandbox, review the diff, and apply it.",
    "resource": "Register the repositories, folders and databases that plans may change.",
    "invariant": "State what every plan, or some, must keep true.",
    "action": "Save goals with parameters, for `plan create --action`.",
    "skill": "See the skills in the project's skills folder.",
    "knowledge": "Index resources, search them, and query their graph.",
    "audit": "See who did what, and prove the log unaltered.",
    "auth": "Manage the credentials that tools use.",
    "projections": "Tend the read models behind lists and search.",
    "db": "Check, upgrade, back up and copy the store, and rotate its key.",
    "web": "Serve the web UI and the HTTP API.",
    "token": "Manage the tokens that the server accepts.",
    "mcp": "Offer tools and agents to MCP clients.",
    "webhook": "Try, serve and inspect agents' inbound webhooks.",
    "subscription": "Have the server post chosen events to a URL.",
    "deployment": "Make the files that run a project in containers.",
}


def commands(words: Collection[str] | None = None) -> typer.Typer:
    """A group that is not among the `words` is left empty, as filling it takes long."""
    root = group("Run AI agents whose every step is an event in an append-only log.")
    root.callback()(_options)
    for command in (demo, scaffold, console, doctor, usage, tui, worker, version):
        root.command()(command)
    root.command("skaffold", hidden=True)(scaffold)
    root.command("help")(help_)
    for name, purpose in _GROUPS.items():
        is_wanted = words is None or name in words
        own = import_module(f"legate.cli.{name}").commands if is_wanted else group()
        root.add_typer(own, name=name, help=purpose)
    return root


def _options(
    context: typer.Context,
    wants_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if wants_version:
        version()
        raise typer.Exit
    need_command(context)


def version(as_json: AsJson = False) -> None:
    """Print the version."""
    if as_json:
        out.json({"version": legate.__version__})
    else:
        out.line(f"legate {legate.__version__}")


def help_(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="Such as: session show")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Explain a command."""
    found: Any = context.find_root()
    for word in words or ():
        if not (command := _commands_of(found.command).get(word)):
            fail(f"`{found.command_path}` has no command {word!r}", 2)
        found = typer.Context(command, parent=found, info_name=word)
    if as_json:
        names = list(_commands_of(found.command))
        out.json({"command": found.command_path, "commands": names, "help": found.get_help()})
    else:
        out.text(found.get_help())


def _commands_of(command: object) -> dict[str, Any]:
    return getattr(command, "commands", {})
