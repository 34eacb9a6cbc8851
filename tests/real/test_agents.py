"""So small a model gets little right. Whatever it does must be recorded, replay and verify."""

import pytest

from legate import Agent
from tests.kit import assert_sound, data

pytestmark = pytest.mark.real_models


def test_a_streamed_conversation_is_recorded_and_replays(app, real_model):
    with Agent("chat", model=real_model, temperature=0) as agent:
        items = list(agent.stream("Name a colour.", session_id="s"))
        second = agent.ask("Name another.", session_id="s")
    assert "".join(item for item in items if isinstance(item, str)) == items[-1].data["answer"]
    first_usage = data(app, "model.responded")[0]["reply"]["usage"]
    assert second.usage.input_tokens > first_usage["input_tokens"] > 0
    assert_sound(app)


@pytest.mark.parametrize("strategy", ["plan", "react"])
@pytest.mark.parametrize("provider", ["local_model", "ollama_model"])
def test_a_model_without_native_calls_is_held_to_the_strategys_form(
    app, request, provider, strategy
):
    options = {"planning_strategy": strategy, "max_iterations": 2, "temperature": 0}
    with Agent("a", model=request.getfixturevalue(provider), tools=["echo"], **options) as agent:
        agent.ask("Use the echo tool to repeat the message hello.")
    first = data(app, "model.responded")[0]["reply"]["text"]
    assert first.lstrip("{ \n").startswith(('"tool"', '"steps"', '"answer"'))
    assert {call.tool for call in app.sessions.tool_calls("last")} <= {"echo"}
    assert_sound(app)
