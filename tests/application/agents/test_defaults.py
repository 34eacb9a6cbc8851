"""The defaults of a new definition differ from the stored ones, and survive every round trip."""

from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, Plan
from legate.api.web import agent_form
from legate.domain.agent.definition import Definition
from legate.testing import ScriptedModel, call

CASES = [
    ({}, ("react", 25)),
    ({"max_iterations": 8}, ("react", 8)),
    ({"planning_strategy": "plan"}, ("plan", 8)),
    ({"planning_strategy": "plan", "max_iterations": 25}, ("plan", 25)),
    ({"max_replans": 2}, ("plan", 8)),
    ({"fallback_mode": "echo"}, ("plan", 8)),
    ({"planning_strategy": "react", "max_replans": 0}, ("react", 25)),
]


def chosen(definition):
    return definition.planning_strategy, definition.max_iterations


@pytest.mark.parametrize(("keys", "expected"), CASES)
def test_a_choice_survives_saving_editing_and_exporting(app, keys, expected):
    assert chosen(Agent("code", **keys).definition) == expected
    assert chosen(app.agents.save("a", **keys).definition) == expected
    assert chosen(app.agents.save("a", description="Edited.").definition) == expected
    for format in ("yaml", "json"):
        Path(f"a.{format}").write_text(app.agents.export("a", format))
        imported = app.agents.import_file(f"a.{format}")
        assert (imported.version, chosen(imported.definition)) == (2, expected)


@pytest.mark.parametrize(("keys", "expected"), CASES)
def test_a_node_s_choice_survives_in_its_graph(app, keys, expected):
    app.agents.save("g", entry_node="n", nodes={"n": keys})
    app.agents.save("g", description="Edited.")
    Path("g.yaml").write_text(app.agents.export("g"))
    graph = app.agents.import_file("g.yaml").definition
    assert (graph.max_iterations, chosen(graph.nodes["n"])) == (8, expected)


def test_a_planner_chooses_plan():
    class Idle:
        def plan(self, context):
            return Plan(answer="Done.")

    assert chosen(Agent("a", planner=Idle()).definition) == ("plan", 8)


@pytest.mark.parametrize(
    ("stored", "expected"), [({}, ("plan", 8)), ({"planning_strategy": "react"}, ("react", 8))]
)
def test_an_agent_stored_without_these_keys_keeps_what_it_had(app, stored, expected):
    app.agents.define(Definition.model_validate({"name": "old", **stored}))
    assert chosen(app.agents.save("old", description="Edited.").definition) == expected
    unset = app.agents.save("old", planning_strategy=None, max_iterations=None)
    assert chosen(unset.definition) == ("react", 25)


def test_the_form_of_a_new_agent_shows_react_and_leaves_the_cap_to_the_strategy():
    shown = agent_form.shown(None)
    assert (shown["planning_strategy"], shown["max_iterations"]) == ("react", "")


@pytest.mark.parametrize("keys", [keys for keys, _ in CASES])
def test_a_choice_replays_against_the_saved_agent(app, keys):
    model = ScriptedModel([call("echo", message="hi"), "hi"])
    agent = Agent("a", tools=["echo"], model=model, app=app, **keys)
    assert agent.ask("go").answer == "hi"
    assert app.sessions.replay(current=True).ok


@pytest.mark.parametrize("name", ["model", "instruction", "tools", "name", "planner"])
def test_setting_an_option_raises_and_names_the_cure(name):
    class Shop(Agent):
        def __init__(self):
            self.model = "openai/gpt-test"
            super().__init__("a", model=self.model)
            self.orders = ["A-1"]

    shop = Shop()
    assert shop.orders == ["A-1"]
    for agent in (Agent("a"), shop):
        with pytest.raises(AttributeError, match=rf"Agent\('a', \.\.\., {name}=\.\.\.\)"):
            setattr(agent, name, "other")


def test_a_misspelt_option_raises_and_a_method_can_be_patched(monkeypatch):
    agent = Agent("a")
    with pytest.raises(AttributeError, match="cannot set 'instructions'"):
        agent.instructions = "Be brief."
    monkeypatch.setattr(agent, "ask", str.upper)
    assert agent.ask("hi") == "HI"


@pytest.mark.parametrize(
    "option", [{"safety": "read_only"}, {"before_tool_callback": lambda *_: "No."}]
)
def test_an_option_that_a_subclass_does_not_pass_on_is_refused(option):
    (name,) = option
    kind = type("Shop", (Agent,), option | {"answer": lambda self: "A method of its own."})
    with pytest.raises(ConfigurationError, match=f"Shop.{name} would be ignored; pass it on"):
        kind("a")
