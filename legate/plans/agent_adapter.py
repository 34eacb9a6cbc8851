"""Adapt an agent to a plan: it gets the sandbox's tools, and its other writes need approval."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from legate.domain.agent.definition import Definition
from legate.domain.agent.mcp import McpServer, with_places
from legate.domain.values import Json
from legate.plans.sandboxes.base import Sandbox
from legate.plans.sandboxes.databases.embedded import EmbeddedDatabase
from legate.plans.workspace import Workspace
from legate.tools.tool import Tool, spec_of, variant

_ITERATIONS = 25


def for_plan(definition: Definition, tools: Collection[str]) -> Definition:
    """Add the sandbox's tools, and use ReAct: an agent must read a file before it edits it."""
    if definition.type != "llm":
        return definition
    usual = definition.max_iterations == Definition.model_fields["max_iterations"].default
    return definition.model_copy(
        update={
            "tools": tuple(dict.fromkeys((*definition.tools, *tools))),
            "planning_strategy": "react",
            "output_type": None,
            "max_iterations": _ITERATIONS if usual else definition.max_iterations,
        }
    )


def pointed(server: McpServer, workspace: Workspace, project: Path) -> tuple[McpServer, bool]:
    """Point an MCP server at the sandbox, by rewriting the paths that end its arguments.

    Also returns whether all of those paths are in sandboxes that the plan may change.
    """
    cwd, *args = (
        with_places(each, project, Path.home()) for each in (server.cwd or "", *server.args)
    )
    folder = project / Path(cwd).expanduser()
    inside = []
    for index, word in reversed(list(enumerate(args))):
        option, equals, given = word.rpartition("=") if word.startswith("--") else ("", "", word)
        real = (folder / Path(given).expanduser()).resolve()
        sandbox, copy = _copy_of(real, workspace) or (None, None)
        if not given or not (sandbox or real.is_dir()):
            break
        inside.append(bool(sandbox and sandbox.name in workspace.writable))
        args[index] = f"{option}{equals}{copy}" if copy else word
    return server.model_copy(update={"args": tuple(args)}), bool(inside) and all(inside)


def within(tool: Tool, workspace: Workspace) -> Tool:
    """Wrap an MCP server's tool so that real paths in its arguments become the sandbox's."""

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
    """Require approval for a tool's writes, since no diff shows them."""
    spec = spec_of(tool)
    rule: Callable[[dict[str, Json]], bool] = lambda given: spec.effect_of(given) != "read"  # noqa: E731
    return variant(tool, approval=rule if spec.reads and not tool.approval else True)


def _copy_of(real: Path, workspace: Workspace) -> tuple[Sandbox, Path] | None:
    """Find the copy of a folder or database. Other files are left: one may be the server."""
    for each in workspace.sandboxes.values():
        if isinstance(each, EmbeddedDatabase) and real == Path(each.location):
            return each, each.working_copy
        if each.stands_for and real.is_dir() and real.is_relative_to(each.stands_for):
            return each, each.work / real.relative_to(each.stands_for)
    return None
