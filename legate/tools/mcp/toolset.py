"""Turn MCP servers' tools into an agent's tools."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from legate.domain.agent.mcp import McpServer, RemoteTool
from legate.domain.errors import ConfigurationError, McpProtocolError
from legate.domain.messages import ToolSpec
from legate.domain.validation import unknown
from legate.domain.values import Json
from legate.tools.context import ToolContext, access_of, connections_of
from legate.tools.mcp.client import McpClient
from legate.tools.tool import Tool, restartable


def specs_of(
    listings: Sequence[tuple[McpServer, Sequence[RemoteTool]]], taken: Collection[str]
) -> list[ToolSpec]:
    """Describe the servers' chosen tools. All whose names clash get their server's as a prefix."""
    chosen = [(server, tool) for server, tools in listings for tool in _chosen(server, tools)]
    uses = Counter([*taken, *(tool.name for _, tool in chosen)])
    specs = [
        ToolSpec(
            name=tool.name if uses[tool.name] == 1 else f"{server.name}__{tool.name}",
            description=tool.description,
            parameters=tool.parameters,
            effect=server.effect_of(tool.name, tool.hinted),
            server=server.name,
            original=None if uses[tool.name] == 1 else tool.name,
        )
        for server, tool in chosen
    ]
    for name, count in Counter([*taken, *(spec.name for spec in specs)]).items():
        if count > 1:
            raise McpProtocolError(f"two tools are named {name!r}; choose with a server's `tools`")
    return sorted(specs, key=lambda spec: spec.name)


def tool_of(spec: ToolSpec, client: McpClient, rules: Sequence[McpServer] = ()) -> Tool:
    """The tool needs approval if its client's entry, or one of `rules`, says so."""
    name = spec.original or spec.name

    async def call(arguments: dict[str, Json], context: ToolContext) -> Any:
        sender = access_of(context), _owner(context), connections_of(context)
        return await client.call(name, spec.parameters, arguments, *sender)

    approval = any(each.needs_approval(name) for each in (client.server, *rules))
    try:
        made = Tool.from_schema(
            spec.name,
            spec.description,
            spec.parameters,
            call,
            effect=spec.effect,
            approval=approval,
        )
    except ConfigurationError as error:
        raise McpProtocolError(f"{client.name}: {error}; leave it out with `tools`") from None
    return restartable(made)


def _owner(context: ToolContext) -> tuple[str, ...]:
    if context.user_id is not None:
        return "user", context.user_id
    return ("guest", context.session_id) if access_of(context).guest else ()


def _chosen(server: McpServer, tools: Sequence[RemoteTool]) -> list[RemoteTool]:
    """Return the tools that an entry selects. Raises if it names one that the server lacks."""
    offered = {tool.name for tool in tools}
    named = {
        "tools": server.tools or (),
        "exclude_tools": server.exclude_tools,
        "effects": server.effects.keys() - {"*"},
        "approval": () if isinstance(server.approval, bool) else server.approval,
    }
    for key, names in named.items():
        if missing := set(names) - offered:
            fault = unknown("tool", min(missing), offered)
            raise ConfigurationError(f"mcp_servers.{server.name}.{key}: {fault}")
    return [tool for tool in tools if server.offers(tool.name)]
