import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.serving import client_of, eventually, ok
from tests.application.webhooks.kit import deliver, sign
from tests.kit import assert_sound

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", [("web", "start"), ("webhook", "listen")], ids=" ".join)
def test_a_delivery_runs_once_and_its_event_arrives_though_the_server_is_killed(
    command, legate, start, receiver
):
    def listening():
        process = start(*command, "--port", "0", "--json")
        return process, client_of(json.loads(process.stdout.readline())["url"])

    def send(_=None):
        return ok(deliver(client, "clock", {}, {"X-GitHub-Delivery": "72d3162e"}), 202)

    webhook = {"secret": "ENV:HOOK_SECRET"}
    legate.agents.save("clock", type="tool", tools=["current_time"], webhook=webhook)
    to = receiver(status=500)
    legate.subscriptions.add("done", to.url, ["run.finished"], "ENV:HOOK_SECRET")

    process, client = listening()
    with client, ThreadPoolExecutor(5) as pool:
        first, *others = pool.map(send, range(5))
    assert others == [first] * 4
    assert eventually(lambda: len(to.got) >= 2)
    process.kill()
    process.wait()
    failed, to.status = len(to.got), 200

    process, client = listening()
    with client:
        assert send() == first
    assert eventually(lambda: legate.subscriptions.list()[0].delivered == 1)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0

    assert len(to.got) == failed + 1
    ((id, signature, body),) = {(h["webhook-id"], h["X-Hub-Signature-256"], b) for h, b in to.got}
    assert signature == sign(body)
    assert (first | {"id": id}).items() <= json.loads(body).items()
    (session,) = legate.sessions.list()
    assert (session.id, session.runs, session.status) == (first["session_id"], 1, "success")
    assert_sound(legate)
