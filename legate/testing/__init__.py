"""Models that do as a test says, and exported sessions as regression tests."""

from legate.testing.models import FunctionModel, ScriptedModel, call
from legate.testing.recordings import assert_replays

__all__ = ["FunctionModel", "ScriptedModel", "assert_replays", "call"]
