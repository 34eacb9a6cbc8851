"""A provider bills a stream that breaks off, though it never says for how much."""

import pytest

from legate import Agent
from tests.kit import assert_sound, data
from tests.servers.anthropic import AnthropicServer
from tests.servers.base import Failure, Turn, call
from tests.servers.gemini import GeminiServer
from tests.servers.hosted import DeepSeekServer
from tests.servers.ollama import OllamaServer
from tests.servers.openai import OpenAIServer
from tests.servers.responses import ResponsesServer

pytestmark = pytest.mark.slow

WORDS = "word " * 80
TEXT = Turn(WORDS, cut=True)
THOUGHT = Turn("Well", thought=WORDS, cut=True)
CALL = Turn(calls=[call("echo", message=WORDS)], cut=True)


def failed_stream(app, server):
    prices = {"input": 1e6, "output": 1e6}
    agent = Agent("a", tools=["echo"], model=server.model, prices=prices, max_retries=0)
    list(agent.stream("word " * 800))
    (failed,) = data(app, "model.failed")
    return failed


@pytest.mark.parametrize(
    ("kind", "turn"),
    [
        *((kind, turn) for kind in (OpenAIServer, DeepSeekServer) for turn in (TEXT, CALL)),
        *((kind, THOUGHT) for kind in (OpenAIServer, OllamaServer, GeminiServer, AnthropicServer)),
        (ResponsesServer, TEXT),
    ],
)
def test_a_stream_that_breaks_off_counts_what_it_had_written(app, serve, kind, turn):
    failed = failed_stream(app, serve(kind([turn])))
    usage, counts_input = failed["usage"], kind in (GeminiServer, AnthropicServer)
    assert failed["estimated"]
    assert usage["input_tokens"] == (10 if counts_input else pytest.approx(1100, abs=100))
    assert usage["output_tokens"] == pytest.approx(100, abs=5)
    assert app.usage()[0].cost == pytest.approx(usage["input_tokens"] + usage["output_tokens"])
    assert_sound(app)


@pytest.mark.parametrize(("step", "cost"), [(Failure(503), 0), (Turn(WORDS, finish="error"), 15)])
def test_a_refused_or_counted_stream_is_not_estimated(app, serve, step, cost):
    assert not failed_stream(app, serve(OpenAIServer([step])))["estimated"]
    assert app.usage()[0].cost == pytest.approx(cost)
