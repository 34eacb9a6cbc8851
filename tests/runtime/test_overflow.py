"""A request that the model finds too long is shortened, and its session stays usable."""

import pytest

from legate import Agent, ModelError, tool
from legate.domain.messages import chars_in
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, data


def narrow(chars, reply=lambda request: "Noted."):
    """A model whose window no one has been told."""

    def respond(request):
        if len(request.system) + chars_in(request.messages) > chars:
            raise ModelError("maximum context length exceeded", status=400, overflow=True)
        return reply(request)

    return FunctionModel(respond)


def test_a_session_outgrows_an_unknown_window_and_goes_on(app):
    agent = Agent("a", model=narrow(8000))
    results = [agent.ask("Words about lamps. " * 100, session_id="s") for _ in range(12)]
    assert {result.answer for result in results} == {"Noted."}
    assert len(data(app, "model.failed")) == len(data(app, "history.compacted")) == 2
    assert_sound(app)


def test_a_long_session_moves_to_a_far_smaller_model(app):
    for _ in range(8):
        Agent("a", model=narrow(10**6)).ask("Words about lamps. " * 500, session_id="s")
    assert Agent("a", model=narrow(5000)).ask("Hi.", session_id="s").answer == "Noted."
    assert_sound(app)


def test_a_message_that_cannot_fit_fails_once_and_the_next_is_answered(app):
    agent = Agent("a", model=narrow(8000))
    result = agent.ask("Words about lamps. " * 5000, session_id="s")
    assert "maximum context length exceeded; the request is too long" in result.error_message
    assert len(data(app, "model.failed")) == 1
    assert agent.ask("Hi.", session_id="s").answer == "Noted."
    assert_sound(app)


@pytest.mark.parametrize("strategy", ["react", "plan"])
def test_a_long_result_is_cut_and_its_write_is_not_repeated(app, strategy):
    made = []

    @tool
    def export() -> str:
        made.append(1)
        return "row " * 4000

    model = narrow(8000, lambda r: "Done." if r.messages[-1].role == "tool" else call("export"))
    agent = Agent("a", tools=[export], model=model, planning_strategy=strategy)
    assert (agent.ask("Export.").answer, made) == ("Done.", [1])
    assert_sound(app)
