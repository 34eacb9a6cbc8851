"""The tools that agents can have by name, and trying one."""

import inspect
from typing import NamedTuple

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.paths import Segment
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.application.catalog import find_tool
from legate.domain.errors import NotFoundError
from legate.domain.messages import ToolSpec
from legate.domain.schema_types import read_as, types_of
from legate.domain.values import as_text
from legate.domain.wording import dotted

router = page_router()


class Parameter(NamedTuple):
    name: str
    type: str
    required: bool
    description: str
    default: str


@router.get("/tools")
def list_tools(page: ThePage) -> Response:
    return page.render("tools.html", tools=page.legate.tools.list())


@router.get("/tools/{name}")
def show_tool(page: ThePage, name: Segment) -> Response:
    tool = page.legate.tools.get(name)
    users = [agent.name for agent in page.legate.agents.list() if name in agent.tools]
    return page.render("tool.html", tool=tool, parameters=_parameters(tool), users=users)


@router.get("/ui/tools/source", openapi_extra=needs("admin"))
def download_source(page: ThePage, name: str) -> Response:
    """The whole file, without which the tool would not load."""
    try:
        lines, _ = inspect.findsource(inspect.unwrap(find_tool(page.core, name).run))
    except (OSError, TypeError):
        raise NotFoundError(f"the tool {name!r} has no source file") from None
    return download("".join(lines), name, "py")


@router.post("/ui/tools/try")
@on_own_thread
def try_tool(page: ThePage, fields: Filled) -> Response:
    tool, arguments = page.legate.tools.get(fields["name"]), {}
    for each in _parameters(tool):
        if text := fields.text(f"argument.{each.name}"):
            arguments[each.name] = read_as(text, types_of(each.name, tool.parameters))
    return page.render("trial.html", trial=page.legate.tools.execute(tool.name, arguments))


def _parameters(tool: ToolSpec) -> list[Parameter]:
    required, found = tool.parameters.get("required", ()), []
    for name, given in tool.parameters.get("properties", {}).items():
        schema = given if isinstance(given, dict) else {}
        default = "" if schema.get("default") is None else as_text(schema["default"])
        choices = ", ".join(map(as_text, schema.get("enum", ())))
        description = dotted(schema.get("description"), choices and f"one of {choices}")
        types = " or ".join(each for each in types_of(name, tool.parameters) if each != "null")
        found.append(Parameter(name, types or "any", name in required, description, default))
    return found
