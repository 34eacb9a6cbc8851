"""With basedpyright."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, tool
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, data
from tests.plans.kit import executed, results, worker, write

pytestmark = pytest.mark.slow

TAX = 'def vat(amount: int) -> int:\n    """Value added tax."""\n    return amount // 5\n'
CART = 'from tax import vat\n\nprint("🛒🛒", vat("ten"))\n'
PYRIGHT = str(Path(sys.executable).with_name("basedpyright-langserver"))


@pytest.fixture(autouse=True)
def code(app):
    Path("code").mkdir()
    Path("code/tax.py").write_text(TAX)
    Path("code/cart.py").write_text(CART)
    app.resources.add("py", "lsp.python", "code")


def outcomes(app, *calls, tools=()):
    options = {"planning_strategy": "react", "max_iterations": 20, "tools": tools}
    with Agent(
        "a", model=ScriptedModel([*calls, "Done."]), language_servers=["py"], app=app, **options
    ) as agent:
        assert agent.ask("Look").answer == "Done."
    return [each["error"] or each["result"] for each in data(app, "tool.finished")]


def served_by(app, script, **fields):
    app.resources.add(
        "py", "lsp.python", "code", fields={"command": ["sh", "-c", script]} | fields, replace=True
    )


def test_an_agent_finds_a_definition_and_a_type_error_and_replays_without_the_server(app):
    at = {"path": "cart.py", "symbol": "vat", "line": 3}
    definition, faults, uses, hover, symbols, *refusals = outcomes(
        app,
        call("find_definition", **at),
        call("diagnostics", path="cart.py"),
        call("find_references", path="tax.py", symbol="vat"),
        call("hover", **at),
        call("list_symbols", path="tax.py"),
        call("hover", path="cart.py", symbol="vta"),
        call("diagnostics", path="../../outside.py"),
        call("diagnostics", path="notes.txt"),
    )
    assert definition == "tax.py:1: def vat(amount: int) -> int:"
    assert faults.startswith("cart.py:3: error: Argument of type")
    assert sorted(line.split(": ")[0] for line in uses.splitlines()) == [
        "cart.py:1",
        "cart.py:3",
        "tax.py:1",
    ]
    assert ("-> int" in hover, "Value added tax." in hover) == (True, True)
    assert symbols.startswith("1: function vat")
    assert [each.split()[:3] for each in refusals] == [
        ["'vta'", "does", "not"], ["there", "is", "no"], ["no", "language", "server"],
    ]  # fmt: skip
    app.resources.remove("py")
    shutil.rmtree("code")
    assert_sound(app)


@pytest.mark.parametrize("pause", [0, 0.5], ids=["just now", "a while ago"])
def test_it_starts_on_demand_and_a_death_fails_one_call(app, pause):
    served_by(app, f"echo $$ >> ../pids; exec {PYRIGHT} --stdio")

    @tool
    def kill() -> int:
        pids = Path("pids").read_text().split() if Path("pids").exists() else []
        pids and os.killpg(int(pids[-1]), signal.SIGKILL)
        time.sleep(pause)
        return len(pids)

    ask, other = (
        call("find_definition", path="cart.py", symbol="vat"),
        call("list_symbols", path="tax.py"),
    )
    found = outcomes(app, call("kill"), ask, call("kill"), other, ask, tools=[kill])
    assert (found[0], found[2], found[1] == found[4]) == (0, 1, True)
    assert "has died; the next call restarts it" in found[3]
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pids").read_text().split()[-1]), 0)


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo no licence >&2", "has died (no licence)"), ("sleep 60", "within 1 s")],
)
def test_a_server_that_does_not_work_is_an_error_of_the_call(app, script, message):
    served_by(app, script, timeout=1)
    assert message in outcomes(app, call("diagnostics", path="cart.py"))[0]


@pytest.mark.parametrize("isolation", ["confined", "unconfined"])
def test_in_a_plan_it_sees_the_sandbox(app, request, isolation):
    request.getfixturevalue(isolation)
    app.resources.add("it", "directory", "code")
    check, widen = (
        call("diagnostics", path="cart.py"),
        write("tax.py", "\n\ndef vat(amount: object) -> int:\n    return 1\n"),
    )
    calls = [check, widen, check, call("find_definition", path="cart.py", symbol="vat")]
    plan = executed(app, None, agent=worker(app, {"Mend": calls}, language_servers=["py"]))
    before, _, after, where = results(app, plan)
    assert (": error: " in before, after, where[:9]) == (True, "no problems", "tax.py:3:")
    assert Path("code/tax.py").read_text() == TAX


def test_a_node_of_a_graph_has_its_own_server(app):
    model = ScriptedModel([call("list_symbols", path="tax.py"), "Seen.", "Told."])
    nodes = {"look": {"language_servers": ["py"], "planning_strategy": "react"}, "tell": {}}
    edges = [{"from": "look", "to": "tell"}]
    with Agent("g", model=model, entry_node="look", nodes=nodes, edges=edges, app=app) as graph:
        assert graph.ask("Go").answer == "Told."
    assert [len(request.tools) for request in model.requests] == [5, 5, 0]
    assert data(app, "tool.finished")[0]["result"].startswith("1: function vat")
    app.resources.add("it", "directory", "code")
    with pytest.raises(ConfigurationError, match=r"it is of the type directory, not lsp"):
        Agent("b", model=model, language_servers=["it"], app=app).start()


def test_a_missing_server_or_an_unreadable_file_is_named_at_each_call(app):
    app.resources.add("py", "lsp.python", "code", fields={"command": ["no-such"]}, replace=True)
    Path("code/blob.py").write_bytes(b"\0\1")
    *twice, blob = outcomes(
        app, *(call("diagnostics", path=f"{n}.py") for n in ("tax", "cart", "blob"))
    )
    assert twice == ["the language server py needs no-such, which is not installed"] * 2
    assert blob == "blob.py cannot be read: binary"
