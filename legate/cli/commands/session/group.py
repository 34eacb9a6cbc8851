"""`legate session`: list, show and search sessions."""

import re
from typing import Annotated, Literal

from legate.cli.app import open_backend
from legate.cli.commands.agent.execute import execute
from legate.cli.commands.session.delete import delete
from legate.cli.commands.session.diff import diff
from legate.cli.commands.session.files import export, import_
from legate.cli.commands.session.replay import replay
from legate.cli.commands.session.request import request
from legate.cli.commands.session.runs import assign, cancel, fork, resume
from legate.cli.options import (
    Full,
    Limit,
    SessionId,
    argument,
    flag,
    group,
    many,
    option,
    user_option,
)
from legate.cli.parsing import parse_state
from legate.cli.render import layout
from legate.cli.render.lists import listed_id, print_list, screenful
from legate.cli.render.terminal import fail, out

commands = group()

OfAgent = Annotated[str | None, option("NAME", "Only this agent's sessions.")]

_LEAD_IN = 20

_NOT_AN_AGENT = " in that application; an agent's name follows --agent"


@commands.command("list")
def list_(
    app_name: Annotated[str | None, argument("APP_NAME", "Only this application's.")] = None,
    user_id: Annotated[str | None, argument("USER_ID", "Only this user's.")] = None,
    user: Annotated[str | None, user_option("Only this user's, in every application.")] = None,
    agent: OfAgent = None,
    status: Annotated[
        Literal[
            "new",
            "running",
            "interrupted",
            "success",
            "incomplete",
            "error",
            "suspended",
            "cancelled",
        ]
        | None,
        option("WORD", "Only those whose latest run has this status."),
    ] = None,
    limit: Limit = None,
) -> None:
    """List sessions, newest first."""
    with open_backend() as app:
        page = app.sessions.list(
            app_name=app_name,
            user_id=user if user_id is None else user_id,
            agent=agent,
            status=status,
            limit=screenful(limit),
        )
        print_list(
            page,
            [
                ("ID", lambda row: listed_id(row.id)),
                "agent",
                "status",
                ("TURNS", lambda row: row.runs),
                ("UPDATED", lambda row: layout.moment(row.updated_at)[:-3]),
                ("FIRST MESSAGE", lambda row: row.title),
            ],
            empty=f"No sessions were found{_NOT_AN_AGENT if app_name else ''}.",
        )


@commands.command()
def show(session_id: SessionId, full: Full = False) -> None:
    """Show a session as a timeline."""
    from legate.cli.render.timeline import print_timeline

    with open_backend() as app:
        if out.as_json:
            row = app.sessions.get(session_id)
            out.json({**dict(row), "timeline": app.sessions.events(row.id)})
        else:
            print_timeline(app, session_id, full=full)


@commands.command()
def events(session_id: SessionId, limit: Limit = None) -> None:
    """List a session's events, as they are in the log."""
    with open_backend() as app:
        page = app.sessions.events(session_id, limit=limit)
        print_list(
            page,
            ["seq", ("TIME", lambda event: f"{event.time.astimezone():%H:%M:%S}"), "type", "data"],
            empty="There are no events.",
        )


commands.command()(request)


@commands.command()
def state(
    session_id: SessionId,
    at: Annotated[int | None, option("SEQ", "Just after this event.")] = None,
    changes: Annotated[
        list[str] | None,
        option(
            "KEY=JSON",
            "Set a key, from the next run on. ID must be whole, or a generated id's prefix.",
            "--set",
        ),
    ] = None,
    unset: Annotated[list[str] | None, many("--unset", "KEY", "Remove a key.")] = None,
) -> None:
    """Print a session's state, as a JSON object."""
    if (changes or unset) and at is not None:
        fail("the past cannot be changed: give --at without --set or --unset", 2)
    values = parse_state(changes or (), "--set")
    with open_backend() as app:
        if values or unset:
            out.json(app.sessions.set_state(session_id, values, unset=unset or ()))
        else:
            out.json(app.sessions.state(session_id, at=at))


@commands.command()
def search(
    words: Annotated[list[str], argument("TEXT", "The words to find.")],
    agent: OfAgent = None,
    limit: Limit = None,
) -> None:
    """Find the sessions with a message that has all these words."""
    from legate.projections.records import SearchRow

    with open_backend() as app:
        page = app.sessions.list(q=" ".join(words), agent=agent, limit=screenful(limit))
        hits = [row for row in page if isinstance(row, SearchRow)]
        print_list(
            hits,
            [
                ("ID", lambda row: listed_id(row.id)),
                "agent",
                "seq",
                ("MATCH", lambda row: _from_match(row.snippet, words)),
            ],
            more=page.next_cursor,
            empty="Nothing matches.",
        )


@commands.command()
def tail(
    session_id: SessionId,
    full: Full = False,
    as_json: Annotated[bool, flag("--json", "Print one JSON object per line.")] = False,
) -> None:
    """Show a session, then follow it until Ctrl-C or its erasure."""
    from legate.cli.render.timeline import follow_timeline

    with open_backend() as app:
        if as_json:
            for event in app.sessions.follow(session_id):
                out.json(event, indent=None)
        else:
            follow_timeline(app, session_id, full=full)


for each in (execute, resume, cancel, assign, replay, fork, diff, export):
    commands.command()(each)
commands.command("import")(import_)
commands.command()(delete)


def _from_match(snippet: str, words: list[str]) -> str:
    """Drop a long lead-in, or a terminal would clip the match itself."""
    found = re.search("|".join(map(re.escape, " ".join(words).split())), snippet, re.IGNORECASE)
    start = found.start() - _LEAD_IN if found else 0
    return f"…{snippet[start:]}" if start > 0 else snippet
