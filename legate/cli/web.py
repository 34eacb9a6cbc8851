"""`legate web`: the HTTP server."""

from typing import Annotated

import typer

from legate.cli.common import AsJson, group, open_app
from legate.cli.terminal import out

commands = group("Serve the HTTP API.")


@commands.command()
def start(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 picks a free one.")
    ] = 4567,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    no_autoload: Annotated[
        bool, typer.Option("--no-autoload", help="Load no agent or tool from the project's files.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Serve the API until Ctrl-C.

    Requests need the token in LEGATE_API_TOKEN, or else the one that is printed.
    """
    from legate.api.server import serve
    from legate.application.app import jobs_of

    def announce(url: str, token: str | None) -> None:
        if as_json:
            out.json({"url": url, "token": token}, indent=None)
        else:
            out.line("Listening on ", (url, "bold"))
            out.line(f"Authorization: Bearer {token or '$LEGATE_API_TOKEN'}")

    with open_app(autoload=not no_autoload) as app:
        try:
            serve(app, host, port, announce)
        finally:
            jobs_of(app).leave()
