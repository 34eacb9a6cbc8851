"""MCP servers' tools as an agent's own."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from legate.domain.errors import ConfigurationError, McpProtocolError
from legate.domain.mcp import McpServer, RemoteTool
from legate.domain.messages import ToolSpec
from legate.domain.names import unknown
from legate.domain.values import Json
from legate.tools.context import ToolContext, access_of
from legate.tools.mcp.client import McpClient
from legate.tools.tool import Tool, one_request


def specs_of(
    listings: Sequence[tuple[McpServer, Sequence[RemoteTool]]], taken: Collection[str]
) -> list[ToolSpec]:
    """Every tool whose name clashes has its server's before it, so that order does not matter."""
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


def tool_of(spec: ToolSpec, client: McpClient) -> Tool:
    name = spec.original or spec.name

    async def call(arguments: dict[str, Json], context: ToolContext) -> Any:
        return await client.call(name, spec.parameters, arguments, access_of(context))

    options: Mapping[str, Any] = {
        "effect": spec.effect,
        "approval": client.server.needs_approval(name),
    }
    try:
        return one_request(
            Tool.from_schema(spec.name, spec.description, spec.parameters, call, **options)
        )
    except ConfigurationError as error:
        raise McpProtocolError(f"{client.name}: {error}; leave it out with `tools`") from None


def _chosen(server: McpServer, tools: Sequence[RemoteTool]) -> list[RemoteTool]:
    """A misspelt name under `approval` would guard nothing."""
    offered = {tool.name for tool in tools}
    approved = () if isinstance(server.approval, bool) else server.approval
    for key, names in (
        ("tools", server.tools),
        ("effects", server.effects),
        ("approval", approved),
    ):
        for name in {*(names or ())} - {*offered, *["*"] * (key == "effects")}:
            raise ConfigurationError(
                f"mcp_servers.{server.name}.{key}: {unknown('tool', name, offered)}"
            )
    return [tool for tool in tools if server.tools is None or tool.name in server.tools]
