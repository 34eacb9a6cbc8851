"""The tools that agents can have by name, and trying one."""

from typing import NamedTuple

from fastapi import Response

from legate.api.paths import Segment
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.domain.messages import ToolSpec
from legate.domain.values import Json, as_text, read_json
from legate.domain.wording import dotted

router = page_router()


class Parameter(NamedTuple):
    name: str
    type: str
    required: bool
    description: str
    default: str

    @property
    def is_text(self) -> bool:
        return self.type == "string"


@router.get("/tools")
def list_tools(page: ThePage) -> Response:
    return page.render("tools.html", tools=page.legate.tools.list())


@router.get("/tools/{name}")
def show_tool(page: ThePage, name: Segment) -> Response:
    tool = page.legate.tools.get(name)
    users = [agent.name for agent in page.legate.agents.list() if name in agent.tools]
    return page.render("tool.html", tool=tool, parameters=_parameters(tool), users=users)


@router.post("/ui/tools/try")
@on_own_thread
def try_tool(page: ThePage, fields: Filled) -> Response:
    tool, arguments = page.legate.tools.get(fields["name"]), {}
    for each in _parameters(tool):
        if text := fields.text(f"argument.{each.name}"):
            arguments[each.name] = text if each.is_text else _value(text)
    return page.render("trial.html", trial=page.legate.tools.execute(tool.name, arguments))


def _value(text: str) -> Json:
    """What is not JSON goes as text, for the tool's own check to say what it wants instead."""
    return text if (value := read_json(text)) is None else value


def _parameters(tool: ToolSpec) -> list[Parameter]:
    required, found = tool.parameters.get("required", ()), []
    for name, given in tool.parameters.get("properties", {}).items():
        schema = given if isinstance(given, dict) else {}
        default = "" if schema.get("default") is None else as_text(schema["default"])
        choices = ", ".join(map(as_text, schema.get("enum", ())))
        description = dotted(schema.get("description"), choices and f"one of {choices}")
        found.append(Parameter(name, _type_of(schema), name in required, description, default))
    return found


def _type_of(schema: Json) -> str:
    """Null is left out, as leaving the field empty does the same."""
    options = [each for each in schema.get("anyOf", [schema]) if isinstance(each, dict)]
    types = [each.get("type", "any") for each in options]
    names = [name for each in types for name in ([each] if isinstance(each, str) else each)]
    return " or ".join(dict.fromkeys(name for name in names if name != "null"))
