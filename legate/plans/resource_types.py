"""The types of resource: built in, installed by packages, and added to the store."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from legate.domain.change_plan.resources import lineage, merged
from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown
from legate.domain.values import Json
from legate.extras import missing_extra
from legate.plans.sandboxes.base import ResourceType, Sandbox, existing
from legate.tools.user_code import load_entry_point

_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_LANGUAGE_SERVERS = {
    "python": ("basedpyright-langserver --stdio", {".py": "python", ".pyi": "python"}),
    "typescript": (
        "typescript-language-server --stdio",
        {".ts": "typescript", ".tsx": "typescriptreact", ".js": "javascript"},
    ),
    "go": ("gopls", {".go": "go"}),
    "rust": ("rust-analyzer", {".rs": "rust"}),
}
_BUILT_IN = (
    ResourceType(
        "resource", (), {"description": "", "read_only": False, "checks": [], "timeout": 120}
    ),
    ResourceType("workspace", fields={"shared": [".venv", "node_modules"], "env": {}}),
    ResourceType("copied", fields={"max_bytes": 2**30}),
    ResourceType("remote", fields={"credential": None}),
    ResourceType(
        "files",
        ("workspace", "copied"),
        {"ignore": [".git", ".legate", *_CACHES], "max_files": 50_000},
    ),
    ResourceType("git", ("workspace",)),
    ResourceType("directory", ("files",)),
    ResourceType("file", ("files",)),
    ResourceType("sqlite", ("copied",), {"max_rows": 200_000}),
    ResourceType("duckdb", ("copied",), {"max_rows": 200_000}),
    ResourceType("postgresql", ("remote",), {"max_rows": 200_000}),
    ResourceType("mysql", ("remote",), {"max_rows": 200_000}),
    ResourceType(
        "container", fields={"max_memory": 2**30, "max_processes": 512, "user": "", "env": {}}
    ),
    ResourceType("container.podman", ("container",)),
    ResourceType("container.docker", ("container",)),
    ResourceType("lsp", fields={"command": [], "languages": {}, "settings": {}, "env": {}}),
    *(
        ResourceType(f"lsp.{name}", ("lsp",), {"command": command.split(), "languages": languages})
        for name, (command, languages) in _LANGUAGE_SERVERS.items()
    ),
)
_SANDBOXES = {
    "git": ("git", "Repository", None),
    "directory": ("folders", "Directory", None),
    "file": ("folders", "File", None),
    "sqlite": ("databases.sqlite", "Sqlite", None),
    "duckdb": ("databases.duckdb", "DuckDb", "duckdb"),
    "postgresql": ("databases.postgresql", "PostgreSql", "psycopg"),
    "mysql": ("databases.mysql", "MySql", "pymysql"),
    "container.podman": ("containers", "PodmanImage", None),
    "container.docker": ("containers", "DockerImage", None),
}
"""Each one's module, class and driver, imported only when it is used."""
_KINDS = {bool: "true or false", str: "text", list: "a list of texts", dict: "an object"}


class Types(dict[str, ResourceType]):
    def __init__(self, stored: Iterable[ResourceType] = ()) -> None:
        super().__init__((each.name, each) for each in (*stored, *_installed(), *_BUILT_IN))

    @property
    def parents(self) -> dict[str, Sequence[str]]:
        return {each.name: each.parents for each in self.values()}

    def lineage(self, name: str) -> list[str]:
        return lineage(name, self.parents)

    def fields(self, name: str) -> dict[str, Json]:
        return merged(self[each].fields for each in reversed(self.lineage(name)))

    def handler(self, name: str) -> str | None:
        """Return the nearest type in a type's lineage that has a sandbox."""
        return next((n for n in self.lineage(name) if self[n].sandbox or n in _SANDBOXES), None)

    def locate(self, name: str, location: str, fields: Mapping[str, Json]) -> str:
        if "lsp" not in self.lineage(name):
            return self.sandbox(name).locate(location)
        if not (fields["command"] and fields["languages"]):
            raise ConfigurationError("a language server needs the fields command and languages")
        return str(existing(location, "a folder", Path.is_dir))

    def sandbox(self, name: str) -> type[Sandbox]:
        if "lsp" in self.lineage(name):
            raise ConfigurationError("a language server is for an agent's language_servers")
        if not (handler := self.handler(name)):
            raise ConfigurationError(f"the type {name!r} only lends its fields to other types")
        if found := self[handler].sandbox:
            return found
        module, attribute, driver = _SANDBOXES[handler]
        if driver and not find_spec(driver):
            raise missing_extra("databases")
        own: type[Sandbox] = getattr(import_module(f"legate.plans.sandboxes.{module}"), attribute)
        return own


def check_fields(given: Mapping[str, Json], defaults: Mapping[str, Json], strict: bool) -> None:
    """Check that each field has its default's type. If `strict`, refuse unknown fields."""
    for key, value in given.items():
        if strict and key not in defaults:
            raise ConfigurationError(unknown("field", key, defaults))
        default = defaults.get(key)
        if default is None or (value is None and isinstance(default, list | dict)):
            continue
        if type(default) in (int, float):
            if type(value) not in (type(default), int) or value <= 0:
                raise ConfigurationError(f"the field {key} is a positive whole number")
        elif type(value) is not type(default) or (
            isinstance(value, list) and not all(isinstance(item, str) for item in value)
        ):
            raise ConfigurationError(f"the field {key} is {_KINDS[type(default)]}")


@cache
def _installed() -> list[ResourceType]:
    found = []
    for point in entry_points(group="legate.resources"):
        where = f"the installed resource type {point.name!r} ({point.value})"
        found.append(load_entry_point(point, where))
        if not (isinstance(found[-1], ResourceType) and found[-1].name == point.name):
            raise ConfigurationError(f"{where} must be a ResourceType of that name")
    return found
