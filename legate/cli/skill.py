"""`legate skill`: instructions, files and tools that an agent loads when it needs them."""

from typing import Annotated

import typer

from legate.cli import layout
from legate.cli.common import AsJson, group, open_app, print_list
from legate.cli.terminal import err, out

commands = group()

_NONE = "There are no skills. One is a file skills/NAME/SKILL.md, beside legate.toml."


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the skills, and say why any is malformed."""
    with open_app() as app:
        rows = app.skills.list()
        print_list(
            rows if as_json else [row for row in rows if not row.error],
            {"NAME": lambda row: row.name, "DESCRIPTION": lambda row: row.description},
            as_json=as_json,
            more=None,
            empty="No skill loads." if rows else _NONE,
        )
    _print_errors({row.name: row.error for row in rows if row.error})


@commands.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The skill's name.")],
    as_json: AsJson = False,
) -> None:
    """Show a skill with its instructions."""
    with open_app() as app:
        skill = app.skills.get(name)
        if as_json:
            out.json(skill)
        else:
            layout.fields(skill.model_dump(exclude={"instructions", "error"}))
            out.text(f"\n{skill.instructions}")
    _print_errors({skill.name: skill.error} if skill.error else {})


@commands.command()
def refresh(as_json: AsJson = False) -> None:
    """Say what has changed since the last refresh, and have running servers take it up."""
    with open_app() as app:
        found = app.skills.refresh()
        changes = {
            kind: names for kind, names in found if names and kind not in ("errors", "unchanged")
        }
        if as_json:
            out.json(found)
        else:
            layout.fields(changes) if changes else out.line("No skill has changed.")
    _print_errors(found.errors)


def _print_errors(errors: dict[str, str]) -> None:
    for name, error in errors.items():
        err.line((f"The skill {name} is malformed: ", "warn"), error)
