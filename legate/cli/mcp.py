"""`legate mcp`: the MCP server, over standard input and output."""

from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.common import group, user_option

if TYPE_CHECKING:
    from legate.api.mcp.offer import McpOffer

commands = group()

USER = "The user that MCP calls run as."
ALL_SESSIONS = "Let MCP clients read every user's sessions."


@commands.command()
def serve(
    tools: Annotated[
        list[str] | None,
        typer.Option("--tool", "-t", metavar="NAME", help="A tool to offer. Repeatable."),
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", "-a", metavar="NAME", help="An agent to offer. Repeatable."),
    ] = None,
    user_id: Annotated[str, user_option(USER)] = "mcp",
    all_sessions: Annotated[bool, typer.Option("--all-sessions", help=ALL_SESSIONS)] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="No effect: the protocol is JSON already.")
    ] = False,
) -> None:
    """Serve one client over standard input and output.

    Unless some are named, every agent is offered, and no tool.
    """
    from legate.application.app import Legate, jobs_of

    with Legate() as app:
        try:
            offer_of(tools, agents, user_id, all_sessions).serve(app)
        except KeyboardInterrupt:
            jobs_of(app).leave()


def offer_of(
    tools: list[str] | None, agents: list[str] | None, user_id: str, all_sessions: bool
) -> "McpOffer":
    from legate.api.mcp.offer import McpOffer

    return McpOffer(
        tools=tools or None, agents=agents or None, user_id=user_id, all_sessions=all_sessions
    )
