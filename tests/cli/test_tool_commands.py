import pytest

TYPED = """
    from enum import Enum
    from legate import tool

    class Size(Enum):
        small = "1"

    @tool
    def typed(
        text: str = "", whole: int = 0, flag: bool = False, items: list[int] = [],
        maybe: str | None = "", either: int | str = 0, size: Size = Size.small, loose=0,
    ):
        "Gives what it got."
        return locals()
"""


def test_list_and_info(cli):
    assert "echo" in [tool["name"] for tool in cli("tool", "list", "--json").json]
    assert "Repeat a message." in cli("tool", "list").out
    assert "min (integer, optional, default 1)" in cli("tool", "info", "random_number").out
    assert cli("tool", "info", "echo", "--json").json["parameters"]["required"] == ["message"]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("text", "007", "007"),
        ("text", "null", "null"),
        ("text", '"a=b"', '"a=b"'),
        ("whole", "-7", -7),
        ("flag", "Yes", True),
        ("flag", "0", False),
        ("items", "[1, 2]", [1, 2]),
        ("maybe", "1.50", "1.50"),
        ("maybe", "null", None),
        ("either", "3", 3),
        ("either", "true", "true"),
        ("size", "1", "1"),
        ("loose", '{"a": 1}', {"a": 1}),
        ("loose", "word", "word"),
    ],
)
def test_a_value_is_read_by_its_declared_type(cli, project, name, text, value):
    project("tools/typed.py", TYPED)
    got = cli("tool", "execute", "typed", f"{name}={text}", "--json").json["result"][name]
    assert (got, type(got)) == (value, type(value))


def test_a_failed_call_exits_1(cli, refused):
    divide = ["tool", "execute", "calculator", "operand1=1", "operation=/"]
    assert cli(*divide, "operand2=4").out == "0.25\n"
    assert "operand2" in refused(*divide, "operand2=four")
    assert cli(*divide, "operand2=0", "--json", status=1).json == {
        "tool": "calculator",
        "status": "error",
        "error_message": "cannot divide by zero",
        "error_class": "ToolArgumentError",
    }
