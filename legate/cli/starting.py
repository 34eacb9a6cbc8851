"""Starting a project: `legate scaffold`, `legate console` and `legate agent generate`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from legate.cli.common import AgentName, AsJson, fail, names_in, open_app
from legate.cli.files import Overwrite, print_written
from legate.cli.terminal import err


def scaffold(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its folder.")] = "my-agents",
    parent: Annotated[
        Path, typer.Option("--dir", metavar="FOLDER", help="Where to make it.")
    ] = Path(),
    force: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Make a project with two agents, a tool and a replay test."""
    from legate.application import scaffolding

    print_written(scaffolding.scaffold(name, parent, force), as_json)
    err.line(f"Next: cd {shlex.quote(str(parent / name))} && legate agent execute greeter Ada")


def console(as_json: AsJson = False) -> None:
    """Open a Python prompt that has `app`, and the project's agents and tools by name."""
    if as_json:
        fail("a prompt prints no JSON", 2)
    import code
    import readline
    import rlcompleter

    import legate
    from legate.application.app import core_of, default_app

    with default_app() as app:
        project = core_of(app).project
        own = {**project.tools, **{name: app.agents.get(name) for name in project.agents}}
        own = {name: each for name, each in own.items() if name.isidentifier()}
        names = {**own, "legate": legate, "Agent": legate.Agent, "tool": legate.tool, "app": app}
        readline.set_completer(rlcompleter.Completer(names).complete)
        readline.parse_and_bind("tab: complete")
        code.interact(f"Here are: {', '.join(names)}. Ctrl-D ends.", local=names, exitmsg="")


def generate(
    name: AgentName,
    description: Annotated[
        str, typer.Option(metavar="TEXT", help="What it is for.")
    ] = "A new Legate agent.",
    instruction: Annotated[
        str, typer.Option(metavar="TEXT", help="Its system prompt.")
    ] = "You are a helpful assistant.",
    tools: Annotated[str, typer.Option("--tools", "-t", metavar="A,B", help="Its tools.")] = "",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: LEGATE_MODEL.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="FOLDER", help="Default: the project's agents/.")
    ] = None,
    webhook_enabled: Annotated[
        bool, typer.Option("--webhook-enabled", help="Give it a signed webhook.")
    ] = False,
    force: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write an agent's definition as a YAML file, to edit."""
    from legate.application.app import core_of
    from legate.application.generated_files import write_files
    from legate.application.scaffolding import agent_file

    keys = {"name": name, "description": description, "instruction": instruction, "model": model}
    with open_app() as app:
        files = agent_file(app, folder, {**keys, "tools": names_in(tools)}, webhook_enabled)
        if not force and any(row.name == name and not row.owner for row in app.agents.list()):
            export = shlex.join(["legate", "agent", "export", name, "-o", str(next(iter(files)))])
            fail(f"agent {name!r} is saved already: `{export}` keeps it, and --force replaces it")
        print_written(write_files(files, force), as_json)
        if not core_of(app).project.root:
            err.line(("It is loaded only in a project: put an empty legate.toml here.", "warn"))
