"""JSON is read however a model wraps it."""

import pytest

from legate import Agent
from legate.runtime.parsing import unwrapped
from legate.testing import ScriptedModel
from tests.kit import add, assert_sound

WRAPPERS = [
    "Sure! Here it is:\n```json\n%s\n```\nAnything else?",
    "```JSON\n%s\n```",
    "```json5 %s```",
    "~~~\n%s\n~~~",
    "`%s`",
    "As asked {see [1]}: %s.",
    "<answer>%s</answer>",
    "```json\n%s",
    "\ufeff%s",
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_typed_answer_a_call_and_a_plan(app, wrapper):
    typed = Agent("a", model=ScriptedModel([wrapper % '{"n": 3}']), output_type=dict[str, int])
    assert typed.ask("Count.").answer == {"n": 3}
    step = '{"tool": "add", "arguments": {"a": 1, "b": 2}}'
    for strategy, first, last in [
        ("react", step, wrapper % '{"answer": "3"}'),
        ("plan", f'{{"steps": [{step}]}}', "3"),
    ]:
        model = ScriptedModel([wrapper % first, last], native_tools=False)
        agent = Agent(strategy, tools=[add], model=model, planning_strategy=strategy)
        assert agent.ask("Add.").answer == "3"
        assert [each.text for each in model.requests[1].messages if each.tool] == ["3"]
    assert_sound(app)


@pytest.mark.parametrize(
    "text",
    [
        'Either {"n": 1} or {"n": 2}.',
        'Here: {"steps": [{"tool": "pay", "arguments": {}}, {"to',
        "No JSON [1] at {all}.",
        '{"a": [' * 100_000,
        "```" * 100_001,
    ],
    ids=range(5),
)
def test_nothing_is_guessed(text):
    assert unwrapped(text) == text


def test_an_answer_that_only_shows_some_json_stays_whole(app):
    text = 'Send this:\n```json\n{"name": "Ann", "parameters": {}}\n```'
    model = ScriptedModel([text, text], native_tools=False)
    assert Agent("a", tools=[add], model=model).ask("How?").answer == text
    assert Agent("b", model=model, output_type={"type": "string"}).ask("How?").answer == text
