"""Models that do as a test says, and exported sessions as regression tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from legate.testing.contexts import tool_context
    from legate.testing.models import FunctionModel, ScriptedModel, call
    from legate.testing.recordings import assert_replays

__all__ = ["FunctionModel", "ScriptedModel", "assert_replays", "call", "tool_context"]

# Imported on first use, as pytest loads this package in every run.
_HOMES = {
    "contexts": ("tool_context",),
    "models": ("FunctionModel", "ScriptedModel", "call"),
    "recordings": ("assert_replays",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"legate.testing.{home}"), name)
        raise AttributeError(f"module 'legate.testing' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
