import json
import subprocess
import sys

import pytest

from tests import airline
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow


def comparable(message):
    calls = [
        (each["id"], each["function"]["name"], json.loads(each["function"]["arguments"]))
        for each in message.get("tool_calls", ())
    ]
    return message["role"], message["content"] or "", calls, message.get("tool_call_id")


@airline.needs_data
def test_real_conversations_run_unchanged_and_replay_with_nothing_but_the_log(monkeypatch):
    recording = airline.load()
    with OpenAIServer() as server, monkeypatch.context() as environment:
        for name, value in server.env.items():
            environment.setenv(name, value)
        for conversation, answers in airline.play(recording, server):
            messages = conversation["messages"]
            final = [m for m in messages if m["role"] == "assistant" and "tool_calls" not in m]
            assert answers == [*(message["content"] for message in final), airline.ENDED]
            system, *history = server.requests[-1]["messages"]
            assert system["content"] == recording["system"]
            assert list(map(comparable, history)) == list(map(comparable, messages))

    command = [sys.executable, "-m", "legate", "session", "replay", "--all", "--json"]
    replay = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    counts = {"ok": True, "sessions": 40, "identical": 40}
    assert replay == counts | {"divergences": [], "unchecked": []}
