"""`legate pending`: what runs wait on, and decisions. A decision continues its run."""

from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.common import AsJson, Limit, Quiet, fail, group, note_more, open_app, parse_json
from legate.cli.remote import program
from legate.cli.report import run_and_report
from legate.cli.terminal import err, out
from legate.cli.waiting import print_request
from legate.domain.wording import count

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.projections.records import SessionStatus

commands = group()

RequestId = Annotated[
    str, typer.Argument(metavar="ID", help="A request's id, or a unique prefix of it.")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why; recorded with who decided.")]


@commands.command("list")
def list_(
    session_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this session's.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List the open requests, oldest first, with their whole arguments."""
    with open_app() as app:
        page = app.pending.list(session_id=session_id, agent=agent, limit=limit)
        if as_json:
            out.json(page)
        elif not page:
            err.line("Nothing is waiting.")
        else:
            for request in page:
                if request is not page[0]:
                    out.line()
                print_request(request, out)
        note_more(len(page), page.next_cursor)
        _note_stalled(app, session_id, agent)


def _note_stalled(app: "Legate", session_id: str | None, agent: str | None) -> None:
    """These wait for a person too, though they have no request."""
    only = session_id and app.sessions.get(session_id).id
    asking = {request.session_id for request in app.pending.list()}
    kinds: dict[SessionStatus, str] = {
        "interrupted": "Interrupted",
        "suspended": "Waiting to be resumed",
    }
    for status, label in kinds.items():
        ids = {row.id for row in app.sessions.list(status=status, agent=agent)}
        ids -= asking if status == "suspended" else set()
        if number := len(ids & {only} if only else ids):
            see = f"`{program()} session list --status {status}`"
            err.line((f"{label}: {count(number, 'session')}; see {see}.", "warn"))


@commands.command()
def approve(
    id: RequestId, reason: Reason = "", quiet: Quiet = False, as_json: AsJson = False
) -> None:
    """Let a call run, with exactly the arguments listed."""
    run_and_report(
        lambda app, note: app.pending.approve(id, reason=reason, on_event=note),
        quiet=quiet,
        as_json=as_json,
    )


@commands.command()
def deny(id: RequestId, reason: Reason = "", quiet: Quiet = False, as_json: AsJson = False) -> None:
    """Refuse a call or a question. The model is told the reason."""
    run_and_report(
        lambda app, note: app.pending.deny(id, reason=reason, on_event=note),
        quiet=quiet,
        as_json=as_json,
    )


@commands.command()
def answer(
    id: RequestId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The answer.")],
    reason: Reason = "",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Answer an agent's question."""
    run_and_report(
        lambda app, note: app.pending.resolve(id, result=text, reason=reason, on_event=note),
        quiet=quiet,
        as_json=as_json,
    )


@commands.command()
def retry(
    id: RequestId, reason: Reason = "", quiet: Quiet = False, as_json: AsJson = False
) -> None:
    """Run again a call whose outcome is unknown."""
    run_and_report(
        lambda app, note: app.pending.retry(id, reason=reason, on_event=note),
        quiet=quiet,
        as_json=as_json,
    )


@commands.command()
def resolve(
    id: RequestId,
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="It worked, with this result.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="TEXT", help="It failed, with this error.")
    ] = None,
    reason: Reason = "",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Say how a call whose outcome is unknown went. It is not run."""
    if (result is None) == (error is None):
        fail("give either --result or --error", 2)
    given = {} if result is None else {"result": parse_json(result, "--result")}
    run_and_report(
        lambda app, note: app.pending.resolve(
            id, **given, error=error, reason=reason, on_event=note
        ),
        quiet=quiet,
        as_json=as_json,
    )
