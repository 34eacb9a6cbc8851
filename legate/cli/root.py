"""The tree of commands, and those that are about the program itself."""

from collections.abc import Collection
from typing import Annotated, Any

import typer

import legate
from legate.cli import (
    action,
    agent,
    audit,
    auth,
    db,
    deployment,
    invariant,
    knowledge,
    mcp,
    pending,
    plan,
    projections,
    resource,
    session,
    skill,
    subscription,
    token,
    tool,
    web,
    webhook,
)
from legate.cli.common import AsJson, fail, group, need_command
from legate.cli.demo import demo
from legate.cli.doctor import doctor
from legate.cli.starting import console, scaffold
from legate.cli.terminal import out
from legate.cli.tui import tui
from legate.cli.usage import usage
from legate.cli.worker import worker

_GROUPS = (
    *(agent, tool, session, pending, plan, resource, invariant, action, skill, knowledge),
    *(audit, auth, projections, db, web, token, mcp, webhook, subscription, deployment),
)


def commands(words: Collection[str] | None = None) -> typer.Typer:
    """A group that is not among the `words` is left empty, as filling it takes long."""
    root = group("Run AI agents whose every step is an event in an append-only log.")
    root.callback()(_options)
    for command in (demo, scaffold, console, doctor, usage, tui, worker, version):
        root.command()(command)
    root.command("skaffold", hidden=True)(scaffold)
    root.command("help")(help_)
    for module in _GROUPS:
        name, whole = module.__name__.rpartition(".")[2], module.commands
        root.add_typer(
            whole if words is None or name in words else group(whole.info.help), name=name
        )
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
