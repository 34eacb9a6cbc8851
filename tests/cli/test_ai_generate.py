"""A model writes agents and tools."""

from pathlib import Path

import pytest

from legate import Legate, LegateError
from tests.api.web.shop import DOUBLE, DOUBLER
from tests.kit import assert_sound
from tests.servers.base import call
from tests.servers.openai import OpenAIServer


@pytest.fixture
def provider(serve, monkeypatch):
    Path("legate.toml").touch()
    monkeypatch.setenv("LEGATE_MODEL", OpenAIServer.model)
    return serve(OpenAIServer())


def test_broken_first_attempts_are_repaired_and_the_results_load_and_run(cli, provider):
    provider.script = [
        f"Here:\n```python\n{DOUBLE.replace('):', ')', 1).replace('int:', 'int')}```",
        f"<think>```</think>\n```sh\nls\n```\n```python\n{DOUBLE}```",
    ]
    made = cli("tool", "ai-generate", "-d", "Double a number")
    assert "does not parse" in provider.requests[1]["messages"][-1]["content"]
    assert DOUBLE in made.err
    assert Path("tools/double.py").read_text() == DOUBLE

    Path("wish.txt").write_text("Doubles Zahlen für mich\r\n", "utf-8-sig")
    provider.script = [DOUBLER.replace("[double]", "[triple]"), DOUBLER, call("double", n=21), "42"]
    made = cli("agent", "ai_generate", "-f", "wish.txt", "--json").json
    assert provider.requests[2]["messages"][-1]["content"].startswith("Doubles Zahlen für mich\n")
    assert "unknown tool 'triple'" in made["faults"][0]
    assert cli("agent", "execute", "doubler", "21", "-q").out == "42\n"
    with Legate() as app:
        assert app.sessions.messages("last")[2].text == "42"
        assert app.sessions.get(made["session_id"]).runs == 2
        assert_sound(app)


def test_the_repair_loop_ends_and_no_file_is_replaced(cli, refused, provider):
    provider.script = ["No."] * 9
    assert "in 3 attempts" in refused("tool", "ai-generate", "-d", "Anything")
    assert len(provider.requests) == 3
    Path("mine.py").write_text("mine")
    assert "--force" in refused("tool", "ai-generate", "-d", "Anything", "-o", "mine.py")
    assert "1 to 20,000" in refused("tool", "ai-generate", "-d", " ")
    assert len(provider.requests) == 3
    provider.script = [DOUBLE]
    assert cli("tool", "ai-generate", "--model", "openai/other", stdin=b"Double").out == DOUBLE
    assert provider.requests[-1]["model"] == "other"
    assert not Path("tools").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('@tool(effect="read")', "", "one function with @tool"),
        ('"read"', '"pure"', "the effect is"),
        ("effect=", "name=", "not name"),
        ("n: int", "n", "needs a type"),
        ('"""Double a number."""', "", "docstring"),
        ("2 * n", "math.floor(n)", "math is used"),
        ("import tool", "import tool, Nothing", "legate has no Nothing"),
        ("import tool", "import tool\nimport nowhere.at_all", "nowhere is not installed"),
        ("2 * n\n", "2 * n\nopen('ran', 'w')", "would run as the file loads"),
        ("2 * n", "2 * n  # \u202e", "control characters"),
        ("import tool", "import tool\nfrom datetime import parse", "datetime has no parse"),
        ("import tool", "import tool\nimport os\nKEY = os.environ['KEY']", "line 3 would run"),
        ("def double", "def echo", "already a tool"),
        ("return", "yield from\0", "control characters"),
    ],
)
def test_code_is_checked_without_running_it(app, old, new, cause):
    with pytest.raises(LegateError, match=cause):
        app.generators.check_tool(DOUBLE.replace(old, new))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Sure!", "must be YAML with keys"),
        ("name: a\ntemprature: 1", "temperature"),
        ("name: a\nmodel: nowhere/x", "nowhere"),
        ("name: a\nmcp_servers: [{command: sh}]", "only a person"),
        ("name: a\nentry_node: n\nnodes: {n: {before_tool_callback: 'os:abort'}}", "only a person"),
    ],
)
def test_a_definition_is_checked(app, text, cause):
    with pytest.raises(LegateError, match=cause):
        app.generators.check_agent(text)
