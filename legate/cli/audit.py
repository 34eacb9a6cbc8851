"""`legate audit`: who did what, and whether the log is as it was written."""

from typing import Annotated

import typer

from legate.cli.common import AsJson, Limit, group, listed_id, open_app, print_list, screenful
from legate.cli.layout import count
from legate.cli.terminal import out

commands = group("See who did what, and prove the log unaltered.")


@commands.command()
def log(
    actor: Annotated[str | None, typer.Option(help="Only what this user did.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this type, as agent.defined.")] = None,
    name: Annotated[
        str | None, typer.Option(help="Only this agent, or the session with this whole id.")
    ] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List who did what and when, newest first."""
    with open_app() as app:
        page = app.audit.log(actor=actor, action=action, name=name, limit=screenful(limit, as_json))
        print_list(
            page,
            {
                "TIME": lambda row: row.time,
                "ACTOR": lambda row: row.actor,
                "ACTION": lambda row: row.action,
                "NAME": lambda row: listed_id(row.name),
                "DETAIL": lambda row: row.detail,
            },
            as_json=as_json,
            more=page.next_cursor,
            empty="Nothing was found.",
        )


@commands.command()
def verify(as_json: AsJson = False) -> None:
    """Check every event's hash and seal."""
    with open_app() as app:
        result = app.audit.verify()
        size = f"{count(result.events, 'event')} in {count(result.streams, 'stream')}"
        if as_json:
            out.json(result)
        elif result.ok:
            out.line(("The log is intact", "good"), f": {size}.")
        else:
            for each in result.problems:
                out.line(f"{each.kind} {each.name}, event {each.seq}: {each.reason}")
            found = count(len(result.problems), "problem")
            out.line(("The log was altered", "bad"), f": {found} among {size}.")
    raise typer.Exit(0 if result.ok else 1)
