"""`legate tool`: the tools that agents can have by name."""

from typing import Annotated, Any

from legate.cli.app import open_app, open_backend
from legate.cli.commands.generate import add_ai_generate
from legate.cli.options import Limit, Quiet, argument, group
from legate.cli.parsing import pairs
from legate.cli.render import layout
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import fail, out
from legate.domain.schema_types import read_as, types_of
from legate.formatting import wording

commands = group()
add_ai_generate(commands, "tool")

ToolName = Annotated[str, argument("NAME", "The tool's name.")]


@commands.command("list")
def list_(limit: Limit = None) -> None:
    """List the tools."""
    with open_backend() as app:
        tools = app.tools.list()
        print_list(
            tools[:limit],
            ["name", "effect", "description"],
            more=limit and tools[limit:],
            empty="There are no tools.",
        )


@commands.command()
def info(name: ToolName) -> None:
    """Show a tool's description and parameters."""
    with open_backend() as app:
        tool = app.tools.get(name)
        parameters = tool.parameters.get("properties", {})
        lines = "\n".join(_describe(each, tool.parameters) for each in parameters)
        layout.print_fields(tool, tool.model_dump(exclude_defaults=True) | {"parameters": lines})


@commands.command()
def execute(
    name: ToolName,
    arguments: Annotated[
        list[str] | None, argument("PARAMETER=VALUE", "Text as it is, all else as JSON.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Run a tool, outside any session. Nothing is recorded."""
    given = pairs(arguments or (), "PARAMETER=VALUE")
    with open_app() as app:
        schema = app.tools.get(name).parameters
        values = {key: read_as(text, types_of(key, schema)) for key, text in given.items()}
        trial = app.tools.execute(name, values)
        if trial.status != "success":
            if out.as_json:
                error = {"error_message": trial.error, "error_class": trial.error_class}
                out.json({"tool": name, "status": "error", **error})
            fail(f"{name}: {trial.error}")
        if out.as_json:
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
