"""`legate web`: the HTTP server."""

from typing import Annotated

import typer

from legate.cli.app import open_app
from legate.cli.commands.mcp import ALL_SESSIONS, USER, offer_of
from legate.cli.options import flag, group, many, option
from legate.cli.render.terminal import out

commands = group()


@commands.command()
def start(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 picks a free one.")
    ] = 4567,
    host: Annotated[str, option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    no_autoload: Annotated[
        bool, flag("--no-autoload", "Load no agent or tool from the project's files.")
    ] = False,
    mcp_tools: Annotated[
        list[str] | None, many("--mcp-tool", "NAME", "A tool for /mcp to offer.")
    ] = None,
    mcp_agents: Annotated[
        list[str] | None, many("--mcp-agent", "NAME", "An agent for /mcp to offer.")
    ] = None,
    mcp_user: Annotated[str, option("ID", USER)] = "mcp",
    mcp_all_sessions: Annotated[bool, flag("--mcp-all-sessions", ALL_SESSIONS)] = False,
) -> None:
    """Serve the web UI and the API until Ctrl-C.

    Requests need a token. With none in the store or LEGATE_API_TOKEN, it makes and prints one.
    Unless some are named, /mcp offers every agent and no tool.
    """
    from legate.api.server import serve

    def announce(url: str, token: str | None, link: str | None) -> None:
        if out.as_json:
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
            app.jobs.leave()
