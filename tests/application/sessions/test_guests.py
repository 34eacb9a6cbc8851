import pytest

from legate import Agent, ConflictError, ToolContext
from legate.testing import FunctionModel, call
from tests.kit import assert_sound


def me(context: ToolContext) -> str:
    return str(context.user_id)


def says_who(request):
    last = request.messages[-1]
    return call("me") if last.role == "user" else last.text


@pytest.fixture
def agent(app):
    return Agent("a", tools=[me], model=FunctionModel(says_who), planning_strategy="react")


def test_a_guest_cannot_continue_a_users_session(app, agent):
    agent.ask("hi", session_id="s", user_id="ann")
    for ask in (agent.ask, lambda *given, **options: list(agent.stream(*given, **options))):
        with pytest.raises(ConflictError, match="a guest cannot continue it"):
            ask("hi", session_id="s", user_id=None)
    assert agent.ask("hi", session_id="s").answer == "ann"
    assert app.sessions.get("s").runs == 2


@pytest.mark.parametrize("as_guest", [True, False])
def test_a_session_without_a_user_is_handed_to_the_one_who_signs_in(app, agent, as_guest):
    agent.ask("hi", session_id="s", **({"user_id": None} if as_guest else {}))
    assert agent.ask("hi", session_id="s", user_id=None).answer == "None"
    if not as_guest:
        with pytest.raises(ConflictError, match=r"sessions\.assign"):
            agent.ask("hi", session_id="s", user_id="cy")
        assert [app.sessions.assign("s", "cy").user_id for _ in range(2)] == ["cy", "cy"]
    assert agent.ask("hi", session_id="s", user_id="cy", state={"user:n": 1}).answer == "cy"
    for other in (None, "bob"):
        with pytest.raises(ConflictError):
            agent.ask("hi", session_id="s", user_id=other)
    with pytest.raises(ConflictError, match="belongs to another user"):
        app.sessions.assign("s", "bob")
    assert [row.id for row in app.sessions.list(user_id="cy")] == ["s"]
    assert_sound(app)
    erasure = app.sessions.delete(user_id="cy")
    assert (erasure.erased, erasure.user_state) == (["s"], True)
