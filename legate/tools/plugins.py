"""The tools that installed packages offer through entry points."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoints, entry_points

from legate.domain.errors import ConfigurationError
from legate.tools.tool import Tool, spec_of
from legate.tools.user_code import load_entry_point


class InstalledTools(Mapping[str, Tool]):
    """The tools of the entry-point group `legate.tools`, each imported on first use."""

    @cached_property
    def _points(self) -> EntryPoints:
        return entry_points(group="legate.tools")

    def __getitem__(self, name: str) -> Tool:
        point = self._points[name]
        where = f"the installed tool {name!r} ({point.value})"
        tool = load_entry_point(point, where)
        if not (isinstance(tool, Tool) and spec_of(tool).name == name):
            raise ConfigurationError(f"{where} must be a Tool of that name, not {tool!r}")
        return tool

    def __contains__(self, name: object) -> bool:
        return name in self._points.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._points.names)

    def __len__(self) -> int:
        return len(self._points.names)


def installed_tools_of(agent: str) -> dict[str, Tool]:
    """The tools that a package offers, in the group `legate.agent_tools`, to one agent's runs.

    They let any process resume or fork that agent's sessions, and no other agent can use them.
    """
    points = entry_points(group="legate.agent_tools", name=agent)
    return {tool.name: tool for point in points for tool in point.load()}
