"""`legate webhook`: deliveries that start agents' runs."""

from pathlib import Path
from typing import Annotated

import typer

from legate.cli.app import open_app
from legate.cli.options import Limit, argument, group, many, option
from legate.cli.parsing import pairs
from legate.cli.render.lists import listed_id, print_list, screenful
from legate.cli.render.result import EXIT_STATUSES, print_result
from legate.cli.render.terminal import fail, out, print_outcome

commands = group()

_MAX_BYTES = 1024 * 1024


@commands.command()
def send(
    agent: Annotated[str, argument("AGENT", "The agent's name.")],
    file: Annotated[Path, argument("FILE", "The body of the delivery.")],
    url: Annotated[
        str | None, option("URL", "Post it to this server, as http://HOST:PORT.", "--url")
    ] = None,
    headers: Annotated[
        list[str] | None, many("--header", "NAME=VALUE", "A header to send.")
    ] = None,
) -> None:
    """Sign a file, and deliver it to an agent.

    Without --url, the agent runs in this process and its answer is printed.
    """
    given = pairs(headers or (), "NAME=VALUE")
    with file.open("rb") as stream:
        if len(body := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            fail(f"{file} is larger than 1 MB")

    with open_app() as app:
        if url is not None:
            if not (ticket := app.webhooks.send_to(url, agent, body, given)):
                raise _ignored()
            ids = {"session_id": ticket.session_id, "run_id": ticket.run_id}
            accepted = f"Accepted as run {ticket.run_id} of session {ticket.session_id}."
            print_outcome(ids, accepted)
            return
        if not (result := app.webhooks.send(agent, body, given)):
            raise _ignored()
        print_result(app, result, verbose=not out.as_json)
    raise typer.Exit(EXIT_STATUSES[result.status])


@commands.command()
def log(
    agent: Annotated[str | None, option("NAME", "Only this agent's.")] = None, limit: Limit = None
) -> None:
    """List the latest deliveries, accepted and refused, newest first."""
    with open_app(autoload=False) as app:
        rows = app.webhooks.log(agent, limit=screenful(limit))
        print_list(
            rows,
            [
                "time",
                "agent",
                "outcome",
                ("SESSION OR REASON", lambda row: row.reason or listed_id(row.session_id or "")),
            ],
            empty="There have been no deliveries.",
        )


@commands.command()
def listen(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default: 9292. 0 picks a free one."),
    ] = None,
    host: Annotated[str | None, option("ADDRESS", "Default: 127.0.0.1.")] = None,
) -> None:
    """Serve the webhooks alone, without the API, until Ctrl-C."""
    from legate.api.server import serve_webhooks

    def announce(url: str) -> None:
        if out.as_json:
            out.json({"url": url}, indent=None)
        else:
            out.line("Listening on ", (url + settings.path("NAME"), "bold"))

    with open_app() as app:
        settings = app.config.webhooks
        host = settings.listen_address if host is None else host
        try:
            serve_webhooks(app, host, settings.listen_port if port is None else port, announce)
        finally:
            app.jobs.leave()


def _ignored() -> typer.Exit:
    print_outcome(
        {"session_id": None, "run_id": None},
        "The delivery is ignored, as the transformer made nothing of it.",
    )
    return typer.Exit()
