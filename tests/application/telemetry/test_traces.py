import json
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest

from legate import Agent, ConfigurationError, Reply, ToolContext, Usage, tool
from legate.api import create_app
from legate.testing import call
from tests.api.serving import eventually, ok, served
from tests.application.telemetry.collector import values
from tests.kit import add, scripted
from tests.runtime.teams.kit import calling, says

pytestmark = pytest.mark.slow

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
ADDING = ["chat function", "execute_tool add", "chat function"]


@pytest.fixture
def client(app, collector):
    with served(create_app(app)) as client:
        yield client


def indented(lines, depth):
    return ["  " * depth + line for line in lines]


def times(span):
    epoch, ends = (
        datetime(1970, 1, 1, tzinfo=UTC),
        (span.start_time_unix_nano, span.end_time_unix_nano),
    )
    return [epoch + timedelta(microseconds=nanoseconds // 1000) for nanoseconds in ends]


@pytest.mark.parametrize("here", [True, False], ids=["in the session", "in a linked session"])
def test_spans_nest_as_the_work_did(app, collector, client, here):
    left, right = (says(n, calling("add", a=1, b=2), 0.01, tools=[add], app=app) for n in "xy")
    panel = Agent("panel", type="parallel", sub_agents=[left, right], app=app)
    task = calling("delegate_task", target_agent_name="panel", task="Add", use_calling_session=here)
    boss = says("boss", task, can_delegate_to=[panel], tools=["delegate_task"], app=app)
    assert boss.ask("Go", session_id="s").success

    (run,) = collector.of("s")
    assert collector.outline(run) == [
        "invoke_agent boss",
        "  chat function",
        "  execute_tool delegate_task",
        "    invoke_agent panel",
        "      invoke_agent x",
        *indented(ADDING, 4),
        "      invoke_agent y",
        *indented(ADDING, 4),
        "  chat function",
    ]
    assert len({span.span_id for span in collector.spans}) == len(collector.spans) == 13
    assert run.parent_span_id == b""
    for parent in collector.spans:
        for child in collector.below(parent):
            assert times(parent)[0] <= times(child)[0] <= times(child)[1] <= times(parent)[1]


def test_spans_have_their_events_times_and_no_content(app, collector, client):
    usage = Usage(input_tokens=7, output_tokens=2)
    replies = [call("fail", message="PRIVATE"), Reply(text="PRIVATE", usage=usage)]
    agent, _ = scripted(app, [*replies, ValueError("PRIVATE")], instruction="PRIVATE")
    result = agent.ask("PRIVATE", session_id="s", user_id="PRIVATE")
    at = {event.type: event for event in app.sessions.events("s")}
    agent.ask("PRIVATE", session_id="s")

    run, failed = collector.of("s", runs=2)
    _, tool_call, chat = collector.below(run)
    assert times(run) == [at["run.started"].time, at["run.finished"].time]
    assert times(tool_call) == [at["tool.requested"].time, at["tool.finished"].time]
    assert times(chat) == [at["model.requested"].time, at["model.responded"].time]
    assert values(chat) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "testing",
        "gen_ai.request.model": "scripted",
        "gen_ai.conversation.id": "s",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.reasoning.output_tokens": 0,
        "legate.run.id": result.run_id,
        "legate.seq": at["model.requested"].seq,
    }
    spans = (run, tool_call, failed, *collector.below(failed))
    assert [(span.status.code, values(span).get("error.type")) for span in spans] == [
        (0, None),
        (2, "RuntimeError"),
        (2, "error"),
        (2, "error"),
    ]
    assert run.trace_id != failed.trace_id
    assert collector.services == {"legate"}
    assert b"PRIVATE" not in b"".join(collector.bodies)


def test_a_wait_is_within_its_calls_span_and_a_fork_repeats_none(app, collector, client):
    @tool(approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    agent = says("payer", calling("pay"), tools=[pay], app=app)
    app.pending.approve(agent.ask("Pay", session_id="s").pending[0].id)
    at = {event.type: event.seq for event in app.sessions.events("s")}
    app.sessions.fork("s", at=at["run.finished"], new_id="whole")
    app.sessions.fork("s", at=at["tool.finished"], new_id="half")

    (run,), (forked,) = collector.of("s"), collector.of("half")
    assert [event.name for event in run.events] == ["run.suspended", "run.resumed"]
    assert [values(event) for event in collector.below(run)[1].events] == [
        {"legate.pending.kind": "approval"},
        {"legate.pending.decision": "approved"},
    ]
    assert collector.outline(forked) == ["invoke_agent payer", "  chat function"]
    (copied,) = (each for each in app.sessions.events("half") if each.type == "session.forked")
    assert times(forked)[0] == copied.time
    assert forked.trace_id != run.trace_id
    assert len(collector.spans) == 4 + 2


def test_content_comes_on_request_and_without_secrets(app, collector):
    @tool(effect="read", credentials=["key"])
    def blurt(fail: bool, context: ToolContext) -> str:
        """Give a secret away."""
        if fail:
            raise ValueError(context.secret("key"))
        return context.secret("key")

    os.environ |= {CONTENT: "true", "OTEL_SERVICE_NAME": "shop"}
    os.environ["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=blue"
    app.auth.create_credential("key", "api_key", api_key="MARKER-key")
    replies = [call("blurt", fail=False), call("blurt", fail=True), "Done."]
    with served(create_app(app)):  # Stopping sends what is left.
        scripted(app, replies, tools=[blurt])[0].ask("Use MARKER-key", session_id="s")

    assert len(collector.spans) == 6
    (run,) = collector.of("s")
    _, told, _, failed, chat = collector.below(run)
    assert values(told)["gen_ai.tool.call.arguments"] == '{"fail": false}'
    assert values(told)["gen_ai.tool.call.result"] == "[secret]"
    assert failed.status.message == "ValueError: [secret]"
    asked = json.loads(values(chat)["gen_ai.input.messages"])
    assert [message["role"] for message in asked] == ["user", *["assistant", "tool"] * 2]
    assert asked[0]["parts"] == [{"type": "text", "content": "Use [secret]"}]
    assert json.loads(values(run)["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Done."
    assert b"MARKER" not in b"".join(collector.bodies)
    path, headers = collector.asked[0]
    assert (path, headers["x-team"], collector.services) == ("/v1/traces", "blue", {"shop"})


def test_a_collector_that_hangs_or_refuses_holds_up_no_run(app, collector, client, caplog):
    echo = says("echo", app=app)
    echo.start()

    def run(session_id):
        body = {"input": "Hi", "session_id": session_id, "wait": True}
        assert ok(client.post("/api/v1/agents/echo/runs", json=body))["success"]

    collector.open.clear()
    run("first")
    assert eventually(lambda: collector.asked)
    run("meanwhile")
    assert collector.spans == []
    collector.open.set()
    assert collector.of("first") != collector.of("meanwhile")

    collector.status = 400
    for count in (2, 4):
        run("lost")
        line = f'legate_spans_total{{status="dropped"}} {count}.0'
        assert eventually(lambda line=line: line in client.get("/metrics").text)
    collector.status = 200
    run("later")
    collector.of("later")
    assert len(collector.spans) == 6
    assert caplog.text.count("the collector takes no spans") == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_SDK_DISABLED": "True"},
        {"OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_without_an_endpoint_no_exporter_is_even_imported(app, collector, variables, monkeypatch):
    monkeypatch.setitem(sys.modules, "legate.application.telemetry.otlp", None)
    with pytest.raises(ConfigurationError, match="'otel' extra is not installed"):
        create_app(app)
    os.environ |= variables
    assert not [chore for chore in create_app(app).state.service.periodic if "traces" in chore]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("PROTOCOL", "grpc", "http/protobuf"), ("TRACES_ENDPOINT", "nowhere", "http://")],
)
def test_a_setting_that_cannot_work_is_refused(app, collector, name, value, cause):
    os.environ[f"OTEL_EXPORTER_OTLP_{name}"] = value
    with pytest.raises(ConfigurationError, match=cause):
        create_app(app)
