import json

import pytest

from legate.domain.messages import ModelSettings, Reply
from legate.models import settings
from legate.models.registry import resolve_model
from tests.models.remote import HELLO, arguments, exchange, peer_fixture, tool
from tests.servers.base import Failure, Turn, call, sse
from tests.servers.responses import ResponsesServer, reply

peer = peer_fixture(ResponsesServer)


def scripted(peer, *output, **fields):
    return reply({"status": "completed", "output": output, **fields}, streamed=peer.streamed)


def message(number, text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    fields = {"id": f"msg_{number}", "role": "assistant", "status": "completed", "phase": phase}
    return {"type": "message", "content": content, **fields}


def kinds(peer):
    return [item.get("type") or item["role"] for item in peer.sent["input"]]


async def test_a_request_stores_nothing_and_leaves_out_what_the_model_refuses(peer):
    peer.server.script = ["Hi."]

    await peer.ask(system="Be brief.", temperature=0, settings=ModelSettings(top_p=0.5, seed=1))

    assert peer.sent == {
        "model": "gpt-5.6-test",
        "instructions": "Be brief.",
        "input": [{"role": "user", "content": "Hello."}],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        **({"stream": True} if peer.streamed else {}),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "at_openai", "path", "audio"),
    [
        ("gpt-5.6", True, "responses", False),
        ("gpt-audio", True, "chat/completions", True),
        ("gpt-5.6", False, "chat/completions", True),
    ],
)
async def test_openai_itself_is_asked_over_responses(
    peer, monkeypatch, name, at_openai, path, audio
):
    monkeypatch.setattr(settings, "is_openai", lambda: at_openai)
    peer.model, peer.server.script = resolve_model(f"openai/{name}"), [Failure(403)]

    await peer.model.activate()

    assert f"/v1/{path})" in str(await peer.failure())
    assert ("audio/wav" in peer.model.media_types) == audio


async def test_reasoning_and_phases_go_back_intact_to_the_same_model_only(peer):
    peer.server.script = [Turn("Adding.", [call("add", a=1)]), "Same.", "Other."]
    history = [HELLO, *exchange(await peer.ask(tools=[tool()]))]

    peer.model = resolve_model(peer.model.name)
    await peer.ask(*history, tools=[tool()])
    assert kinds(peer) == ["user", "reasoning", "message", "function_call", "function_call_output"]
    assert peer.sent["input"][2]["phase"] == "commentary"

    peer.model = resolve_model("openai-responses/gpt-6")
    await peer.ask(*history, tools=[tool()])
    assert kinds(peer) == ["user", "assistant", "function_call", "function_call_output"]
    assert peer.server.refusals == []


async def test_several_messages_go_back_apart_and_masked_words_are_in_none(peer):
    said = [message(1, "Use hunter2.", "commentary"), message(2, "Done.", "final_answer")]
    peer.server.check = lambda *_: None
    peer.server.script = [scripted(peer, *said), "One.", "Two."]

    first = await peer.ask()
    assert first.text == "Use hunter2.\n\nDone."
    assert "hunter2" not in json.dumps(first.opaque)
    await peer.ask(HELLO, *exchange(first), HELLO)
    assert peer.sent["input"][1:3] == said

    masked = Reply.model_validate_json(first.model_dump_json().replace("hunter2", "[a secret]"))
    await peer.ask(HELLO, *exchange(masked), HELLO)
    assert peer.sent["input"][2]["content"][0]["text"] == "Use [a secret].\n\nDone."


async def test_reasoning_that_is_not_encrypted_is_not_sent_back_by_its_id(peer):
    peer.server.script = [call("add"), "Done."]
    first = await peer.ask(tools=[tool()], settings=ModelSettings(extra={"include": []}))

    await peer.ask(HELLO, *exchange(first), tools=[tool()])

    assert kinds(peer) == ["user", "function_call", "function_call_output"]
    assert peer.server.refusals == []


async def test_a_session_outlives_the_key_that_could_decrypt_its_reasoning(peer):
    peer.server.script = [call("add"), "Done."]
    first = await peer.ask(tools=[tool()])
    first.opaque["openai-responses"]["items"][0]["encrypted_content"] = "another organisation's"

    assert (await peer.ask(HELLO, *exchange(first), tools=[tool()])).text == "Done."


async def test_an_unknown_model_loses_its_temperature_once_and_off_is_its_least_effort(peer):
    def script(body):
        if body["reasoning"]["effort"] == "none":
            return Failure(400, "Unsupported value: 'none' is not supported with the 'new' model.")
        return "Hi."

    peer.model, peer.server.script = resolve_model("openai-responses/new"), script

    for _ in range(2):
        await peer.ask(temperature=0, settings=ModelSettings(reasoning="off"))

    efforts = [body["reasoning"]["effort"] for body in peer.server.requests]
    assert efforts == ["none", "none", "minimal", "low", "low"]


async def test_json_mode_has_the_schema_in_the_input(peer):
    peer.server.script = [
        Failure(400, "'text.format' of type 'json_schema' is not supported."),
        "{}",
    ]

    await peer.ask(output_schema=arguments(n={"type": "integer"}))

    assert peer.sent["text"] == {"format": {"type": "json_object"}}
    assert '"integer"' in peer.sent["input"][0]["content"]


async def test_a_reply_that_used_all_its_tokens_is_truncated_whatever_its_status(peer):
    peer.server.script = ["Once upon a"] * 2

    replies = [await peer.ask(settings=ModelSettings(max_output_tokens=n)) for n in (5, 6)]

    assert [each.truncated for each in replies] == [True, False]


async def test_stop_sequences_are_refused_before_any_request(peer):
    error = await peer.failure(settings=ModelSettings(stop="END"))

    assert "`stop`" in str(error)
    assert (error.retryable, peer.server.requests) == (False, [])


async def test_refusals_and_failed_responses_give_their_cause(peer):
    refusal = message(1, "", None) | {"content": [{"type": "refusal", "refusal": "I cannot."}]}
    peer.server.script = [
        scripted(peer, refusal),
        Turn("Well", finish="content_filter"),
        scripted(peer, status="failed", error={"code": "server_error", "message": "Oops."}),
        sse({"type": "error", "code": "context_length_exceeded", "message": "Too much."}),
    ]

    errors = [await peer.failure() for _ in range(3)]
    peer.streamed = True
    errors.append(await peer.failure())

    assert [(str(e).split(": ")[-1], e.retryable, e.overflow) for e in errors] == [
        ("I cannot.", False, False),
        ("content_filter", False, False),
        ("Oops.", True, False),
        ("Too much.", False, True),
    ]
