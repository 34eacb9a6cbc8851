"""Models that do as a test says."""

from legate.testing.models import FunctionModel, ScriptedModel, call

__all__ = ["FunctionModel", "ScriptedModel", "call"]
