"""An agent as a plan runs it: with the sandbox's tools, and no other way to change things."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from legate.domain.definition import Definition
from legate.domain.mcp import McpServer
from legate.domain.values import Json
from legate.plans.sandboxes.base import Sandbox
from legate.plans.sandboxes.embedded import EmbeddedDatabase
from legate.plans.workspace import Workspace
from legate.tools.tool import Tool, spec_of, variant

_ITERATIONS = 25


def for_plan(definition: Definition, lent: Collection[str]) -> Definition:
    """It must see a file before it can change it, and so cannot plan its calls ahead."""
    if definition.type != "llm":
        return definition
    usual = definition.max_iterations == Definition.model_fields["max_iterations"].default
    return definition.model_copy(
        update={
            "tools": tuple(dict.fromkeys((*definition.tools, *lent))),
            "planning_strategy": "react",
            "output_type": None,
            "max_iterations": _ITERATIONS if usual else definition.max_iterations,
        }
    )


def pointed(server: McpServer, workspace: Workspace, project: Path) -> tuple[McpServer, bool]:
    """With the sandbox's paths for those that end its arguments, and whether it has no others."""
    folder, args = project / Path(server.cwd or "").expanduser(), list(server.args)
    inside = []
    for index, word in reversed(list(enumerate(server.args))):
        option, equals, given = word.rpartition("=") if word.startswith("--") else ("", "", word)
        real = (folder / Path(given).expanduser()).resolve()
        sandbox, copy = _copy_of(real, workspace) or (None, None)
        if not given or not (sandbox or real.is_dir()):
            break
        inside.append(bool(sandbox and sandbox.name in workspace.writable))
        args[index] = f"{option}{equals}{copy}" if copy else word
    return server.model_copy(update={"args": tuple(args)}), bool(inside) and all(inside)


def within(tool: Tool, workspace: Workspace) -> Tool:
    """A pointed server's tool, given the sandbox's path for each real one."""

    def moved(value: Json) -> Json:
        if isinstance(value, list):
            return list(map(moved, value))
        for each in workspace.with_files.values() if isinstance(value, str) else ():
            if each.stands_for and f"{value}/".startswith(f"{each.stands_for}/"):
                inside = Path(value).is_relative_to(each.work)
                return value if inside else f"{each.work}{value.removeprefix(str(each.stands_for))}"
        return value

    async def run(arguments: Mapping[str, Json], **context: Any) -> Any:
        paths = {key: moved(value) for key, value in arguments.items() if key != "content"}
        return await tool.run({**arguments, **paths}, **context)

    return variant(tool, run=run)


def guarded(tool: Tool) -> Tool:
    """What it changes is in no diff, so a person approves each such call."""
    spec = spec_of(tool)
    rule: Callable[[dict[str, Json]], bool] = lambda given: spec.effect_of(given) != "read"  # noqa: E731
    return variant(tool, approval=rule if spec.reads and not tool.approval else True)


def _copy_of(real: Path, workspace: Workspace) -> tuple[Sandbox, Path] | None:
    """A file within a folder is left alone: it may be the server's own program."""
    for each in workspace.sandboxes.values():
        if isinstance(each, EmbeddedDatabase) and real == Path(each.location):
            return each, each.working_copy
        if each.stands_for and real.is_dir() and real.is_relative_to(each.stands_for):
            return each, each.work / real.relative_to(each.stands_for)
    return None
