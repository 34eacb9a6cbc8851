"""Start a project: `legate scaffold`, `legate console` and `legate agent generate`."""

import shlex
from pathlib import Path
from typing import Annotated

from legate.cli.app import open_app
from legate.cli.files import Overwrite, print_written
from legate.cli.options import AgentName, argument, flag, option
from legate.cli.parsing import names_in
from legate.cli.render.terminal import err, fail, out


def make_project(
    name: Annotated[str, argument("NAME", "Its folder.")] = "my-agents",
    parent: Annotated[Path, option("FOLDER", "Where to make it.", "--dir")] = Path(),
    force: Overwrite = False,
) -> None:
    """Make a project with two agents, a tool and a replay test."""
    from legate.application.generators import scaffold

    print_written(scaffold.scaffold(name, parent, force))
    err.line(f"Next: cd {shlex.quote(str(parent / name))} && legate agent execute greeter Ada")


def console() -> None:
    """Open a Python prompt that has `app`, and the project's agents and tools by name."""
    if out.as_json:
        fail("a prompt prints no JSON", 2)
    import code
    import readline
    import rlcompleter

    import legate
    from legate.application.app import Legate

    with Legate() as app:
        project = app.project
        own = {**project.tools, **{name: app.agents.get(name) for name in project.agents}}
        own = {name: each for name, each in own.items() if name.isidentifier()}
        names = {**own, "legate": legate, "Agent": legate.Agent, "tool": legate.tool, "app": app}
        readline.set_completer(rlcompleter.Completer(names).complete)
        readline.parse_and_bind("tab: complete")
        code.interact(f"Here are: {', '.join(names)}. Ctrl-D ends.", local=names, exitmsg="")


def generate(
    name: AgentName,
    description: Annotated[str, option("TEXT", "What it is for.")] = "A new Legate agent.",
    instruction: Annotated[
        str, option("TEXT", "Its system prompt.")
    ] = "You are a helpful assistant.",
    tools: Annotated[str, option("A,B", "Its tools.", "--tools", "-t")] = "",
    model: Annotated[str | None, option("NAME", "Default: LEGATE_MODEL.")] = None,
    folder: Annotated[
        Path | None, option("FOLDER", "Default: the project's agents/.", "--dir")
    ] = None,
    webhook_enabled: Annotated[
        bool, flag("--webhook-enabled", "Give it a signed webhook.")
    ] = False,
    force: Overwrite = False,
) -> None:
    """Write an agent's definition as a YAML file, to edit."""
    from legate.application.generators.files import write_files

    keys = {"name": name, "description": description, "instruction": instruction, "model": model}
    with open_app() as app:
        files = app.generators.agent_file(
            folder, {**keys, "tools": names_in(tools)}, webhook_enabled
        )
        if not force and any(row.name == name and not row.owner for row in app.agents.list()):
            export = shlex.join(["legate", "agent", "export", name, "-o", str(next(iter(files)))])
            fail(f"agent {name!r} is saved already: `{export}` keeps it, and --force replaces it")
        print_written(write_files(files, force))
        if not app.project.root:
            err.warn("It is loaded only in a project: put an empty legate.toml here.")
