import pytest

from legate import ToolArgumentError
from legate.domain.tool_plan import references, resolve

RESULTS = [7, {"items": [{"id": "x"}], "unit price": 2.5}, '{"as": "text"}', "{{step1}}"]


@pytest.mark.parametrize(
    ("value", "resolved"),
    [
        ("{{step1}}", 7),
        (" {{ Step 1 }} ", 7),
        ("{{step2.items.0.id}}", "x"),
        ("{{step2.items[0].id}}", "x"),
        ("{{step2.unit price}}", 2.5),
        ("{{step3.as}}", "text"),
        ("got {{step1}} of {{step2.items}}", 'got 7 of [{"id": "x"}]'),
        ({"deep": ["{{step1}}", 1]}, {"deep": [7, 1]}),
        ("[Result from step 1]", 7),
        ("[result from previous step]", "{{step1}}"),
        ("say {{step4}}", "say {{step1}}"),
        ("{{name}} costs $1", "{{name}} costs $1"),
    ],
)
def test_a_reference_gives_that_steps_result(value, resolved):
    assert resolve(value, RESULTS) == resolved


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("{{step2.price}}", "no 'price' in an object with the fields items, unit price"),
        ("{{step2.items.1}}", "no '1' in a list of 1"),
        ("{{step1.total}}", "no 'total' in a plain value"),
    ],
)
def test_a_missing_field_is_named_with_what_is_there(value, reason):
    with pytest.raises(ToolArgumentError, match=reason):
        resolve(value, RESULTS)


def test_references_are_found_at_any_depth():
    value = {"a": ["{{step3.x}} {{step1}}"], "b": "[Result from previous step]"}
    assert references(value, done=2) == [3, 1, 2]


def test_an_index_of_any_length_is_read():
    assert resolve("{{step1." + "0" * 5000 + "}}", [["first"]]) == "first"
