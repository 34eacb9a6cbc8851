"""A plan's sessions, as the rest of the application sees them."""

from legate import Legate
from legate.api import create_app
from legate.application.repositories.sessions import open_session
from legate.domain.session.events import RunQueued
from tests.api.serving import TOKEN, eventually, ok, problem, served
from tests.plans.kit import executed, worker, write

SCRIPT = {"Add a file": [write("new.txt", "text")]}


def test_a_message_to_a_plans_session_is_refused_and_one_to_a_namesake_is_not(app, world):
    agent = worker(app, SCRIPT)
    plan = executed(app, SCRIPT, agent=agent)
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        for session_id in plan.sessions:
            body = {"input": "Hello", "session_id": session_id}
            refusal = problem(client.post("/api/v1/agents/worker/runs", json=body), 409)
            assert f"is plan {plan.id}'s, and takes no messages" in refusal
            assert legate.sessions.get(session_id).queued == 0
        body = {"input": "Hello", "session_id": f"plan-{plan.id}-9", "wait": True}
        assert ok(client.post("/api/v1/agents/worker/runs", json=body))["success"]


def test_a_plan_neither_adopts_nor_erases_a_session_that_took_its_next_id(app, world):
    agent = worker(app, SCRIPT)
    id = app.plans.create("Mend it", agent=agent.name, resources=["it"]).id
    app.plans.strategize(id)
    chat = agent.ask("Hello", session_id=f"plan-{id}-2")

    refused = app.plans.execute(id)
    assert refused.error == f"the session id 'plan-{id}-2' is taken; execute again"
    assert app.plans.execute(id).status == "review"
    assert app.plans.get(id).sessions == [f"plan-{id}-1", f"plan-{id}-3"]
    assert "new.txt" in str(app.plans.diff(id))

    app.plans.reject(id)
    app.plans.delete(id)
    assert [row.id for row in app.sessions.list()] == [chat.session_id]


async def test_a_message_that_the_first_release_queued_there_is_refused(app, world):
    session_id = executed(app, SCRIPT).sessions[0]
    stuck = RunQueued(run_id="0" * 12, agent="worker", input="Hello", by="api")
    await app._ctx.execute(open_session(app._ctx.log, session_id), lambda _: [stuck])
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        assert eventually(lambda: legate.sessions.get(session_id).queued == 0)
        result = ok(client.get(f"/api/v1/sessions/{session_id}/runs/{stuck.run_id}"))
    assert "takes no messages" in result["error_message"]
