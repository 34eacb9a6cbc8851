"""The tree of commands, and those that are about the program itself."""

from collections.abc import Collection
from importlib import import_module
from typing import Annotated, Any

import typer

import legate
from legate.cli.command_tree import leaves, options_of
from legate.cli.commands.demo import demo
from legate.cli.commands.doctor import doctor
from legate.cli.commands.scaffold import console, make_project
from legate.cli.commands.usage import usage
from legate.cli.commands.wake import wake
from legate.cli.commands.worker import worker
from legate.cli.options import argument, flag, group, need_command
from legate.cli.render.terminal import fail, out, print_outcome
from legate.cli.tui import tui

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
    "projections": "Check and rebuild the read models behind lists and search.",
    "db": "Check, upgrade, back up and copy the store, and rotate its key.",
    "web": "Serve the web UI and the HTTP API.",
    "token": "Manage the tokens that the server accepts.",
    "mcp": "Offer tools and agents to MCP clients.",
    "webhook": "Try, serve and inspect agents' inbound webhooks.",
    "subscription": "Have the server post chosen events to a URL.",
    "schedule": "Start an agent's runs by the clock.",
    "deployment": "Make the files that run a project in containers.",
}
_MODULES = {
    **{name: f"{name}.group" for name in ("agent", "session", "plan", "auth")},
    **{name: f"plan.{name}" for name in ("resource", "invariant", "action")},
}


def commands(words: Collection[str] | None = None) -> Any:
    """Build the tree of commands. Only the groups among `words` are loaded, to start quickly."""
    root = group("Run AI agents whose every step is an event in an append-only log.")
    root.callback()(_options)
    root.command()(demo)
    root.command("scaffold")(make_project)
    for command in (console, doctor, usage, tui, wake, worker, version):
        root.command()(command)
    root.command("skaffold", hidden=True)(make_project)
    root.command("help")(help_)
    for name, purpose in _GROUPS.items():
        is_wanted = words is None or name in words
        own = _load_group(name) if is_wanted else group()
        root.add_typer(own, name=name, help=purpose)
    tree, json_option = typer.main.get_command(root), options_of(_json_option)
    out.as_json = False
    for _, command in leaves(tree):
        if not any("--json" in each.opts for each in command.params):
            command.params += json_option
        for each in command.params:
            if each.param_type_name == "argument":
                each.display_type_rich = lambda ctx: None  # Or help would show <list[str]>.
    return tree


def _note_json(given: bool) -> None:
    out.as_json = given


def _json_option(
    as_json: Annotated[
        bool,
        typer.Option(
            "--json", help="Print one JSON value.", callback=_note_json, expose_value=False
        ),
    ] = False,
) -> None:
    """Every command takes this option, and reads it as `out.as_json`."""


def _load_group(name: str) -> typer.Typer:
    module = import_module(f"legate.cli.commands.{_MODULES.get(name, name)}")
    loaded: typer.Typer = module.commands
    return loaded


def _options(
    context: typer.Context,
    wants_version: Annotated[bool, flag("--version", "Print the version.")] = False,
) -> None:
    if wants_version:
        version()
        raise typer.Exit
    need_command(context)


def version() -> None:
    """Print the version."""
    print_outcome({"version": legate.__version__}, f"legate {legate.__version__}")


def help_(
    context: typer.Context,
    words: Annotated[list[str] | None, argument("COMMAND", "Such as: session show")] = None,
) -> None:
    """Explain a command."""
    found: Any = context.find_root()
    for word in words or ():
        if not (command := _commands_of(found.command).get(word)):
            fail(f"`{found.command_path}` has no command {word!r}", 2)
        found = typer.Context(command, parent=found, info_name=word)
    if out.as_json:
        names = list(_commands_of(found.command))
        out.json({"command": found.command_path, "commands": names, "help": found.get_help()})
    else:
        out.text(found.get_help())


def _commands_of(command: object) -> dict[str, Any]:
    return getattr(command, "commands", {})
