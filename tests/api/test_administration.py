from tests.api.serving import client_of, ok, pages, problem


def test_a_token_works_from_its_creation_to_its_revocation(api):
    assert ok(api.get("/me")) == {"actor": "api", "role": "admin"}
    holder = {"name": "ann@example.com", "role": "operator"}
    made = api.post("/tokens", json=holder)
    assert made.headers["cache-control"] == "no-store"
    token = ok(made, 201)["token"]
    assert "already" in problem(api.post("/tokens", json=holder), 409)
    assert "name" in problem(api.post("/tokens", json=holder | {"name": "a b"}), 422)
    assert "'auditor'" in problem(api.post("/tokens", json=holder | {"role": "root"}), 422)
    with client_of(api.base_url, token) as ann:
        assert ok(ann.get("/me")) == {"actor": "token:ann@example.com", "role": "operator"}
        assert api.delete("/tokens/ann%40example.com").status_code == 204
        problem(ann.get("/me"), 401)
    problem(api.delete("/tokens/ann%40example.com"), 404)
    listed = api.get("/tokens")
    assert [(row["revoked"], row["created_by"]) for row in ok(listed)["items"]] == [(True, "api")]
    assert token not in listed.text


def test_tools_are_listed_shown_and_tried(client, recorded):
    names = [tool["name"] for page in pages(client, "/api/v1/tools", 4) for tool in page]
    assert names == [tool.name for tool in recorded.tools.list()]
    assert ok(client.get("/api/v1/tools/echo"))["parameters"]["required"] == ["message"]
    trial = ok(client.post("/api/v1/tools/echo/execute", json={"arguments": {"message": "hi"}}))
    assert (trial["status"], trial["result"]) == ("success", "hi")
    trial = ok(client.post("/api/v1/tools/echo/execute"))
    assert (trial["status"], trial["error_class"]) == ("refused", "ToolArgumentError")
    assert "did you mean 'echo'" in problem(client.post("/api/v1/tools/ecko/execute"), 404)


def test_the_store_and_its_read_models_report_their_state(client, recorded):
    assert ok(client.get("/api/v1/db/status"))["state"] == "current"
    sessions = ok(client.get("/api/v1/sessions"))
    status = ok(client.get("/api/v1/projections/status"))
    assert status["position"] == recorded._ctx.log.position()
    assert ok(client.post("/api/v1/projections/rebuild")) == status
    assert ok(client.get("/api/v1/sessions")) == sessions
