"""Ways in which providers and their models trip agents up, through the real adapters and SDK."""

from enum import IntEnum

import pytest
from pydantic import BaseModel

from legate import Agent, Tool, tool
from tests.kit import add, assert_sound, data, run_python, send, sent
from tests.servers.base import Call, Failure, Raw, Turn, call
from tests.servers.gemini import GeminiServer, response, signature_of
from tests.servers.ollama import OllamaServer
from tests.servers.openai import OpenAIServer


def reacting(server, tools=(add, send), **options):
    return Agent("a", model=server.model, tools=tools, planning_strategy="react", **options)


def finish(agent, text, streamed, **options):
    if streamed:
        return list(agent.stream(text, **options))[-1].data["answer"]
    return agent.ask(text, **options).answer


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.slow
def test_signatures_go_back_byte_for_byte_across_a_restart(app, serve, streamed):
    parallel = [call("add", a=2, b=2), call("add", a=3, b=3)]
    script = [call("add", a=1, b=1), parallel, "Half way.", call("add", a=4, b=4)]
    server = serve(GeminiServer([*script, call("add", a=5, b=5), "Done."]))
    assert finish(reacting(server), "go", streamed, session_id="s") == "Half way."
    assert (
        run_python(f"""
        from tests.scenarios.test_providers import GeminiServer, finish, reacting
        print(finish(reacting(GeminiServer), "go on", {streamed}, session_id="s"))
    """)
        == "Done.\n"
    )
    assert server.refusals == []
    parts = [part for content in server.requests[-1]["contents"] for part in content["parts"]]
    assert [signature_of(part) for part in parts if signature_of(part)] == server.signatures[:5]
    assert_sound(app)


class Size(IntEnum):
    SMALL = 1
    LARGE = 2


class Node(BaseModel):
    label: str | None = None
    children: list["Node"] = []


@tool(effect="read")
def count_nodes(tree: Node, size: Size, weights: dict[str, int] | None = None) -> int:
    """Count a tree's nodes."""
    return 1 + sum(count_nodes(child, size) for child in tree.children)


DECLARED = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"level": {"$ref": "#/definitions/level"}},
    "definitions": {"level": {"type": "integer", "enum": [1, 2]}},
    "additionalProperties": False,
}
AWKWARD_TOOLS = [
    count_nodes,
    Tool.from_schema("set.level/" + "x" * 80, "Set the level.", DECLARED, lambda a: a["level"]),
    tool(name="ping")(lambda: "pong"),
]


@pytest.mark.parametrize("provider", [GeminiServer, OpenAIServer, OllamaServer])
def test_awkward_schemas_and_names_are_accepted_and_the_original_schema_decides(
    app, serve, provider
):
    def script(body):
        if len(server.requests) > 1:
            return "ok"
        offered = body["tools"][0].get("functionDeclarations")
        long_name = (offered or [each["function"] for each in body["tools"]])[1]["name"]
        return [
            call("count_nodes", tree={"children": [{"children": [{"label": None}]}]}, size=2),
            call(long_name, level=2),
            call("ping"),
            call("count_nodes", tree={}, size=3),
            call(long_name, level=3),
            call(long_name, level=1, extra=True),
        ]

    server = serve(provider(script))
    assert reacting(server, AWKWARD_TOOLS).ask("go").answer == "ok"
    calls = app.sessions.tool_calls("last")
    assert [row.status for row in calls] == ["success"] * 3 + ["refused"] * 3
    assert calls[1].tool == AWKWARD_TOOLS[1].name
    assert server.refusals == []


@pytest.mark.parametrize("provider", [GeminiServer, OpenAIServer, OllamaServer])
def test_a_plan_and_its_answer_are_requests_that_the_provider_accepts(app, serve, provider):
    steps = (
        '{"steps": [{"tool": "ping", "arguments": {}}, '
        '{"tool": "count_nodes", "arguments": {"tree": {"label": "{{step1}}"}, "size": 1}}]}'
    )
    server = serve(provider([steps, "One node.", '{"answer": "Still one."}']))
    agent = Agent(
        "a", model=server.model, tools=AWKWARD_TOOLS, temperature=0.5, planning_strategy="plan"
    )
    answers = [agent.ask(text, session_id="s").answer for text in ("Count.", "Sure?")]
    assert (answers, server.refusals) == (["One node.", "Still one."], [])
    assert_sound(app)


USED = {"usageMetadata": {"promptTokenCount": 10, "totalTokenCount": 10}}
EMPTY_REPLIES = {
    "STOP": Raw(response([], "STOP") | USED),
    "MALFORMED_FUNCTION_CALL": Raw(response([], "MALFORMED_FUNCTION_CALL") | USED),
    "candidates": Raw(USED),
    "MAX_TOKENS": Turn(thought="Hmm.", finish="MAX_TOKENS"),
}


@pytest.mark.parametrize("reason", EMPTY_REPLIES)
def test_an_empty_reply_is_retried_within_bounds_and_repeats_no_tool(app, serve, reason):
    def script(body):
        return call("send", to="ada") if len(server.requests) == 1 else EMPTY_REPLIES[reason]

    server = serve(GeminiServer(script))
    agent = reacting(server)
    result = agent.ask("go", session_id="s")
    assert result.status == "error"
    assert reason in result.error_message
    failures = data(app, "model.failed")
    assert 1 <= len(failures) == len(server.requests) - 1 <= 3
    assert [failure["usage"]["input_tokens"] for failure in failures] == [10] * len(failures)
    server.script = ["Sent."]
    assert agent.ask("Well?", session_id="s").answer == "Sent."
    assert (sent(), server.refusals) == (["ada"], [])
    assert_sound(app)


def test_malformed_calls_run_nothing_and_the_model_may_correct_itself(app, serve):
    written = '<tool_call>{"name": "send", "arguments": {"to": "text"}}</tool_call>'
    script = [
        written,
        '{"name": "add", "arguments": {"a": 1, "b": 2}}',
        Call("send", '{"to": "cut'),
        Call("send", ""),
        call("mail", to="nobody"),
        [Call("send", {"to": "ada"}, id="same"), Call("add", {"a": 2, "b": 2}, id="same")],
        Failure(500, "error parsing tool call", headers={"Retry-After": "0"}),
        "Sent.",
    ]
    server = serve(OpenAIServer(script))
    result = reacting(server).ask("go")
    assert (result.answer, result.best_effort, server.refusals) == ("Sent.", None, [])
    assert sent() == ["ada"]
    replies = [responded["reply"] for responded in data(app, "model.responded")]
    assert replies[0]["text"] == written
    assert replies[2]["calls"][0]["arguments"] == '{"to": "cut'
    assert [added["recovered"] for added in data(app, "message.added")] == [True]
    statuses = [row.status for row in app.sessions.tool_calls("last")]
    assert statuses == ["success", "refused", "refused", "refused", "success", "success"]
    (failure,) = data(app, "model.failed")
    assert failure["status"] == 500
    assert "error parsing tool call" in failure["error"]
    assert_sound(app)


def test_a_model_that_keeps_writing_broken_calls_is_stopped(serve):
    server = serve(OpenAIServer(lambda body: Call("send", "{")))
    assert reacting(server).ask("go").status == "error"
    assert (len(server.requests), sent()) == (3, [])


def test_a_key_that_the_provider_echoes_is_masked(app, serve):
    server = serve(OpenAIServer(lambda body: Failure(401, f"Incorrect API key: {server.key}")))
    assert "Incorrect API key: [secret]" in reacting(server).ask("go").error_message
    assert server.key not in repr(app.sessions.events("last"))
