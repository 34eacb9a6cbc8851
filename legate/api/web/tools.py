"""The tools that agents can have by name, and trying one."""

from typing import NamedTuple

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.names import Segment
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.domain.messages import ToolSpec
from legate.domain.schema_types import read_as, types_of
from legate.domain.values import as_text
from legate.formatting.wording import dotted

router = page_router()


class Parameter(NamedTuple):
    name: str
    type: str
    required: bool
    description: str
    default: str


@router.get("/tools")
def list_tools(page: CurrentPage) -> Response:
    return page.render("tools.html", tools=page.legate.tools.list())


@router.get("/tools/{name}")
def show_tool(page: CurrentPage, name: Segment) -> Response:
    tool = page.legate.tools.get(name)
    users = [agent.name for agent in page.legate.agents.list() if name in agent.tools]
    return page.render("tool.html", tool=tool, parameters=_parameters(tool), users=users)


@router.get("/ui/tools/source", openapi_extra=needs("admin"))
def download_source(page: CurrentPage, name: str) -> Response:
    return download(page.queries.tool_source(name), name, "py")


@router.post("/ui/tools/try")
async def try_tool(page: CurrentPage, fields: FormFields) -> Response:
    tool, arguments = await page.legate.tools.get_async(fields["name"]), {}
    for each in _parameters(tool):
        if text := fields.text(f"argument.{each.name}"):
            arguments[each.name] = read_as(text, types_of(each.name, tool.parameters))
    trial = await page.legate.tools.execute_async(tool.name, arguments)
    return await page.render_async("trial.html", trial=trial)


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
