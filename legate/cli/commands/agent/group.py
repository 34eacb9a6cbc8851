"""`legate agent`: saved definitions and their versions."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from legate.cli.app import open_app, open_backend
from legate.cli.commands.agent.chat import chat
from legate.cli.commands.agent.execute import execute
from legate.cli.commands.agent.save import agent_json, print_saved, save
from legate.cli.commands.generate import add_ai_generate
from legate.cli.commands.scaffold import generate
from legate.cli.files import Output, Replace, check_target
from legate.cli.options import AgentName, Force, Limit, Quiet, argument, group, option
from legate.cli.render.layout import print_fields
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, err, out, print_outcome
from legate.formatting.text import safe

if TYPE_CHECKING:
    from legate.application.agents.service import AgentRow, VersionRow
    from legate.cli.backend import Backend

commands = group()
commands.command()(execute)
commands.command()(chat)
commands.command()(generate)
add_ai_generate(commands, "agent")
commands.command()(save)


@commands.command("list")
def list_(limit: Limit = None) -> None:
    """List the agents."""
    with open_backend() as app:
        agents = app.agents.list()
        rows = [agent_json(row) for row in agents]
        print_list(
            rows[:limit],
            ["name", "status", "model", ("TOOLS", lambda row: len(row["tools"])), "description"],
            more=limit and rows[limit:],
            empty="There are no agents yet; `legate agent save NAME` makes one.",
        )
        _warn_of_missing_files(app, agents[:limit])


@commands.command()
def status(name: AgentName) -> None:
    """Show an agent's definition, and whether it takes runs."""
    with open_backend() as app:
        row = app.agents.status(name)
        shown = {"name": row.name, "status": row.status, "version": row.version}
        shown |= {"owner": row.owner} if row.owner else {}
        # Keys without a value are left out, and so are the unset parts of a nested one.
        every = row.definition.model_dump(mode="json", exclude_none=True)
        shown |= {key: value for key, value in every.items() if value not in ([], {})}
        shown |= row.definition.written()
        print_fields(agent_json(row), shown | {"model": row.model})
        if not out.as_json:
            _warn_of_missing_files(app, [row])


@commands.command()
def start(name: AgentName, quiet: Quiet = False) -> None:
    """Check that an agent loads and connects, and let it take runs."""
    with open_backend() as app:
        row = app.agents.start(name)
        running = f"Agent {row.name} is running{row.model and f', on {row.model}'}."
        print_outcome(agent_json(row), row.status if quiet else running)


@commands.command()
def stop(name: AgentName, force: Force = False, quiet: Quiet = False) -> None:
    """Refuse new runs of an agent until it is started."""
    with open_backend() as app:
        confirm(f"stop agent {app.agents.status(name).name}", force)
        row = app.agents.stop(name)
        stopped = f"Agent {row.name} is stopped."
        print_outcome(agent_json(row), row.status if quiet else stopped)


@commands.command()
def delete(name: AgentName, force: Force = False) -> None:
    """Delete an agent. Its sessions and its history stay."""
    with open_app() as app:
        confirm(f"delete agent {app.agents.status(name).name}", force)
        app.agents.delete(name)
        print_outcome({"agent": name, "status": "deleted"}, f"Agent {name} is deleted.")


@commands.command()
def export(
    name: AgentName,
    format: Annotated[
        Literal["yaml", "json", "mermaid"] | None,
        typer.Option(help="Default: yaml, or json for FILE.json. mermaid draws it and its team."),
    ] = None,
    output: Output = None,
    force: Replace = False,
) -> None:
    """Print an agent's definition, or write it to a file."""
    with open_backend() as app:
        if not output:
            text = app.agents.export(name, "json" if out.as_json else format or "yaml")
            # Escaping a control would change what YAML says. JSON survives it, and is YAML too.
            out.text(text if safe(text) == text else app.agents.export(name, "json"))
            return
        format = format or ("json" if output.suffix.lower() == ".json" else "yaml")
        check_target(output, force)
        output.write_text(app.agents.export(name, format), "utf-8")
        print_outcome(
            {"agent": name, "file": str(output), "format": format},
            f"Agent {name} is exported to {output}.",
        )


@commands.command("import")
def import_(file: Annotated[str, argument("FILE", "A YAML or JSON definition.")]) -> None:
    """Save the agent that a file defines."""
    with open_app() as app:
        print_saved(app.agents.import_file(file))


@commands.command()
def history(name: AgentName, limit: Limit = None) -> None:
    """List an agent's versions, ending with the newest."""
    with open_backend() as app:
        rows = app.agents.history(name)
        print_list(
            rows[-limit:] if limit else rows,
            [
                "version",
                "time",
                ("ACTOR", lambda row: row.actor if row.saved else "(not saved yet)"),
                ("CHANGED", _change),
            ],
            more=limit and rows[limit:],
            empty="There are no versions.",
        )


@commands.command()
def rollback(
    name: AgentName, to: Annotated[int, option("VERSION", "The version to restore.")]
) -> None:
    """Save an earlier version as the newest."""
    with open_app() as app:
        print_saved(app.agents.rollback(name, to))


def _warn_of_missing_files(app: "Backend", rows: "Sequence[AgentRow]") -> None:
    from legate.application.app import Legate

    for row in rows:
        if row.owner and isinstance(app, Legate) and not app.project.has_file(row.owner):
            stays = f"{row.owner} is gone, but the saved agent stays"
            err.warn(f"{stays}; `legate agent delete {shlex.quote(row.name)}` removes it.")


def _change(row: "VersionRow") -> str:
    restored = f" (restores version {row.restored_from})" if row.restored_from else ""
    return ", ".join(row.changed) + restored
