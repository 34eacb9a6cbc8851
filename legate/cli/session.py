"""`legate session`: what was recorded."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from legate.cli import layout
from legate.cli.common import (
    AsJson,
    Full,
    Limit,
    SessionId,
    fail,
    group,
    listed_id,
    many,
    open_app,
    parse_state,
    print_list,
    screenful,
    user_option,
)
from legate.cli.diff import diff
from legate.cli.execute import execute
from legate.cli.replay import replay
from legate.cli.session_delete import delete
from legate.cli.session_files import export, import_
from legate.cli.session_request import request
from legate.cli.session_runs import cancel, fork, resume
from legate.cli.terminal import out
from legate.cli.timeline import follow_timeline, print_timeline

if TYPE_CHECKING:
    pass

commands = group()

OfAgent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's sessions.")]

_LEAD_IN = 20

_NOT_AN_AGENT = " in that application; an agent's name follows --agent"


@commands.command("list")
def list_(
    app_name: Annotated[
        str | None, typer.Argument(metavar="APP_NAME", help="Only this application's.")
    ] = None,
    user_id: Annotated[
        str | None, typer.Argument(metavar="USER_ID", help="Only this user's.")
    ] = None,
    user: Annotated[str | None, user_option("The same, in every application.")] = None,
    agent: OfAgent = None,
    status: Annotated[
        Literal["new", "running", "interrupted", "success", "error", "suspended", "cancelled"]
        | None,
        typer.Option(metavar="WORD", help="Only those whose latest run has this status."),
    ] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, newest first."""
    with open_app() as app:
        page = app.sessions.list(
            app_name=app_name,
            user_id=user if user_id is None else user_id,
            agent=agent,
            status=status,
            limit=screenful(limit, as_json),
        )
        print_list(
            page,
            {
                "ID": lambda row: listed_id(row.id),
                "AGENT": lambda row: row.agent,
                "STATUS": lambda row: row.status,
                "TURNS": lambda row: row.runs,
                "UPDATED": lambda row: layout.moment(row.updated_at)[:-3],
                "FIRST MESSAGE": lambda row: row.title,
            },
            as_json=as_json,
            more=page.next_cursor,
            empty=f"No sessions were found{_NOT_AN_AGENT if app_name else ''}.",
        )


@commands.command()
def show(session_id: SessionId, full: Full = False, as_json: AsJson = False) -> None:
    """Show a session as a timeline."""
    with open_app() as app:
        if as_json:
            row = app.sessions.get(session_id)
            out.json({**dict(row), "timeline": app.sessions.events(row.id)})
        else:
            print_timeline(app, session_id, full=full)


@commands.command()
def events(session_id: SessionId, limit: Limit = None, as_json: AsJson = False) -> None:
    """List a session's events, as they are in the log."""
    with open_app() as app:
        page = app.sessions.events(session_id, limit=limit)
        print_list(
            page,
            {
                "SEQ": lambda event: event.seq,
                "TIME": lambda event: f"{event.time.astimezone():%H:%M:%S}",
                "TYPE": lambda event: event.type,
                "DATA": lambda event: event.data,
            },
            as_json=as_json,
            more=page.next_cursor,
            empty="There are no events.",
        )


commands.command()(request)


@commands.command()
def state(
    session_id: SessionId,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="Just after this event.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=JSON",
            help="Set a key for the next run. It takes a prefix only of a generated id.",
        ),
    ] = None,
    unset: Annotated[list[str] | None, many("--unset", "KEY", "Remove a key.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a session's state, as a JSON object."""
    if (changes or unset) and at is not None:
        fail("the past cannot be changed: give --at without --set or --unset", 2)
    values = parse_state(changes or (), "--set")
    with open_app() as app:
        if values or unset:
            out.json(app.sessions.set_state(session_id, values, unset=unset or ()))
        else:
            out.json(app.sessions.state(session_id, at=at))


@commands.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The words to find.")],
    agent: OfAgent = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Find the sessions with a message that has all these words."""
    with open_app() as app:
        page = app.sessions.list(q=" ".join(words), agent=agent, limit=screenful(limit, as_json))
        columns: dict[str, Callable[[Any], object]] = {
            "ID": lambda row: listed_id(row.id),
            "AGENT": lambda row: row.agent,
            "SEQ": lambda row: row.seq,
            "MATCH": lambda row: _from_match(row.snippet, words),
        }
        print_list(page, columns, as_json=as_json, more=page.next_cursor, empty="Nothing matches.")


@commands.command()
def tail(
    session_id: SessionId,
    full: Full = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Show a session, then follow it until Ctrl-C or its erasure."""
    with open_app() as app:
        if as_json:
            for event in app.sessions.follow(session_id):
                out.json(event, indent=None)
        else:
            follow_timeline(app, session_id, full=full)


for each in (execute, resume, cancel, replay, fork, diff, export):
    commands.command()(each)
commands.command("import")(import_)
commands.command()(delete)


def _from_match(snippet: str, words: list[str]) -> str:
    """Drop a long lead-in, or a terminal would clip the match itself."""
    found = re.search("|".join(map(re.escape, " ".join(words).split())), snippet, re.IGNORECASE)
    start = found.start() - _LEAD_IN if found else 0
    return f"…{snippet[start:]}" if start > 0 else snippet
