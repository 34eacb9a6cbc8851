"""Calling one tool through an agent."""

from legate import Tool, tool
from legate.testing import call
from legate.tools.tool import spec_of
from tests.kit import data, scripted


def outcome(app, given, /, **arguments):
    """The `tool.finished` of a run that calls the tool."""
    made = given if isinstance(given, Tool) else tool(given)
    scripted(app, [call(made.name, **arguments), "ok"], tools=[made], strategy="react")[0].ask("go")
    return data(app, "tool.finished")[0]


def result(app, given, /, **arguments):
    finished = outcome(app, given, **arguments)
    assert finished["status"] == "success", finished["error"]
    return finished["result"]


def properties(function):
    return spec_of(tool(function)).parameters["properties"]
