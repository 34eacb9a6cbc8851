"""`legate webhook`: deliveries that start agents' runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.common import (
    AsJson,
    Limit,
    fail,
    group,
    listed_id,
    open_app,
    pairs,
    print_list,
    screenful,
)
from legate.cli.report import run_and_report
from legate.cli.terminal import out

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.application.results import Result

commands = group()

_MAX_BYTES = 1024 * 1024


@commands.command()
def send(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The body of the delivery.")],
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Post it to this server, as http://HOST:PORT."),
    ] = None,
    headers: Annotated[
        list[str] | None,
        typer.Option("--header", metavar="NAME=VALUE", help="A header to send. Repeatable."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Sign a file, and deliver it to an agent.

    Without --url it is taken in this process, as a server would take it, and the answer printed.
    """
    from legate.application.app import core_of, runner_of
    from legate.application.webhook_trials import deliver_here, deliver_to, signed

    given = pairs(headers or (), "NAME=VALUE")
    with file.open("rb") as stream:
        if len(body := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            fail(f"{file} is larger than 1 MB")

    def here(app: "Legate", _: object) -> "Result":
        sent = signed(core_of(app), agent, body, given)
        if not (result := deliver_here(runner_of(app), agent, body, sent)):
            raise _ignored(as_json)
        return result

    if url is None:
        run_and_report(here, quiet=False, as_json=as_json)
        return
    with open_app() as app:
        sent = signed(core_of(app), agent, body, given)
        if not (ids := deliver_to(url, core_of(app), agent, body, sent)):
            raise _ignored(as_json)
    if as_json:
        out.json(ids)
    else:
        out.line(f"Accepted as run {ids['run_id']} of session {ids['session_id']}.")


@commands.command()
def log(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List the latest deliveries, accepted and refused, newest first."""
    with open_app(autoload=False) as app:
        rows = app.webhooks.log(agent, limit=screenful(limit, as_json))
        print_list(
            rows,
            {
                "TIME": lambda row: row.time,
                "AGENT": lambda row: row.agent,
                "OUTCOME": lambda row: row.outcome,
                "SESSION OR REASON": lambda row: row.reason or listed_id(row.session_id or ""),
            },
            as_json=as_json,
            more=rows.next_cursor,
            empty="There have been no deliveries.",
        )


@commands.command()
def listen(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default: 9292. 0 picks a free one."),
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1.")] = None,
    as_json: AsJson = False,
) -> None:
    """Serve the webhooks alone, without the API, until Ctrl-C."""
    from legate.api.server import serve_webhooks
    from legate.application.app import core_of, jobs_of

    def announce(url: str) -> None:
        if as_json:
            out.json({"url": url}, indent=None)
        else:
            out.line("Listening on ", (url + settings.path("NAME"), "bold"))

    with open_app() as app:
        settings = core_of(app).settings.webhooks
        host = settings.listen_address if host is None else host
        try:
            serve_webhooks(app, host, settings.listen_port if port is None else port, announce)
        finally:
            jobs_of(app).leave()


def _ignored(as_json: bool) -> typer.Exit:
    if as_json:
        out.json({"session_id": None, "run_id": None})
    else:
        out.line("The delivery is ignored, as the transformer made nothing of it.")
    return typer.Exit()
