"""A graph's node that is written as a dict holds only data."""

import pytest

from legate import Agent, ConfigurationError, tool
from legate.testing import ScriptedModel


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model", ScriptedModel(["hi"])),
        ("tools", [tool(lambda: 0, name="zero")]),
        ("after_agent_callback", lambda context, answer: None),
    ],
)
def test_a_python_object_in_a_node_is_refused_with_the_cure(app, key, value):
    with pytest.raises(ConfigurationError, match=rf"nodes.n.{key} .* given as Agent\(…, {key}="):
        Agent("g", entry_node="n", nodes={"n": {key: value}})
