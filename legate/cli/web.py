"""`legate web`: the HTTP server."""

from typing import Annotated

import typer

from legate.cli.common import AsJson, group, open_app
from legate.cli.mcp import ALL_SESSIONS, USER, offer_of
from legate.cli.terminal import out

commands = group()


@commands.command()
def start(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 picks a free one.")
    ] = 4567,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    no_autoload: Annotated[
        bool, typer.Option("--no-autoload", help="Load no agent or tool from the project's files.")
    ] = False,
    mcp_tools: Annotated[
        list[str] | None,
        typer.Option("--mcp-tool", metavar="NAME", help="A tool for /mcp to offer. Repeatable."),
    ] = None,
    mcp_agents: Annotated[
        list[str] | None,
        typer.Option("--mcp-agent", metavar="NAME", help="An agent for /mcp to offer. Repeatable."),
    ] = None,
    mcp_user: Annotated[str, typer.Option(metavar="ID", help=USER)] = "mcp",
    mcp_all_sessions: Annotated[
        bool, typer.Option("--mcp-all-sessions", help=ALL_SESSIONS)
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Serve the web UI and the API until Ctrl-C.

    Requests need a token. With none in the store or LEGATE_API_TOKEN, it makes and prints one.
    Unless some are named, /mcp offers every agent and no tool.
    """
    from legate.api.server import serve
    from legate.application.app import jobs_of

    def announce(url: str, token: str | None, link: str | None) -> None:
        if as_json:
            out.json({"url": url, "token": token, "link": link}, indent=None)
        else:
            out.line("Listening on ", (url, "bold"))
            if link:
                out.line("Open this link to sign in: ", (link, "bold"))
            if token:
                out.line("This admin token is shown only once:")
                out.line(f"Authorization: Bearer {token}")

    offer = offer_of(mcp_tools, mcp_agents, mcp_user, mcp_all_sessions)
    with open_app(autoload=not no_autoload) as app:
        try:
            serve(app, host, port, announce, offer)
        finally:
            jobs_of(app).leave()
