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
    open_app,
    parse_state,
    print_list,
    screenful,
)
from legate.cli.diff import diff
from legate.cli.execute import execute
from legate.cli.replay import replay
from legate.cli.session_delete import delete
from legate.cli.session_files import export, import_
from legate.cli.session_runs import cancel, fork, resume
from legate.cli.terminal import out
from legate.cli.timeline import follow_timeline, print_timeline
from legate.domain import wording

if TYPE_CHECKING:
    from legate.application.request_context import RequestContext
    from legate.domain.messages import Request

commands = group("Inspect, replay, fork and erase conversations.")

OfAgent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's sessions.")]

_LEAD_IN = 20


@commands.command("list")
def list_(
    app_name: Annotated[
        str | None, typer.Argument(metavar="APP_NAME", help="Only this application's.")
    ] = None,
    user_id: Annotated[
        str | None, typer.Argument(metavar="USER_ID", help="Only this user's.")
    ] = None,
    agent: OfAgent = None,
    status: Annotated[
        Literal["running", "interrupted", "success", "error", "suspended", "cancelled"] | None,
        typer.Option(metavar="WORD", help="Only those whose latest run has this status."),
    ] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, newest first."""
    with open_app() as app:
        page = app.sessions.list(
            app_name=app_name,
            user_id=user_id,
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
            empty="No sessions were found.",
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


@commands.command()
def request(
    session_id: SessionId,
    seq: Annotated[int, typer.Argument(metavar="SEQ", help="The number of a `model` line.")],
    as_json: AsJson = False,
) -> None:
    """Show exactly what a model was asked, what that was made of, and what was left out."""
    with open_app() as app:
        found = app.sessions.request(session_id, seq)
        context = app.sessions.context(session_id, seq)
        if as_json:
            out.json(
                {name: getattr(found, name) for name in found.__slots__} | {"context": context}
            )
        else:
            _print_request(found)
            _print_context(context)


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
    as_json: AsJson = False,
) -> None:
    """Print a session's state, as a JSON object."""
    if changes and at is not None:
        fail("the past cannot be changed: give --set or --at, not both", 2)
    values = parse_state(changes or (), "--set")
    with open_app() as app:
        if values:
            out.json(app.sessions.set_state(session_id, values))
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


def _print_context(context: "RequestContext") -> None:
    window = f", in a window of {context.window:,}" if context.window else ""
    titles = f"made of about {wording.count(context.tokens, 'token')}{window}", "left out"
    for title, fragments in zip(titles, (context.fragments, context.left_out), strict=True):
        if fragments:
            out.line()
            out.line((title, "bold"))
        for each in fragments:
            why = f"  {each.reason}" * bool(each.reason)
            out.line(f"  {each.tier:<9} {each.tokens:>7,}  {each.source}", (why, "dim"))


def _print_request(request: "Request") -> None:
    def section(title: str, *texts: str) -> None:
        if any(texts):
            out.line()
            out.line((title, "bold"))
            for line in "\n".join(filter(None, texts)).split("\n"):
                out.text(f"  {line}" if line else "")

    temperature = request.temperature is not None and f"temperature {request.temperature:g}"
    out.line((wording.dotted(request.model, temperature or None), "bold"))
    section("system", request.system)
    for tool in request.tools:
        section(f"tool {tool.name}", tool.description, wording.literal(tool.parameters))
    if request.output_schema is not None:
        section("output schema", wording.literal(request.output_schema))
    for message in request.messages:
        calls = [wording.call_text(call.name, call.arguments) for call in message.calls]
        title = f"result of {message.tool}" if message.role == "tool" else message.role
        section(title, message.text or ("" if calls else "(empty)"), *calls)
