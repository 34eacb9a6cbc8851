"""`legate skill`: instructions, files and tools that an agent loads when it needs them."""

from typing import Annotated

from legate.cli.app import open_app
from legate.cli.options import argument, group
from legate.cli.render import layout
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import err, out

commands = group()

_NONE = "There are no skills. One is a file skills/NAME/SKILL.md, beside legate.toml."


@commands.command("list")
def list_() -> None:
    """List the skills, and say why any is malformed."""
    with open_app() as app:
        rows = app.skills.list()
        print_list(
            rows if out.as_json else [row for row in rows if not row.error],
            ["name", "description"],
            empty="No skill loads." if rows else _NONE,
        )
    _print_errors({row.name: row.error for row in rows if row.error})


@commands.command()
def show(name: Annotated[str, argument("NAME", "The skill's name.")]) -> None:
    """Show a skill with its instructions."""
    with open_app() as app:
        skill = app.skills.get(name)
        if out.as_json:
            out.json(skill)
        else:
            layout.fields(skill.model_dump(exclude={"instructions", "error"}))
            out.text(f"\n{skill.instructions}")
    _print_errors({skill.name: skill.error} if skill.error else {})


@commands.command()
def refresh() -> None:
    """List what has changed since the last refresh, and reload it in running servers."""
    with open_app() as app:
        found = app.skills.refresh()
        changes = {
            kind: names for kind, names in found if names and kind not in ("errors", "unchanged")
        }
        if out.as_json:
            out.json(found)
        elif changes:
            layout.fields(changes)
        else:
            out.line("No skill has changed.")
    _print_errors(found.errors)


def _print_errors(errors: dict[str, str]) -> None:
    for name, error in errors.items():
        err.line((f"The skill {name} is malformed: ", "warn"), error)
