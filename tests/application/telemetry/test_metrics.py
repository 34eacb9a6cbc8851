import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from legate import Reply, Usage, tool
from legate.api import create_app
from legate.application.telemetry import metrics
from legate.testing import call
from tests.api.serving import eventually, ok, problem, served
from tests.kit import scripted
from tests.runtime.teams.kit import calling, says


@pytest.fixture
def client(app):
    with served(create_app(app)) as client:
        yield client


def scrape(client, name):
    """A series' values, by their labels' values in the order of the labels' names."""
    response = client.get("/metrics")
    assert response.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
    return {
        " ".join(value for _, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
        if sample.name == f"legate_{name}"
    }


def test_runs_are_counted_once_however_they_are_copied_or_erased(app, client):
    answer = Reply(text="3", usage=Usage(input_tokens=7, output_tokens=2, cost=0.5))
    calls = [call("add", a=1, b=2), call("fail"), call('made "up"\n')]
    agent, _ = scripted(app, [*calls, answer, ValueError("no")])
    agent.ask("Add", session_id="s")
    agent.ask("Again", session_id="s")
    app.sessions.fork("s", at=app.sessions.get("s").events)

    assert scrape(client, "runs_total") == {"a success": 1, "a error": 1}
    app.sessions.delete("s")
    model = "testing/scripted"
    assert scrape(client, "model_calls_total") == {f"{model} success": 4, f"{model} error": 1}
    assert scrape(client, "model_call_duration_seconds_count") == {model: 5}
    assert scrape(client, "tokens_total") == {f"{model} input": 7, f"{model} output": 2}
    assert scrape(client, "cost_dollars_total") == {model: 0.5}
    assert scrape(client, "tool_calls_total") == {
        "success add": 1,
        "error fail": 1,
        "refused (other)": 1,
    }


def test_labels_are_bounded(app, client, monkeypatch):
    monkeypatch.setattr(metrics, "_NAMES_A_LABEL", 2)
    for name in "abcda":
        says(name, app=app).ask("Hi")
    assert scrape(client, "runs_total") == {"a success": 2, "b success": 1, "(other) success": 2}

    for path in ("one", "two%2Fthree"):
        client.get(f"/api/v1/sessions/{path}")
        client.get(f"/api/v1/{path}")
    client.request("BREW", "/healthz")
    assert scrape(client, "http_requests_total") == {
        "GET get_metrics 200": 1,
        "GET get_session 404": 2,
        "GET (other) 404": 2,
        "(other) check_health 405": 1,
    }


def test_an_auditor_may_scrape_and_a_stranger_may_not(app, client):
    auditor = {"Authorization": f"Bearer {app.tokens.create('prometheus', 'auditor').token}"}
    problem(client.get("/metrics", headers={"Authorization": "Bearer wrong"}), 401)
    assert 'status="401"' in client.get("/metrics", headers=auditor).text


def test_gauges_show_the_queue_and_who_waits(app, client):
    go = threading.Event()

    @tool(approval=True)
    def pay() -> None:
        """Pay."""

    @tool
    def wait() -> bool:
        """Wait."""
        return go.wait(60)

    def gauges():
        names = ("runs_active", "queue_depth", "pending_requests")
        return [scrape(client, name)[""] for name in names]

    says("payer", calling("pay"), tools=[pay], app=app).ask("Pay")
    slow = says("slow", calling("wait"), tools=[wait], app=app)
    slow.start()
    app.register(slow)
    for _ in range(3):
        ok(client.post("/api/v1/agents/slow/runs", json={"input": "Go", "session_id": "s"}), 202)
    assert eventually(lambda: gauges() == [1, 2, 1])
    go.set()
    assert eventually(lambda: gauges() == [0, 0, 1])


def test_lag_is_what_the_read_models_have_yet_to_take_in(app, client):
    ctx = app._ctx
    ctx.projector.catch_up()
    with ctx.projector._working:
        before = ctx.log.position()
        says("a", app=app).ask("Hi")
        assert scrape(client, "projection_lag_events")[""] == ctx.log.position() - before > 0
    assert eventually(lambda: scrape(client, "projection_lag_events") == {"": 0})
