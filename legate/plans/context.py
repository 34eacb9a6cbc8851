"""The overview of a plan's resources that goes into its agent's context."""

from collections.abc import Iterator
from pathlib import Path

from legate.domain.change_plan.aggregate import ChangePlan
from legate.domain.errors import LegateError
from legate.domain.session.context import Fragment, cut_to
from legate.domain.values import as_text
from legate.knowledge import scanner
from legate.knowledge.index import Index
from legate.knowledge.index_tools import retrieved
from legate.plans.sandboxes.base import Sandbox
from legate.plans.workspace import Workspace

_GUIDE = "AGENTS.md"
_OVERVIEW_TOKENS = 700
_MAX_INDEXED_FILES = 5000
_IN_SCHEMA = (
    "SELECT table_name, column_name, data_type FROM information_schema.columns "
    "WHERE table_schema = {} ORDER BY table_name, ordinal_position"
)
_COLUMNS = {
    "SQLite": "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c",
    "DuckDB": _IN_SCHEMA.format("current_schema()"),
    "PostgreSQL": _IN_SCHEMA.format("current_schema()"),
    "MySQL": _IN_SCHEMA.format("DATABASE()"),
}


def fragments(plan: ChangePlan, workspace: Workspace) -> list[Fragment]:
    """Describe the resources as the sandbox has them, with earlier operations' changes."""
    decision, index = plan.next_decision, Index(workspace.folder / "knowledge.db")
    found = [_tables(each) for each in workspace.databases.values() if each.dialect in _COLUMNS]
    with workspace.lock:
        for sandbox in workspace.with_files.values():
            found += _of_files(workspace, sandbox, index)
    query = f"{decision.operation.text} {plan.order.goal}" if decision else plan.order.goal
    roots = {name: sandbox.work for name, sandbox in workspace.with_files.items()}
    return found + retrieved(index, roots, query, "text")


def _of_files(workspace: Workspace, sandbox: Sandbox, index: Index) -> Iterator[Fragment]:
    root = sandbox.work
    files = list(scanner.files_in(root, lambda path: False, sandbox.stands_for))
    if guide := scanner.read(root / _GUIDE)[0]:
        yield Fragment.of("always", workspace.shown(sandbox, _GUIDE), guide, "its guide for agents")
    shallow = sorted((file.relative_to(root) for file in files), key=lambda path: len(path.parts))
    names = "\n".join(workspace.shown(sandbox, path) for path in shallow)
    yield _overview(f"the files of {sandbox.name}", names)
    if len(files) > _MAX_INDEXED_FILES:
        yield Fragment.of("retrieved", sandbox.name, "", "it has too many files to index each time")
    else:
        index.update(sandbox.name, root, [file for file in files if file != Path(root, _GUIDE)])


def _tables(database: Sandbox) -> Fragment:
    source, columns = f"the tables of {database.name}", dict[str, list[str]]()
    try:
        result = database.query(_COLUMNS[database.dialect or ""], may_write=False)
    except LegateError as error:
        return Fragment.of("phase", source, "", str(error))
    for table, *column in result["rows"]:
        columns.setdefault(table, []).append(" ".join(map(as_text, column)))
    lines = [f"{table} ({', '.join(own)})" for table, own in columns.items()]
    if "more_rows" in result:
        lines.append("…")
    return _overview(source, "\n".join(lines))


def _overview(source: str, text: str) -> Fragment:
    reason = "as the sandbox now has them" if text else "there are none"
    return Fragment.of("phase", source, cut_to(text, _OVERVIEW_TOKENS), reason)
