"""`legate tool`: the tools that agents can have by name."""

from typing import Annotated, Any

import typer

from legate.cli import layout
from legate.cli.common import AsJson, Limit, Quiet, fail, group, open_app, pairs, print_list
from legate.cli.generating import add_ai_generate
from legate.cli.terminal import out
from legate.domain import wording
from legate.domain.schema_types import read_as, types_of

commands = group()
add_ai_generate(commands, "tool")

ToolName = Annotated[str, typer.Argument(metavar="NAME", help="The tool's name.")]


@commands.command("list")
def list_(limit: Limit = None, as_json: AsJson = False) -> None:
    """List the tools."""
    with open_app() as app:
        tools = app.tools.list()
        print_list(
            tools[:limit],
            {
                "NAME": lambda tool: tool.name,
                "EFFECT": lambda tool: tool.effect,
                "DESCRIPTION": lambda tool: tool.description,
            },
            as_json=as_json,
            more=limit and tools[limit:],
            empty="There are no tools.",
        )


@commands.command()
def info(name: ToolName, as_json: AsJson = False) -> None:
    """Show a tool's description and parameters."""
    with open_app() as app:
        tool = app.tools.get(name)
        if as_json:
            out.json(tool)
            return
        parameters = tool.parameters.get("properties", {})
        lines = "\n".join(_describe(each, tool.parameters) for each in parameters)
        layout.fields(tool.model_dump(exclude_defaults=True) | {"parameters": lines})


@commands.command()
def execute(
    name: ToolName,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="PARAMETER=VALUE", help="Text as it is, all else as JSON."),
    ] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Run a tool, outside any session. Nothing is recorded."""
    given = pairs(arguments or (), "PARAMETER=VALUE")
    with open_app() as app:
        schema = app.tools.get(name).parameters
        values = {key: read_as(text, types_of(key, schema)) for key, text in given.items()}
        trial = app.tools.execute(name, values)
        if trial.status != "success":
            if as_json:
                error = {"error_message": trial.error, "error_class": trial.error_class}
                out.json({"tool": name, "status": "error", **error})
            fail(f"{name}: {trial.error}")
        if as_json:
            out.json({"tool": name, "status": "success", "result": trial.result})
        elif isinstance(trial.result, str):
            out.text(trial.result)
        else:
            out.json(trial.result, indent=None if quiet else 2)


def _describe(name: str, root: dict[str, Any]) -> str:
    schema = root["properties"][name]
    schema = schema if isinstance(schema, dict) else {}
    facts = [" or ".join(types_of(name, root)) or "any"]
    facts.append("required" if name in root.get("required", ()) else "optional")
    if "default" in schema:
        facts.append(f"default {wording.literal(schema['default'])}")
    choices = ", ".join(map(wording.text_of, schema.get("enum", ())))
    about = " ".join(filter(None, [schema.get("description"), choices and f"one of {choices}"]))
    return f"{name} ({', '.join(facts)})" + (f": {about}" if about else "")
