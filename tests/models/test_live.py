"""Each paid provider whose key is set calls a tool and answers: `pytest -m live`.

LIVE_MODELS names other models, with commas between. Azure and Bedrock have no usual one.
"""

import os

import pytest

from legate import Agent, tool
from legate.models.registry import DEFAULT_MODEL, KEY_VARIABLES
from tests.kit import assert_sound

USUAL = [
    *(DEFAULT_MODEL, "openai/gpt-5-mini", "anthropic/claude-haiku-4-5", "deepseek/deepseek-chat"),
    *("openrouter/openai/gpt-5-mini", "groq/openai/gpt-oss-20b", "mistral/mistral-small-latest"),
]
NAMED = [name for name in os.environ.get("LIVE_MODELS", "").split(",") if name]


@tool(effect="read")
def vault_code(door: int) -> str:
    """The code of a door."""
    return "7431"


@pytest.mark.live
@pytest.mark.parametrize("model", NAMED or USUAL)
def test_a_real_provider_calls_a_tool_answers_and_takes_its_history_back(app, model):
    if not (NAMED or os.environ.get(key := KEY_VARIABLES[model.partition("/")[0]])):
        pytest.skip(f"needs {key}")
    agent = Agent("a", tools=[vault_code], model=model)
    first = agent.ask("What is the code of door 2?", session_id="s")
    assert "7431" in (first.answer or first.error_message)
    streamed = agent.stream("Say it again.", session_id="s")
    assert "7431" in "".join(each for each in streamed if isinstance(each, str))
    assert first.usage.total_tokens
    assert_sound(app)
