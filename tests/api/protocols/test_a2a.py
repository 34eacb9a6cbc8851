"""The official client against a real server."""

import asyncio
import threading
import time
import uuid

import httpx
import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, new_data_part
from a2a.utils import errors

from legate import Legate
from legate.api import create_app
from legate.application.queue.dispatcher import Dispatcher
from legate.domain.errors import Overloaded
from tests.api.serving import TOKEN, ok, problem, served

State = a2a.TaskState


@pytest.fixture
async def connect(world):
    opened = []

    async def connect(agent="clerk", token=TOKEN, **config):
        headers = {"Authorization": f"Bearer {token}"}
        opened.append(http := httpx.AsyncClient(headers=headers, trust_env=False, verify=False))
        factory = ClientFactory(ClientConfig(httpx_client=http, **{"streaming": False} | config))
        return await factory.create_from_url(f"{world.url}/a2a/{agent}")

    yield connect
    for http in opened:
        await http.aclose()


def request(text, **fields):
    fields = {"message_id": uuid.uuid4().hex, "parts": [a2a.Part(text=text)]} | fields
    return a2a.SendMessageRequest(message=a2a.Message(role=a2a.Role.ROLE_USER, **fields))


async def send(client, text, **fields):
    (reply,) = [each async for each in client.send_message(request(text, **fields))]
    return reply.task


def answer(task):
    assert task.status.state == State.TASK_STATE_COMPLETED, task
    return get_artifact_text(task.artifacts[0])


def test_the_card_says_where_and_how_to_call(world):
    card = ok(world.http.get("/a2a/clerk/.well-known/agent-card.json"))
    assert (card["name"], card["description"]) == ("clerk", "Obeys.")
    assert {each["url"] for each in card["supportedInterfaces"]} == {f"{world.url}/a2a/clerk"}
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"] == {"scheme": "bearer"}
    assert "did you mean" in problem(world.http.get("/a2a/clerc/.well-known/agent-card.json"), 404)


@pytest.mark.parametrize("agent", ["clerk", "clerk/", "shop/till", "shop%2Ftill"])
async def test_a_context_is_a_session_and_its_first_task_has_its_id(world, connect, agent):
    client = await connect(agent)
    first = await send(client, "one")
    second = await send(client, "two", context_id=first.context_id)
    assert (answer(first), answer(second)) == ("Heard one", "Heard one | two")
    assert first.id == first.context_id == second.context_id != second.id
    assert world.app.sessions.get(first.id).runs == 2
    for task in (first, second):
        assert await client.get_task(a2a.GetTaskRequest(id=task.id)) == task
    assert get_message_text(second.history[0]) == "two"


async def test_a_stream_ends_on_the_recorded_answer(connect):
    client = await connect(streaming=True)
    opening, *pieces, whole, end = [each async for each in client.send_message(request("add"))]
    assert opening.task.status.state in (State.TASK_STATE_SUBMITTED, State.TASK_STATE_WORKING)
    shown = ""
    for update in (each.artifact_update for each in pieces):
        shown = shown * update.append + get_artifact_text(update.artifact)
    assert shown == get_artifact_text(whole.artifact_update.artifact) == "Got 5"
    assert (whole.artifact_update.append, whole.artifact_update.last_chunk) == (False, True)
    assert end.status_update.status.state == State.TASK_STATE_COMPLETED


async def test_data_goes_in_and_comes_out(connect):
    heard = await send(await connect(), "", parts=[new_data_part({"lamps": 2})])
    assert answer(heard) == 'Heard {"lamps": 2}'
    typed = await send(await connect("counter"), "count")
    assert get_data_parts(typed.artifacts[0].parts) == [[1]]


async def test_a_question_is_answered_by_a_message_to_its_task(world, connect):
    client = await connect()
    asking = await send(client, "ask")
    assert asking.status.state == State.TASK_STATE_INPUT_REQUIRED
    assert get_message_text(asking.status.message) == "Which colour?"
    for _ in range(2):
        done = await send(client, "Green", task_id=asking.id, message_id="the same")
        assert (done.id, answer(done)) == (asking.id, "Got Green")
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await send(client, "Red", task_id=asking.id)
    assert world.app.sessions.get(asking.id).runs == 1


async def test_no_message_approves_a_call(world, connect):
    client = await connect()
    waiting = await send(client, "pay")
    (pending,) = world.app.pending.list(session_id=waiting.id)
    assert pending.id in get_message_text(waiting.status.message)
    with pytest.raises(errors.UnsupportedOperationError, match="a person's decision"):
        await send(client, "yes", task_id=waiting.id)
    await asyncio.to_thread(world.app.pending.approve, pending.id)
    assert answer(await client.get_task(a2a.GetTaskRequest(id=waiting.id))) == "Got paid"


async def test_a_task_goes_on_waiting_after_another_message(world, connect):
    client = await connect()
    waiting = await send(client, "pay")
    answer(await send(client, "thanks", context_id=waiting.context_id))
    still = await client.get_task(a2a.GetTaskRequest(id=waiting.id))
    assert still.status.state == State.TASK_STATE_INPUT_REQUIRED
    (pending,) = world.app.pending.list(session_id=waiting.id)
    await asyncio.to_thread(world.app.pending.approve, pending.id)
    assert answer(await client.get_task(a2a.GetTaskRequest(id=waiting.id))) == "Got paid"


async def test_a_repeated_message_runs_once(world, connect):
    client, id = await connect(), uuid.uuid4().hex
    tasks = await asyncio.gather(*(send(client, "once", message_id=id) for _ in range(3)))
    assert {(task.id, answer(task)) for task in tasks} == {(tasks[0].id, "Heard once")}
    assert world.app.sessions.get(tasks[0].id).runs == 1
    with pytest.raises(errors.UnsupportedOperationError, match="another request"):
        await send(client, "twice", message_id=id)


async def test_a_repeat_that_overtakes_its_first_messages_sync_gets_the_answer(
    world, connect, monkeypatch
):
    client, id, log = await connect(), uuid.uuid4().hex, world.app._ctx.log
    await send(client, "warm")
    sync, syncing = log.recorder.sync, threading.Event()
    monkeypatch.setattr(
        log.recorder, "sync", lambda own=False: (syncing.set(), time.sleep(0.3), sync())
    )
    first = asyncio.create_task(send(client, "once", message_id=id))
    await asyncio.to_thread(syncing.wait, 60)
    assert answer(await send(client, "once", message_id=id)) == answer(await first) == "Heard once"


async def test_a_task_can_be_left_followed_and_cancelled(connect, gate):
    client, follower = await connect(polling=True), await connect(streaming=True)
    kept, dropped = await send(client, "wait"), await send(client, "wait")
    queued = await send(client, "later", context_id=kept.id)
    assert queued.status.state == State.TASK_STATE_SUBMITTED
    withdrawn = await client.cancel_task(a2a.CancelTaskRequest(id=queued.id))
    assert withdrawn.status.state == State.TASK_STATE_CANCELED
    while (await client.get_task(a2a.GetTaskRequest(id=dropped.id))).status.state == 1:
        await asyncio.sleep(0.01)
    cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=dropped.id))
    assert cancelled.status.state == State.TASK_STATE_CANCELED
    updates = follower.subscribe(a2a.SubscribeToTaskRequest(id=kept.id))
    assert (await anext(updates)).task.id == kept.id
    gate.set()
    whole, _ = [each async for each in updates]
    assert get_artifact_text(whole.artifact_update.artifact) == "Got waited"
    with pytest.raises(errors.TaskNotCancelableError, match="has ended"):
        await client.cancel_task(a2a.CancelTaskRequest(id=kept.id))


async def test_a_failed_run_is_a_failed_task(connect):
    task = await send(await connect(), "break")
    assert task.status.state == State.TASK_STATE_FAILED
    assert "the model broke" in get_message_text(task.status.message)


async def test_an_incomplete_run_is_a_failed_task_with_its_answer_so_far(connect):
    task = await send(await connect(), "cut")
    assert task.status.state == State.TASK_STATE_FAILED
    assert "output limit" in get_message_text(task.status.message)
    assert task.artifacts[0].parts[0].text == "Half an"


async def test_a_token_sees_only_its_own_tasks(world, connect, monkeypatch):
    mine = await connect(token=world.app.tokens.create("lister", "operator").token)
    theirs = await send(await connect(), "private")
    first = await send(mine, "one")
    second = await send(mine, "break", context_id=first.id)

    async def listed(**filters):
        page = await mine.list_tasks(a2a.ListTasksRequest(**filters))
        return [task.id for task in page.tasks], page.next_page_token

    assert await listed() == ([second.id, first.id], "")
    assert await listed(page_size=1) == ([second.id], "1")
    assert await listed(page_size=1, page_token="1") == ([first.id], "")
    assert await listed(status=State.TASK_STATE_FAILED) == ([second.id], "")
    assert await listed(context_id=theirs.id) == ([], "")
    monkeypatch.setattr("legate.application.protocols.a2a._LISTED", 2)
    newer = [await send(mine, "hi", context_id=id) for id in ("busy", "busy", first.id)]
    assert await listed() == ([newer[2].id, newer[1].id], "")
    with pytest.raises(errors.TaskNotFoundError):
        await mine.get_task(a2a.GetTaskRequest(id=theirs.id))
    with pytest.raises(errors.UnsupportedOperationError, match="another token"):
        await send(mine, "and?", context_id=theirs.id)
    await world.app.sessions.assign_async(first.id, "ann")
    with pytest.raises(errors.UnsupportedOperationError, match="another token, user"):
        await send(mine, "and?", context_id=first.id)


@pytest.mark.parametrize(
    ("agent", "fields", "error"),
    [
        ("clerk", {"parts": [a2a.Part(url="x://a.pdf")]}, errors.ContentTypeNotSupportedError),
        ("clerk", {"parts": [a2a.Part(text=" ")]}, errors.InvalidParamsError),
        ("clerk", {"parts": []}, errors.InvalidParamsError),
        ("clerk", {"context_id": "x" * 5000}, errors.InvalidParamsError),
        ("clerk", {"context_id": "s:0123456789ab"}, errors.InvalidParamsError),
        ("clerk", {"task_id": "nothing"}, errors.TaskNotFoundError),
        ("resting", {}, errors.UnsupportedOperationError),
    ],
)
async def test_a_bad_message_starts_no_run(connect, no_run, agent, fields, error):
    with pytest.raises(error):
        await send(await connect(agent), "hello", **fields)


def test_bad_requests_get_the_protocols_errors_or_a_problem(world, no_run):
    for body in (b"{", b"[" * 100_000, b"\xff", b"9" * 5000):
        assert "JSON" in problem(world.http.post("/a2a/clerk", content=body), 400)
    assert ok(world.http.post("/a2a/clerk", json={"id": 1}))["error"]["code"] == -32600
    problem(world.http.post("/a2a/nobody", json={}), 404)


def test_a_client_of_version_0_3_is_served(world):
    parts = [{"kind": "text", "text": "old"}]
    message = {"kind": "message", "messageId": "m1", "role": "user", "parts": parts}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    task = ok(world.http.post("/a2a/clerk", json=call))["result"]
    assert task["status"]["state"] == "completed"
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "Heard old"}]


@pytest.mark.parametrize("method", ["message/send", "SendMessage", "SendStreamingMessage"])
def test_a_full_server_says_when_to_come_back(world, no_run, monkeypatch, method):
    async def full(*_):
        raise Overloaded("full")

    monkeypatch.setattr(Dispatcher, "_submit", full)
    old = method == "message/send"
    message = {"messageId": "m2", "role": "user" if old else "ROLE_USER", "parts": [{"text": "hi"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
    headers = {"A2A-Version": "0.3" if old else "1.0"}
    assert problem(world.http.post("/a2a/clerk", json=call, headers=headers), 429) == "full"


def test_the_card_has_the_public_scheme(home, monkeypatch):
    monkeypatch.setenv("LEGATE_PUBLIC_URL", "https://agents.example.com")
    with Legate(api_token=TOKEN) as app, served(create_app(app)) as http:
        app.agents.save("a")
        host = {"Host": "agents.example.com"}
        card = ok(http.get("/a2a/a/.well-known/agent-card.json", headers=host))
    assert card["url"] == "https://agents.example.com/a2a/a"


async def test_a_quiet_stream_gives_signs_of_life(connect, gate, monkeypatch):
    monkeypatch.setattr("legate.application.protocols.messages._PULSE_S", 0.01)
    updates = (await connect(streaming=True)).send_message(request("wait"))
    await anext(updates)
    assert (await anext(updates)).status_update.status.state == State.TASK_STATE_WORKING
    gate.set()
    *_, end = [each async for each in updates]
    assert end.status_update.status.state == State.TASK_STATE_COMPLETED
