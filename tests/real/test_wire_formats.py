"""A real model calls a tool and answers through each wire format, on llama.cpp's server.

Set TOOL_MODEL_GGUF to a model that calls tools. `smollm3.py` makes one.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from legate import Agent, tool
from tests.kit import assert_sound, data

GGUF = os.environ.get("TOOL_MODEL_GGUF")
KEY = "llama-test-0123456789"
SERVER = """
import sys, xllamacpp
from pathlib import Path
from legate.models.local.engine import _settings

settings = _settings(Path(sys.argv[1]), 2048)
settings.api_keys, settings.use_jinja, settings.n_threads_http = [sys.argv[2]], True, 4
server = xllamacpp.Server(settings)
print(server.listening_address, flush=True)
sys.stdin.read()
"""

pytestmark = [pytest.mark.real_models, pytest.mark.skipif(not GGUF, reason="needs TOOL_MODEL_GGUF")]


@pytest.fixture(scope="module")
def url():
    command, pipe = [sys.executable, "-c", SERVER, Path(GGUF), KEY], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
        yield server.stdout.readline().strip()
        server.kill()


@tool(effect="read")
def stock(item: str) -> str:
    """How many of an item are in stock."""
    return f"{item}: 417 in stock"


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_it_calls_a_tool_and_answers(app, url, provider, streamed):
    os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=KEY)
    os.environ.update(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=KEY)
    options = {"temperature": 0, "model_settings": {"max_output_tokens": 80}, "max_retries": 0}
    agent = Agent("shop", tools=[stock], model=f"{provider}/small", **options)
    question = "How many lamps are in stock?"
    if streamed:
        answer = "".join(each for each in agent.stream(question) if isinstance(each, str))
    else:
        answer = agent.ask(question).answer
    assert data(app, "run.finished")[0]["error"] is None
    first = data(app, "model.responded")[0]["reply"]
    print(first["calls"], repr(answer), first["usage"])
    assert [call["name"] for call in first["calls"]] == ["stock"]
    assert "417" in answer
    assert first["usage"]["input_tokens"] > 100
    assert_sound(app)
