import asyncio
from contextlib import closing
from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from legate import Agent, ModelError, Reply, Usage
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, data, run_python, scripted, types


def busy(retry_after=0):
    return ModelError("busy", status=429, retryable=True, retry_after=retry_after)


@pytest.fixture
def waits(monkeypatch):
    """The delays that were asked for, none of them waited."""
    asked, sleep = [], asyncio.sleep

    async def note(seconds):
        asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


def test_retries_are_recorded_and_wait_as_the_server_asks(app, waits):
    agent, _ = scripted(app, [busy(7), busy(None), "ok"])
    assert agent.ask("go").answer == "ok"
    failures = [(f["status"], f["error"], f["retry_in"]) for f in data(app, "model.failed")]
    assert failures == [(429, "busy", 7), (429, "busy", 2)]
    assert_sound(app)
    assert list(filter(None, waits)) == [7, 2]


def test_retries_are_bounded(app):
    agent, model = scripted(app, [busy()] * 9, max_retries=1)
    assert agent.ask("go").error_message == "testing/scripted failed after 2 attempts: busy"
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (ModelError("bad key", status=401), "bad key"),
        (busy(3600), "busy (the server asks to wait 3600 s)"),
        (ZeroDivisionError("oops"), "ZeroDivisionError: oops"),
    ],
)
def test_what_a_retry_cannot_mend_fails_at_once_and_the_session_goes_on(app, failure, message):
    agent, _ = scripted(app, [failure, "better"])
    assert agent.ask("go", session_id="s").error_message == f"testing/scripted failed: {message}"
    assert agent.ask("again", session_id="s").answer == "better"
    assert_sound(app)


def test_a_model_that_hangs_times_out(app):
    async def hang(request):
        await asyncio.Event().wait()

    result = Agent("a", model=FunctionModel(hang), model_timeout=0.01, max_retries=0).ask("go")
    assert result.error_message == "testing/function failed: no reply within 0.01 s"


@pytest.mark.parametrize("limit", [{"model_timeout": 0.01}, {}], ids=["timed out", "cancelled"])
def test_a_call_that_is_cut_short_counts_as_its_estimate(app, limit):
    class Endless:
        name, native_tools = "a/1", True

        async def respond(self, request, on_text=None):
            on_text("Once upon a time ")
            await asyncio.Event().wait()

    options = {"prices": {"input": 1000, "output": 1000}, "budget": {"session_cost": 1.5}}
    agent = Agent("a", model=Endless(), max_retries=0, **options, **limit)
    with closing(agent.stream("word " * 800, session_id="s")) as stream:
        for item in stream:
            if isinstance(item, str) and not limit:
                break

    (failed,) = (e.data for e in app.sessions.events("s") if e.type == "model.failed")
    assert failed["estimated"]
    assert app.usage()[0].cost == failed["usage"]["cost"] == pytest.approx(1, abs=0.1)
    assert "session_cost" in agent.ask("word " * 800, session_id="s").error_message
    assert_sound(app)


def test_usage_counts_every_attempt(app):
    empty = Reply(usage=Usage(input_tokens=10, output_tokens=1))
    agent, _ = scripted(
        app, [empty, Reply(text="ok", usage=Usage(input_tokens=10, output_tokens=5))]
    )
    assert agent.ask("go").usage == Usage(input_tokens=20, output_tokens=6)
    assert [row.failed for row in app.sessions.usage("last")] == [True, False]
    assert app.sessions.get("last").input_tokens == 20


def test_a_reply_with_a_lone_surrogate_is_kept(app):
    agent, _ = scripted(app, [call("fail", message="\udc80"), "a\ud800"])
    assert agent.ask("b\udfff").answer == "a\\ud800"
    assert_sound(app)


class Trip(BaseModel):
    city: str
    day: date

    @field_validator("city")
    @classmethod
    def is_served(cls, city):
        if city == "Atlantis":
            raise ValueError("we do not fly there")
        return city


@pytest.mark.parametrize("strategy", ["plan", "react"])
@pytest.mark.parametrize("native_tools", [True, False])
def test_output_type_gives_a_validated_object(app, strategy, native_tools):
    replies = [
        call("add", a=1, b=1),
        '{"city": "Atlantis", "day": "2030-01-02"}',
        '{"city": "Oslo", "day": "2030-01-02"}',
    ]
    options = {"strategy": strategy, "native_tools": native_tools, "output_type": Trip}
    agent, model = scripted(app, replies, **options)
    assert agent.ask("Where?").answer == Trip(city="Oslo", day=date(2030, 1, 2))
    assert "city: we do not fly there" in model.requests[-1].messages[-1].text
    assert model.requests[-1].output_schema["required"] == ["city", "day"]
    assert data(app, "run.finished")[0]["answer"] == {"city": "Oslo", "day": "2030-01-02"}
    assert_sound(app)


def test_an_answer_that_never_fits_is_a_failure_and_replays_without_the_type(app):
    agent, _ = scripted(app, ["Oslo"] * 9, output_type=Trip)
    result = agent.ask("Where?")
    assert (result.success, result.answer) == (False, None)
    assert result.error_message.startswith("the answer does not fit output_type: ")
    assert types(app).count("reply.rejected") == 3
    assert run_python("import legate; print(legate.Legate().sessions.replay().identical)") == "1\n"


@pytest.mark.parametrize(
    ("output_type", "reply", "answer"),
    [
        (list[int], "[1, 2]", [1, 2]),
        (int, "42", 42),
        (str, "42", "42"),
        (int | None, "null", None),
        ({"type": "object", "required": ["n"]}, '{"n": 1}', {"n": 1}),
    ],
)
def test_output_type_may_be_any_type_or_a_schema(app, output_type, reply, answer):
    result = scripted(app, [reply], output_type=output_type)[0].ask("go")
    assert (result.status, result.answer) == ("success", answer)
