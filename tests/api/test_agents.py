import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from legate import Legate
from legate.api import create_app
from tests.api.serving import TOKEN, ok, pages, problem, served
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
    assert 'n2["greeter"]' in api.get("/agents/shop%2Fdoor/export?format=mermaid").text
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


def test_a_definition_from_creation_to_deletion(api):
    made = api.post("/agents", json={"name": "shop/a", "tools": ["echo"], "safety": "read-only"})
    assert (ok(made, 201)["tools"], made.headers["etag"]) == (["echo"], '"1"')
    path = "/agents/shop%2Fa"
    assert "already" in problem(api.post("/agents", json={"name": "shop/a"}), 409)
    patched = ok(api.patch(path, json={"budget.run_steps": 3, "safety": None}))["definition"]
    assert (patched["tools"], patched["budget"]["run_steps"]) == (["echo"], 3)
    assert patched["safety"] is None
    assert ok(api.put(path, json={"instruction": "Be brief."}))["tools"] == []
    assert api.get(f"{path}/export").text == "name: shop/a\ninstruction: Be brief.\n"
    assert ok(api.post(f"{path}/rollback", json={"version": 1}))["tools"] == ["echo"]
    shown = api.get(path)
    assert ok(api.put(path, json=ok(shown)["definition"]))["version"] == 4
    assert api.delete(path, headers={"If-Match": shown.headers["etag"]}).status_code == 204
    problem(api.get(path), 404)
    history = [[row["version"] for row in page] for page in pages(api, f"{path}/history", 3)]
    assert history == [[1, 2, 3], [4]]
    assert api.put(path, json={}).status_code == 201


def test_a_stale_tag_stops_every_command(api, legate):
    legate.agents.save("a")
    legate.agents.save("a", description="newer")
    before = legate.audit.log()
    for method, path, body in [
        ("PUT", "", {}),
        ("PATCH", "", {"description": "lost"}),
        ("DELETE", "", None),
        ("POST", "/rollback", {"version": 1}),
        ("POST", "/stop", None),
    ]:
        for tag in ('"1"', 'W/"2"', "2", ""):
            response = api.request(method, f"/agents/a{path}", json=body, headers={"If-Match": tag})
            assert 'ETag "2"' in problem(response, 412)
    assert "no agent" in problem(api.put("/agents/b", json={}, headers={"If-Match": "*"}), 412)
    assert legate.audit.log() == before
    for tag in ('"1", "2"', "*"):
        ok(api.put("/agents/a", json={}, headers={"If-Match": tag}))


def test_one_of_many_editors_with_the_same_tag_wins(api, legate):
    legate.agents.save("a")
    together = threading.Barrier(6)

    def edit(number):
        together.wait()
        body = {"description": str(number)}
        return api.put("/agents/a", json=body, headers={"If-Match": '"1"'}).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(edit, range(6)))
    assert sorted(statuses) == [200] + [412] * 5
    assert legate.agents.status("a").description == str(statuses.index(200))


def test_a_page_follows_the_last_name_whatever_is_deleted(api, legate):
    for name in ("é", "a", "b c", "b", "d"):
        legate.agents.save(name)
    names = []
    for page in pages(api, "/agents", 2):
        names += [row["name"] for row in page]
        legate.agents.delete(names[-1])
    assert names == ["a", "b", "b c", "d", "é"]
    assert "cursor" in problem(api.get("/agents?cursor=b"), 422)


def test_a_files_agent_is_edited_only_there():
    Path("legate.toml").touch()
    Path("agents").mkdir()
    Path("agents/a.yaml").write_text("name: a")
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        for response in (
            client.put("/api/v1/agents/a", json={"description": "mine"}),
            client.patch("/api/v1/agents/a", json={"description": "mine"}),
            client.post("/api/v1/agents/a/rollback", json={"version": 1}),
            client.delete("/api/v1/agents/a"),
        ):
            assert "defined in agents/a.yaml" in problem(response, 409)
        assert ok(client.post("/api/v1/agents/a/stop"))["status"] == "stopped"


def test_a_bad_definition_is_refused_by_its_key(api, legate):
    for keys, cause in [
        ({"tols": []}, "did you mean 'tools'"),
        ({"tools": ["ecko"]}, "did you mean 'echo'"),
        ({"temperature": 3}, "temperature"),
        ({"type": "loop", "sub_agents": ["nobody"]}, "nobody"),
        ({"model": "nobody/x"}, "names no model"),
        ({"output_type": {"type": "thing"}}, "output_type"),
        ({"name": "b"}, "renamed"),
        ({"self": 1}, "self"),
        ([], "body"),
    ]:
        for method in ("PUT", "PATCH"):
            assert cause in problem(api.request(method, "/agents/a", json=keys), 422)
    assert "name" in problem(api.post("/agents", json={}), 422)
    assert legate.agents.list() == []


def test_a_stopped_agent_refuses_runs_as_does_its_team(api, legate, team):
    assert ok(api.post("/agents/greeter/stop"))["status"] == "stopped"
    run = {"input": "Hi", "wait": True, "user_id": "ada", "state": {"user:name": "Ada"}}
    for name in ("greeter", "shop%2Fdoor"):
        assert "is stopped" in problem(api.post(f"/agents/{name}/runs", json=run), 409)
    assert legate.sessions.list() == []
    assert ok(api.post("/agents/greeter/start"))["status"] == "running"
    assert ok(api.post("/agents/greeter/runs", json=run))["answer"] == "Hello Ada"
