"""`legate schedule`: runs that start by the clock."""

from typing import Annotated

from legate.cli.app import open_app
from legate.cli.options import Force, argument, group, option
from legate.cli.render import layout
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, out, print_outcome, print_removed

commands = group()

Name = Annotated[str, argument("NAME", "The schedule's name.")]


@commands.command()
def add(
    name: Name,
    agent: Annotated[str, option("NAME", "The agent to run.", "--agent")],
    cron: Annotated[str, option("EXPR", "Five fields, such as '0 9 * * mon-fri'.", "--cron")],
    input: Annotated[str, option("TEXT", "The message that each run gets.", "--input")],
    timezone: Annotated[str, option("TZ", "Such as Europe/Paris.", "--timezone")] = "UTC",
) -> None:
    """Start a run, in a new session, at each tick of a cron expression."""
    with open_app() as app:
        row = app.schedules.add(name, agent=agent, cron=cron, input=input, timezone=timezone)
    first = f"Its first tick is at {layout.moment(row.next_at)}"
    print_outcome(row, f"Schedule {name} is added. {first}; a server or `legate wake` runs it.")


@commands.command("list")
def list_() -> None:
    """List the schedules, each with its next tick."""
    with open_app() as app:
        rows = app.schedules.list()
        print_list(
            rows,
            ["name", "agent", "cron", "timezone", ("NEXT", lambda row: layout.moment(row.next_at))],
            empty="There are no schedules; `legate schedule add` makes one.",
        )
        for row in rows:
            if row.skipped and not out.as_json:
                out.warn(f"{row.name} skipped its last tick: {row.skipped}")


@commands.command()
def remove(name: Name, force: Force = False) -> None:
    """End a schedule. The runs that it has started go on."""
    with open_app() as app:
        confirm(f"remove the schedule {name}", force)
        app.schedules.remove(name)
        print_removed("Schedule", name)
