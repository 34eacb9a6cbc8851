"""`legate pending`: list and decide pending requests. A decision resumes its run."""

from typing import TYPE_CHECKING, Annotated

from legate.cli.app import open_backend
from legate.cli.options import Limit, Quiet, Reason, argument, group, option
from legate.cli.parsing import parse_json
from legate.cli.remote.options import command_prefix
from legate.cli.render.lists import note_more
from legate.cli.render.pending import print_request
from legate.cli.render.result import run_and_report
from legate.cli.render.terminal import err, fail, out
from legate.formatting.wording import count

if TYPE_CHECKING:
    from legate.cli.backend import Backend, Outcome
    from legate.projections.records import SessionStatus

commands = group()

RequestId = Annotated[str, argument("ID", "A request's id, or a unique prefix of it.")]


@commands.command("list")
def list_(
    session_id: Annotated[str | None, option("ID", "Only this session's.")] = None,
    agent: Annotated[str | None, option("NAME", "Only this agent's.")] = None,
    limit: Limit = None,
) -> None:
    """List the open requests, oldest first, with their whole arguments."""
    with open_backend() as app:
        page = app.pending.list(session_id=session_id, agent=agent, limit=limit)
        if out.as_json:
            out.json(page)
        elif not page:
            err.line("Nothing is waiting.")
        else:
            for request in page:
                if request is not page[0]:
                    out.line()
                print_request(request, out)
        note_more(len(page), page.next_cursor)
        _warn_of_stalled_runs(app, session_id, agent)


def _warn_of_stalled_runs(app: "Backend", session_id: str | None, agent: str | None) -> None:
    """Warn of runs that have no request, but need a person to resume them."""
    only = session_id and app.sessions.get(session_id).id
    asking = {request.session_id for request in app.pending.list()}
    kinds: dict[SessionStatus, str] = {
        "interrupted": "Interrupted",
        "suspended": "Waiting to be resumed",
    }
    for status, label in kinds.items():
        ids = {row.id for row in app.sessions.list(status=status, agent=agent) if not row.wakes_at}
        ids -= asking if status == "suspended" else set()
        if number := len(ids & {only} if only else ids):
            see = f"`{command_prefix()} session list --status {status}`"
            err.warn(f"{label}: {count(number, 'session')}; see {see}.")


@commands.command()
def approve(
    id: RequestId,
    arguments: Annotated[
        str | None, option("JSON", "Run it with these instead: all of them.")
    ] = None,
    revision: Annotated[int | None, option("N", "The revision listed, if it was changed.")] = None,
    reason: Reason = "",
    quiet: Quiet = False,
) -> None:
    """Run a call with the arguments listed, or resume a held run that asks before writes."""
    edit = None if arguments is None else parse_json(arguments, "--arguments")
    if arguments is not None and not isinstance(edit, dict):
        fail('--arguments is a JSON object, such as {"amount": 50}', 2)
    run_and_report(
        lambda app, on_event: app.pending.approve(
            id, arguments=edit, revision=revision, reason=reason, on_event=on_event
        ),
        quiet,
    )


@commands.command()
def deny(id: RequestId, reason: Reason = "", quiet: Quiet = False) -> None:
    """Refuse a call or a question, and tell the model the reason; or cancel a held run."""
    run_and_report(
        lambda app, on_event: app.pending.deny(id, reason=reason, on_event=on_event), quiet
    )


@commands.command()
def answer(
    id: RequestId,
    text: Annotated[str, argument("TEXT", "The answer.")],
    reason: Reason = "",
    quiet: Quiet = False,
) -> None:
    """Answer an agent's question."""
    run_and_report(
        lambda app, on_event: app.pending.resolve(
            id, result=text, reason=reason, on_event=on_event
        ),
        quiet,
    )


@commands.command()
def retry(id: RequestId, reason: Reason = "", quiet: Quiet = False) -> None:
    """Run a call with an unknown outcome again, or resume a held run with writes allowed."""
    run_and_report(
        lambda app, on_event: app.pending.retry(id, reason=reason, on_event=on_event), quiet
    )


@commands.command()
def resolve(
    id: RequestId,
    result: Annotated[str | None, option("JSON", "It worked, with this result.")] = None,
    error: Annotated[str | None, option("TEXT", "It failed, with this error.")] = None,
    reason: Reason = "",
    quiet: Quiet = False,
) -> None:
    """Record the result or error of a call with an unknown outcome, without running it."""
    if (result is None) == (error is None):
        fail("give either --result or --error", 2)
    given: Outcome = (
        {"error": error} if result is None else {"result": parse_json(result, "--result")}
    )
    run_and_report(
        lambda app, on_event: app.pending.resolve(id, **given, reason=reason, on_event=on_event),
        quiet,
    )
