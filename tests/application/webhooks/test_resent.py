"""Deliveries whose body has come before."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import Agent
from legate.api import create_app
from legate.testing import FunctionModel, call
from tests.api.serving import eventually, ok, served
from tests.application.webhooks.kit import deliver
from tests.kit import send, sent

pytestmark = pytest.mark.slow


def sender(request):
    last = request.messages[-1]
    return call("send", to="ann") if last.role == "user" and "pay" in last.text else "Done."


@pytest.fixture
def status(legate):
    """Delivers a body, and gives the status in which its run ends or waits."""
    options = {"model": FunctionModel(sender), "webhook": {"secret": "ENV:HOOK_SECRET"}}
    for name in ("a", "b"):
        legate.register(Agent(name, tools=[send], app=legate, **options))

    def status(body, headers=(), agent="a"):
        ids = ok(deliver(client, agent, body, headers), 202)
        path = "/api/v1/sessions/{session_id}/runs/{run_id}".format(**ids)
        eventually(lambda: ok(client.get(path))["status"] in ("success", "suspended"))
        return ok(client.get(path))["status"]

    with served(create_app(legate)) as client:
        yield status


def test_the_write_of_a_body_that_is_sent_again_waits_for_a_person(legate, status):
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(status, [{"pay": 1}] * 2)) == ["success", "suspended"]
    (request,) = legate.pending.list()
    assert sent() == ["ann"]
    assert legate.pending.approve(request.id).success
    assert sent() == ["ann", "ann"]


def test_another_body_agent_or_id_is_another_event(status):
    assert status({"pay": 1}) == status({"pay": 2}) == status({"pay": 1}, agent="b") == "success"
    assert status({"pay": 1}, {"webhook-id": "1"}) == "success"
    assert sent() == ["ann"] * 4
