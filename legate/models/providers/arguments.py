"""Rename the parameters whose names Claude refuses, such as OData's `$filter`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from legate.domain.messages import Reply, Request, ToolCall, ToolSpec
from legate.models import schemas
from legate.models.names import wire_name

Names = dict[str, dict[str, str]]
"""For each tool that has such parameters, the name that stands for each."""

_ACCEPTED = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def wire_names(tools: Sequence[ToolSpec]) -> Names:
    names: Names = {}
    for tool in tools:
        for name in schemas.parameters(tool, inline=True).get("properties", ()):
            if not _ACCEPTED.fullmatch(name):
                names.setdefault(tool.name, {})[name] = wire_name(name)
    return names


def renamed(request: Request, names: Names) -> Request:
    """Return the request with these names in its tools and its earlier calls."""
    tools = [
        _tool(tool, names[tool.name]) if tool.name in names else tool for tool in request.tools
    ]
    messages = [
        message.model_copy(update={"calls": _calls(message.calls, names)})
        for message in request.messages
    ]
    return replace(request, tools=tools, messages=messages)


def restored(reply: Reply, names: Names) -> Reply:
    """Return the reply with the tools' own names in its calls."""
    own = {tool: {sent: name for name, sent in each.items()} for tool, each in names.items()}
    return reply.model_copy(update={"calls": _calls(reply.calls, own)})


def _tool(tool: ToolSpec, names: dict[str, str]) -> ToolSpec:
    schema = schemas.parameters(tool, inline=True)
    properties = {names.get(name, name): each for name, each in schema["properties"].items()}
    required = [names.get(name, name) for name in schema.get("required", ())]
    parameters = schema | {"properties": properties, "required": required}
    return tool.model_copy(update={"parameters": parameters})


def _calls(calls: Sequence[ToolCall], names: Names) -> tuple[ToolCall, ...]:
    return tuple(_call(call, names.get(call.name, {})) for call in calls)


def _call(call: ToolCall, names: dict[str, str]) -> ToolCall:
    if not isinstance(call.arguments, dict):
        return call
    arguments = {names.get(name, name): value for name, value in call.arguments.items()}
    return call.model_copy(update={"arguments": arguments})
