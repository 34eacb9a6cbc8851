import json

from hypothesis import given
from hypothesis import strategies as st

from legate.runtime.context.truncation import shorten

values = st.recursive(
    st.integers() | st.builds(lambda n: "é" * n, st.integers(0, 900)),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text("abc"), inner),
    max_leaves=40,
)


@given(values, st.integers(100, 2000))
def test_a_result_always_fits(value, limit):
    text = json.dumps(value, ensure_ascii=False)
    assert len(shorten(text, limit) or text) <= limit


def test_text_keeps_its_start_and_says_what_is_missing():
    assert shorten("x" * 100, 100) is None
    assert shorten("x" * 1000, 100) == "x" * 76 + "… [924 more characters]"


def test_json_keeps_every_field_while_lists_and_strings_give_way():
    value = {"rows": list(range(5000)), "note": "n" * 5000, "ok": True}
    shorter = json.loads(shorten(json.dumps(value), 500))
    assert shorter["ok"] is True
    assert shorter["rows"][:3] == [0, 1, 2]
    assert shorter["rows"][-1].endswith("more items]")
    assert shorter["note"].endswith("more characters]")
