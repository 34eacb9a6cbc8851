import pytest

from tests.api.serving import ok, problem
from tests.kit import assert_sound
from tests.servers.openai import OpenAIServer


@pytest.fixture
def team(legate, serve):
    model = serve(OpenAIServer(lambda body: body["messages"][0]["content"])).model
    legate.agents.save("greeter", instruction="Hello {{ user.name }}", model=model)
    legate.agents.save("shop/door", type="sequential", sub_agents=["greeter"], output_key="said")


def test_a_team_runs(api, legate, team):
    run = {"input": "Hi", "wait": True, "user_id": "ada", "state": {"user:name": "Ada"}}
    result = ok(api.post("/agents/shop%2Fdoor/runs", json=run | {"session_id": "s"}))
    assert (result["answer"], result["agent"]) == ("Hello Ada", "shop/door")
    assert ok(api.get("/sessions/s/state")) == {"said": "Hello Ada", "user:name": "Ada"}
    messages = ok(api.get("/sessions/s/messages"))["items"]
    assert [message["child"] for message in messages] == [None, "greeter", None]
    result = ok(api.post("/agents/shop%2Fdoor/runs", json=run | {"transfer_to": "greeter"}))
    assert result["answer"] == "Hello Ada"
    assert ok(api.get("/agents/shop%2Fdoor"))["definition"]["sub_agents"] == ["greeter"]
    assert 'n2["greeter"]' in api.get("/agents/shop%2Fdoor/mermaid").text
    assert_sound(legate)


@pytest.mark.parametrize(
    ("agent", "more", "status", "detail"),
    [
        ("greter", {}, 404, "did you mean 'greeter'"),
        ("greeter", {"state": {"usr:x": 1}}, 422, "bad prefix"),
        ("greeter", {"transfer_to": "shop/door"}, 422, "may hand a task only to"),
        ("greeter", {"input": " "}, 422, "the input is empty"),
    ],
)
def test_a_bad_run_is_refused(api, legate, team, agent, more, status, detail):
    response = api.post(f"/agents/{agent}/runs", json={"input": "Hi", "wait": True} | more)
    assert detail in problem(response, status)
    assert legate.sessions.list() == []
