import re

from hypothesis import given
from hypothesis import strategies as st

from legate.domain.messages import Reply, Request, ToolCall
from legate.models.names import own_name, wire_name
from tests.models.remote import exchange, tool


@given(st.lists(st.text(max_size=80), unique=True, max_size=5))
def test_any_names_map_to_accepted_ones_and_back(names):
    request = Request("model", "", [], [tool(name) for name in names])

    for name in names:
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", wire_name(name))
        assert own_name(wire_name(name), request) == name


def test_an_accepted_name_is_unchanged_unless_it_imitates_a_mapped_one():
    assert wire_name("read-file_2") == "read-file_2"
    assert wire_name(wire_name("a.b")) != wire_name("a.b")


def test_a_name_known_only_from_history_maps_back():
    history = exchange(Reply(calls=(ToolCall(name="files.read", arguments={}),)))

    assert own_name(wire_name("files.read"), Request("model", "", history)) == "files.read"
