"""The tools that installed packages offer, as entry points of the group `legate.tools`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoints, entry_points

from legate.domain.errors import ConfigurationError
from legate.tools.calling import USER_FAULTS
from legate.tools.tool import Tool, spec_of


class InstalledTools(Mapping[str, Tool]):
    """A package is imported only when its tool is wanted."""

    @cached_property
    def _points(self) -> EntryPoints:
        return entry_points(group="legate.tools")

    def __getitem__(self, name: str) -> Tool:
        point = self._points[name]
        where = f"the installed tool {name!r} ({point.value})"
        try:
            tool = point.load()
        except USER_FAULTS as error:
            reason = f"{type(error).__name__}: {error}"
            raise ConfigurationError(f"{where} cannot be loaded: {reason}") from error
        if not (isinstance(tool, Tool) and spec_of(tool).name == name):
            raise ConfigurationError(f"{where} must be a Tool of that name, not {tool!r}")
        return tool

    def __contains__(self, name: object) -> bool:
        return name in self._points.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._points.names)

    def __len__(self) -> int:
        return len(self._points.names)
