"""Remote agents: Legate's own server, and one that is the SDK's alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from operator import length_hint

import pytest
from a2a import types as a2a
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from legate import Agent, ConfigurationError, Legate
from legate.api.hardening import Buckets
from legate.auth.exchange import TIMEOUT
from legate.testing import ScriptedModel, call
from tests.api.serving import TOKEN, eventually, served
from tests.kit import assert_sound

pytestmark = pytest.mark.slow


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text.startswith("sleep "):
            await asyncio.sleep(float(text.split()[1]))
            return await event_queue.enqueue_event(new_text_message("AWAKE"))
        if text == "hello":
            return await event_queue.enqueue_event(new_text_message("HELLO"))
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if text == "mention":
            said = updater.new_agent_message([new_text_part("MENTIONED")])
            await updater.update_status(a2a.TaskState.TASK_STATE_WORKING, said)
            return await updater.complete()
        for number, letter in enumerate(text.upper()):
            await updater.add_artifact([new_text_part(letter)], "shout", append=number > 0)
        return await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@pytest.fixture
def local(home, world, monkeypatch):
    monkeypatch.setenv("LEGATE_ALLOW_PRIVATE_TOOL_URLS", "1")
    with Legate() as app:
        app.auth.create_credential("peer", "http_bearer", bearer_token=TOKEN)
        app.auth.create_mapping(f"{world.url}/a2a/", credential="peer")
        yield app
        assert_sound(app)


def remote(app, world, name="clerk", **options):
    return Agent("far", url=f"{world.url}/a2a/{name}", description="Afar.", app=app, **options)


def test_a_model_delegates_and_the_conversation_goes_on(local, world):
    far = [call("agent_transfer_to_far", task=task) for task in ("one", "two")]
    model = ScriptedModel([far[0], "Done.", far[1], "Done."])
    options = {"model": model, "planning_strategy": "react", "app": local}
    boss = Agent("boss", can_delegate_to=[remote(local, world)], **options)
    boss.ask("go", session_id="s")
    boss.ask("again", session_id="s")
    assert model.requests[-1].messages[-1].text == "Heard one | two"
    before = len(world.app.sessions.list())
    assert local.sessions.replay("s").identical == 1
    assert len(world.app.sessions.list()) == before
    assert TOKEN not in local.sessions.export("s")


def test_a_remote_step_sees_the_answers_before_it(local, world):
    first = Agent("first", model=ScriptedModel(["A draft."]), app=local)
    flow = Agent("flow", type="sequential", sub_agents=[first, remote(local, world)], app=local)
    answer = flow.ask("Write").answer
    assert answer.startswith("Heard Write")
    assert "A draft." in answer


def test_its_question_comes_back_and_the_next_message_answers_it(local, world):
    far = remote(local, world)
    assert far.ask("ask", session_id="s").answer == "It is not done, and says: Which colour?"
    assert far.ask("Green", session_id="s").answer == "Got Green"


def test_a_message_is_answered_while_the_remote_waits_for_an_approval(local, world):
    far = remote(local, world)
    assert far.ask("pay", session_id="s").answer.startswith("It is not done")
    waiting = world.app.pending.list()
    assert far.ask("thanks", session_id="s").success
    assert world.app.pending.list() == waiting
    world.app.pending.deny(waiting[-1].id)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("task", ["break", "ask"])
def test_a_task_that_failed_or_cannot_go_on_is_not_sent_again_unasked(local, world, task, linked):
    far = remote(local, world)
    given = {"target_agent_name": "far", "task": task, "use_calling_session": not linked}
    model = ScriptedModel([*[call("delegate_task", **given)] * 2, "Done."])
    boss = Agent("boss", model=model, tools=["delegate_task"], can_delegate_to=[far], app=local)
    held = [each.kind for each in boss.ask("go").pending]
    assert held == ([] if (task, linked) == ("ask", False) else ["approval"])


def test_a_workflow_does_not_go_on_after_a_remote_step_that_is_not_done(local, world):
    last = Agent("last", model=ScriptedModel([]), app=local)
    flow = Agent("flow", type="sequential", sub_agents=[remote(local, world), last], app=local)
    assert "far failed: It is not done" in flow.ask("ask").error_message


def test_data_stays_data_and_a_failure_names_its_cause(local, world):
    assert repr(remote(local, world, "counter").ask("count").answer) == "[1]"
    assert "ended as failed: " in remote(local, world).ask("break").error_message
    assert "is stopped" in remote(local, world, "resting").ask("hi").error_message
    assert "404" in remote(local, world, "nobody").ask("hi").error_message


def test_it_counts_as_a_write(local, world, no_run):
    assert "read-only" in remote(local, world, safety="read-only").ask("hi").error_message
    assert remote(local, world, safety="approve-writes").ask("hi").status == "suspended"


def test_a_private_address_has_to_be_allowed(app, world, no_run):
    assert "LEGATE_ALLOW_PRIVATE_TOOL_URLS" in remote(app, world).ask("hi").error_message


def test_a_cancel_reaches_the_remote_task(local, world, gate):
    far = remote(local, world)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(far.ask, "wait for ever", session_id="s")
        assert eventually(lambda: world.app.sessions.list(q="ever", tool="wait"))
        local.sessions.cancel("s")
        assert asked.result().status == "cancelled"
    assert eventually(lambda: world.app.sessions.list(q="ever", status="cancelled"))


def test_an_outage_does_not_lose_the_task(local, world, gate, monkeypatch):
    verdicts = iter([True, True, False])  # For the card, the message and the first poll.
    monkeypatch.setattr(Buckets, "take", lambda *_: next(verdicts, True))
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(remote(local, world).ask, "wait")
        assert eventually(lambda: not length_hint(verdicts))
        gate.set()
        assert asked.result().answer == "Got waited"


def test_a_server_of_the_sdks_own(local):
    site = Starlette()
    with served(site) as http:
        url = str(http.base_url).rstrip("/")
        interface = a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        card = a2a.AgentCard(name="shouter", supported_interfaces=[interface])
        handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
        site.routes.extend([*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
        far = Agent("far", url=url, app=local)
        assert [far.ask(text, session_id="s").answer for text in ("hello", "abc")] == [
            "HELLO",
            "ABC",
        ]


@pytest.fixture
def shouter():
    """The URL of an agent that is below its origin, where its card is."""
    site = Starlette()
    with served(site) as http:
        url = str(http.base_url.join("/a2a"))
        interface = a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        card = a2a.AgentCard(name="shouter", supported_interfaces=[interface])
        handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
        site.routes.extend(create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/a2a"))
        yield url


def test_the_card_at_the_origin_serves_only_the_agent_that_it_describes(local, shouter):
    assert Agent("far", url=shouter, app=local).ask("hello").answer == "HELLO"
    failed = Agent("other", url=f"{shouter}-billing", app=local).ask("hello")
    assert f"the card at its origin is for {shouter}" in failed.error_message


def test_a_task_with_no_artifact_answers_with_its_last_message(local, shouter):
    assert Agent("far", url=shouter, app=local).ask("mention").answer == "MENTIONED"


def test_only_the_agents_timeout_limits_the_wait_for_a_message(local, shouter, monkeypatch):
    monkeypatch.setattr(TIMEOUT, "read", 0.5)
    assert Agent("far", url=shouter, app=local).ask("sleep 0.8").answer == "AWAKE"
    hasty = Agent("hasty", url=shouter, timeout=0.5, app=local).ask("sleep 1.5")
    assert not hasty.success
    assert [each.kind for each in hasty.pending] == ["unknown_outcome"]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"type": "a2a"}, "url: give"),
        ({"url": "billing.example"}, "url: give"),
        ({"url": "https://ann:secret@billing.example"}, "no password"),
        ({"url": "https://billing.example", "tools": ["echo"]}, "has its own"),
        ({"url": "https://billing.example", "type": "llm"}, "url is for an agent of type a2a"),
    ],
)
def test_a_bad_definition_is_refused(options, fault):
    with pytest.raises(ConfigurationError, match=fault):
        Agent("far", **options)
