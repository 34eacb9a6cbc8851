"""`legate mcp`: the MCP server, over standard input and output."""

from typing import TYPE_CHECKING, Annotated

from legate.cli.options import flag, group, option, user_option

if TYPE_CHECKING:
    from legate.api.mcp.offer import McpOffer

commands = group()

USER = "The user that MCP calls run as."
ALL_SESSIONS = "Let MCP clients read every user's sessions."


@commands.command()
def serve(
    tools: Annotated[
        list[str] | None, option("NAME", "A tool to offer. Repeatable.", "--tool", "-t")
    ] = None,
    agents: Annotated[
        list[str] | None, option("NAME", "An agent to offer. Repeatable.", "--agent", "-a")
    ] = None,
    user_id: Annotated[str, user_option(USER)] = "mcp",
    all_sessions: Annotated[bool, flag("--all-sessions", ALL_SESSIONS)] = False,
    as_json: Annotated[bool, flag("--json", "No effect: the protocol is JSON already.")] = False,
) -> None:
    """Serve one client over standard input and output.

    Unless some are named, every agent is offered, and no tool.
    """
    from legate.application.app import Legate

    with Legate() as app:
        try:
            offer_of(tools, agents, user_id, all_sessions).serve(app)
        except KeyboardInterrupt:
            app.jobs.leave()


def offer_of(
    tools: list[str] | None, agents: list[str] | None, user_id: str, all_sessions: bool
) -> "McpOffer":
    from legate.api.mcp.offer import McpOffer

    return McpOffer(
        tools=tools or None, agents=agents or None, user_id=user_id, all_sessions=all_sessions
    )
