"""The tools that a plan gives its agent. A call that changes the sandbox is safe to repeat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from legate.auth.url_passwords import MASK
from legate.domain.errors import ToolArgumentError, ToolError
from legate.domain.values import Json
from legate.plans import masks, shell
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import Sandbox
from legate.plans.sandboxes.disk import write_text
from legate.plans.workspace import Workspace
from legate.runtime.masking import holds_mask
from legate.tools.context import ToolContext, access_of
from legate.tools.tool import Tool, tool, unmasking

_MAX_FILE_BYTES = 2_000_000
_MAX_READ_CHARS = 16_000
_MAX_LISTED = 500
_MAX_MATCHES = 100
_MATCH_CHARS = 300


def tools_for(workspace: Workspace, may_write: bool) -> list[Tool]:
    own, changed = _Tools(workspace), workspace.writable.values() if may_write else []
    reads: list[Callable[..., Any]] = [own.read_file, own.list_files, own.search_files]
    writes: list[Callable[..., Any]] = [own.write_file, own.edit_file]
    made: list[Tool] = [tool(effect="read")(each) for each in reads if workspace.with_files]
    if any(each.has_files for each in changed):
        made += (unmasking(tool(effect="idempotent")(each)) for each in writes)
    if any(each.has_files or each.runs_commands for each in changed):
        made.append(tool(effect="idempotent", approval=_approval(workspace))(own.run_command))
    elif workspace.containers:
        made.append(tool(effect="read")(own.inspect_image))
    if any(each.dialect for each in changed):
        made.append(tool(effect="idempotent")(own.run_sql))
    elif workspace.databases:
        made.append(tool(effect="read", name="run_sql")(own.read_sql))
    return made


def _approval(workspace: Workspace) -> bool | Callable[[dict[str, Json]], bool]:
    """Return which commands need approval: those that nothing confines."""
    if all(map(workspace.confines, workspace.sandboxes)):
        return False
    if not workspace.containers:
        return True

    def rule(arguments: dict[str, Json]) -> bool:
        name = arguments.get("resource") or workspace.command_target(None).name
        return name not in list(workspace.containers)

    return rule


def _result(outcome: shell.Outcome) -> dict[str, Json]:
    late = {"error": "it ran out of time, and was stopped"} if outcome.exit_code is None else {}
    return {"exit_code": outcome.exit_code, "output": outcome.output, **late}


class _Tools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def read_file(self, path: str, start_line: Annotated[int, Field(ge=1)] = 1) -> str:
        """Read a text file. A long one comes in parts."""
        with self._at(path) as (sandbox, inner):
            lines = _text(sandbox.work / inner, path).splitlines(keepends=True)[start_line - 1 :]
        if start_line > 1 and not lines:
            raise ToolError(f"{path} ends before line {start_line}")
        size = 0
        for count, line in enumerate(lines):
            if (size := size + len(line)) > _MAX_READ_CHARS and count:
                return "".join(lines[:count]) + f"[more from start_line={start_line + count}]"
        return "".join(lines)

    def list_files(self, path: str = ".") -> str:
        """List the files in a folder, at any depth."""
        with self._workspace.lock:
            return _listing((name for name, _ in self._files(path)), _MAX_LISTED, "no files")

    def search_files(self, text: str, path: str = ".") -> str:
        """Find the lines that hold a text, in any letter case, in a folder or a file."""

        def matches() -> Iterator[str]:
            for name, file in self._files(path):
                try:
                    lines = [] if file.is_symlink() else _text(file, name).splitlines()
                except ToolError:
                    continue
                found = (pair for pair in enumerate(lines, 1) if text.lower() in pair[1].lower())
                yield from (f"{name}:{n}: {line[:_MATCH_CHARS]}" for n, line in found)

        with self._workspace.lock:
            return _listing(matches(), _MAX_MATCHES, "no matches")

    def write_file(self, path: str, content: str, context: ToolContext) -> Json:
        """Create a file, or replace the whole of one."""
        with self._at(path, to_change=True) as (sandbox, inner):
            file = sandbox.work / inner

            def write() -> str:
                text = content
                if holds_mask(content):
                    before = _text(file, path) if file.exists() else ""
                    text = masks.rewritten(before, content, access_of(context).masked)
                write_text(file, text)
                return f"wrote {path}"

            if not holds_mask(content):
                return write()
            return self._workspace.once(context.idempotency_key, [sandbox], write, atomic=True)

    def edit_file(self, path: str, old: str, new: str, context: ToolContext) -> Json:
        """Replace the text `old`, which must occur exactly once in the file, with `new`."""
        with self._at(path, to_change=True) as (sandbox, inner):
            file = sandbox.work / inner

            def edit() -> str:
                text = _text(file, path)
                ends = "\r\n" if "\r\n" in text and "\r" not in old + new else "\n"
                before, after = old.replace("\n", ends), new.replace("\n", ends)
                mask = access_of(context).masked if holds_mask([old, new]) else None
                if (count := (mask(text) if mask else text).count(before)) != 1 or not old:
                    raise ToolArgumentError(f"`old` occurs {count} times in {path}, and not once")
                if mask:
                    write_text(file, masks.edited(text, before, after, mask))
                else:
                    write_text(file, text.replace(before, after))
                return f"edited {path}"

            return self._workspace.once(context.idempotency_key, [sandbox], edit, atomic=True)

    def run_command(self, command: str, context: ToolContext, resource: str | None = None) -> Json:
        """Run a shell command in a resource's folder. It has a time limit and no network."""

        def run() -> Json:
            result = _result(self._workspace.run(command, resource))
            target = self._workspace.command_target(resource)
            if target.runs_commands and target.name not in self._workspace.writable:
                result["note"] = f"{target.name} may only be read, so no change was kept"
            return result

        return self._workspace.once(context.idempotency_key, self._workspace.writable.values(), run)

    def inspect_image(self, command: str, resource: str | None = None) -> Json:
        """Run a shell command in a container of an image, to look at it. No change is kept."""
        image = self._workspace.pick(self._workspace.containers, resource, "image")
        return _result(self._workspace.run(command, image.name, keep=False))

    def run_sql(self, statement: str, context: ToolContext, resource: str | None = None) -> Json:
        """Run one SQL statement, to read or to change a database. Use no transaction.

        Generated ids can change before the plan is reviewed, so find new rows by other values.
        """
        database = self._workspace.pick(self._workspace.databases, resource, "database")
        may_write = database.name in self._workspace.writable
        return self._workspace.once(
            context.idempotency_key,
            [database],
            lambda: database.query(statement, may_write=may_write),
        )

    def read_sql(self, statement: str, resource: str | None = None) -> Json:
        """Run one SQL statement that reads a database."""
        database = self._workspace.pick(self._workspace.databases, resource, "database")
        with self._workspace.lock:
            return database.query(statement, may_write=False)

    @contextmanager
    def _at(self, path: str, to_change: bool = False) -> Iterator[tuple[Sandbox, Path]]:
        """Lock the workspace and resolve a path. Errors name the path as the agent wrote it."""
        with self._workspace.lock:
            try:
                if to_change and holds_mask(path):
                    raise ToolError(f"the path holds {MASK}, which stands for a hidden secret")
                sandbox, inner = self._workspace.find(path)
                if to_change and sandbox.name not in self._workspace.writable:
                    raise ToolError(f"{sandbox.name} may only be read")
                if to_change and (not inner.parts or sandbox.leaves_out(inner)):
                    raise ToolError(
                        f"{path} is not a file that a plan on {sandbox.name} can change"
                    )
                yield sandbox, inner
            except OSError as error:
                raise ToolError(f"{path}: {error.strerror}") from None

    def _files(self, path: str) -> Iterator[tuple[str, Path]]:
        everywhere = not Path(path).parts and len(self._workspace.with_files) > 1
        for each in self._workspace.with_files if everywhere else [path]:
            with self._at(each) as (sandbox, inner):
                start = sandbox.work / inner
                names = [""] if start.is_file() else trees.walk(start, lambda p: p.name == ".git")
                for name in names:
                    yield self._workspace.shown(sandbox, inner / name), start / name


def _text(file: Path, path: str) -> str:
    if file.stat().st_size > _MAX_FILE_BYTES or not file.is_file():
        raise ToolError(f"{path} is not a file of at most 2 MB")
    try:
        return file.read_bytes().decode()
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not text in UTF-8") from None


def _listing(lines: Iterator[str], limit: int, empty: str) -> str:
    some = list(islice(lines, limit + 1))
    if len(some) > limit:
        some[limit] = "[there are more]"
    return "\n".join(some) or empty
