"""The shape of the package. `lint-imports` checks its layers."""

import inspect
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import legate
from legate import Agent, Legate

PARTS = [
    *("agents", "sessions", "pending", "tools", "audit", "db", "auth", "tokens", "webhooks"),
    *("subscriptions", "plans", "resources", "invariants", "actions", "skills", "knowledge"),
    "generators",
]
IN_MEMORY = {
    "on",
    "override",
    "register_scheme",
    "register_validator",
    "find_agent",
    "find_sub_agent",
}


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("legate", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_no_folder_holds_more_than_25_modules():
    folders = Counter(file.parent for file in Path(legate.__file__).parent.rglob("*.py"))
    assert [folder for folder, modules in folders.items() if modules > 25] == []


@pytest.mark.parametrize("part", ["Agent", "Legate", *PARTS])
def test_each_public_method_has_a_twin_with_the_same_parameters(app, part):
    kind = {"Agent": Agent, "Legate": Legate}.get(part) or type(getattr(app, part))
    methods = dict(inspect.getmembers(kind, inspect.isfunction))
    names = {name.removesuffix("_async") for name in methods if name[0] != "_"} - IN_MEMORY
    assert names
    for name in names:
        blocking, twin = methods[name], methods[f"{name}_async"]
        assert inspect.iscoroutinefunction(twin) or inspect.isasyncgenfunction(inspect.unwrap(twin))
        assert inspect.signature(blocking).parameters == inspect.signature(twin).parameters


def test_each_module_that_the_architecture_page_names_exists():
    package = Path(legate.__file__).parent
    files = [file.as_posix() for file in package.rglob("*.py")]
    page = (package.parent / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `([\w/]+/)` \|(.*)", page, re.MULTILINE)
    named = [folder + name for folder, row in rows for name in re.findall(r"`([\w/]+\.py)`", row)]
    named += re.findall(r"`([\w/]+\.py)`", page)
    assert len(named) > 100
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
