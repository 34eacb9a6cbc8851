"""Real providers' replies, recorded by pydantic-ai (MIT licence), played from loopback.

The data set is not part of this repository. PROVIDER_TRAFFIC names the file. Each body is also
read here, without the adapters' code. `pytest -s` prints the figures by provider.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from legate.domain.messages import Message, ModelError, ModelSettings
from tests.models.histories import PDF, PNG, WAV
from tests.models.remote import HELLO, connected, exchange, tool
from tests.servers.base import Raw, Turn, call
from tests.servers.gemini import GeminiServer
from tests.servers.openai import OpenAIServer
from tests.servers.responses import ResponsesServer

_BESIDE = Path(__file__).parents[3] / "shared/data/provider-traffic.jsonl"
FILE = Path(os.environ.get("PROVIDER_TRAFFIC", _BESIDE))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FILE.exists(), reason="the recorded provider traffic is absent"),
]


def documents(row):
    if not row["content_type"].startswith("text/event-stream"):
        return [json.loads(row["body"])]
    lines = re.findall(r"^data: ?(\{.*)", row["body"], re.MULTILINE)
    return list(map(json.loads, lines))


def dig(value, *path):
    for key in path:
        value = (value or {}).get(key)
    return value or 0


def reading(text, calls, truncated, usage, cost=None):
    text = text.partition("</think>")[2].lstrip() if text.startswith("<think>") else text
    return (text, calls, truncated, usage, cost) if text.strip() or calls else "no reply"


def read_chat(chunks):
    text, calls, finish, usage = "", {}, None, {}
    for chunk in chunks:
        usage = chunk.get("usage") or dig(chunk, "x_groq", "usage") or usage
        for choice in chunk.get("choices", [])[:1]:
            finish = choice.get("finish_reason") or finish
            said = choice.get("message") or choice["delta"]
            content = said.get("content") or ""
            text += (
                content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            )
            for position, made in enumerate(said.get("tool_calls") or []):
                parts = calls.setdefault(
                    made["index"] if "delta" in choice else position, ["", "", ""]
                )
                parts[0] += made.get("id") or ""
                parts[1] += made["function"].get("name") or ""
                parts[2] += made["function"].get("arguments") or ""
    counts = (
        dig(usage, "prompt_tokens"),
        dig(usage, "total_tokens"),
        dig(usage, "prompt_tokens_details", "cached_tokens")
        or dig(usage, "num_cached_tokens")
        or dig(usage, "cached_tokens"),
        dig(usage, "prompt_tokens_details", "cache_write_tokens"),
        dig(usage, "completion_tokens_details", "reasoning_tokens"),
    )
    made = [(id, name, json.loads(given or "{}") or {}) for id, name, given in calls.values()]
    return reading(text, made, finish == "length", counts, usage.get("cost"))


def read_responses(events):
    response = events[-1].get("response", events[-1])
    items, usage = response["output"], response["usage"] or {}
    said = [
        "".join(p["text"] for p in item["content"]) for item in items if item["type"] == "message"
    ]
    calls = [
        (item["call_id"], item["name"], json.loads(item["arguments"]))
        for item in items
        if item["type"] == "function_call"
    ]
    counts = (
        dig(usage, "input_tokens"),
        dig(usage, "total_tokens"),
        dig(usage, "input_tokens_details", "cached_tokens"),
        dig(usage, "input_tokens_details", "cache_write_tokens"),
        dig(usage, "output_tokens_details", "reasoning_tokens"),
    )
    truncated = response["status"] == "incomplete"
    return reading("\n\n".join(said), calls, truncated, counts, usage.get("cost"))


def read_gemini(chunks):
    parts = [p for chunk in chunks for p in dig(chunk["candidates"][0], "content", "parts") or []]
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    made = [part["functionCall"] for part in parts if "functionCall" in part]
    calls = [(each.get("id", ""), each["name"], each.get("args", {})) for each in made]
    usage = chunks[-1]["usageMetadata"]
    counts = (
        dig(usage, "promptTokenCount") + dig(usage, "toolUsePromptTokenCount"),
        dig(usage, "totalTokenCount"),
        dig(usage, "cachedContentTokenCount"),
        0,
        dig(usage, "thoughtsTokenCount"),
    )
    truncated = chunks[-1]["candidates"][0]["finishReason"] == "MAX_TOKENS"
    return reading(text, calls, truncated, counts)


APIS = {
    "chat": ("/chat/completions", OpenAIServer, read_chat),
    "responses": ("/responses", ResponsesServer, read_responses),
    "gemini": ("enerateContent", GeminiServer, read_gemini),
}


def rows_of(api):
    rows = map(json.loads, FILE.read_text().splitlines())
    return [row for row in rows if row["path"].endswith(APIS[api][0])]


async def agrees(peer, row, read):
    found = documents(row)
    try:
        reply = await peer.ask(tools=[tool()])
    except ModelError as error:
        if row["status"] == 200:
            return read(found) == "no reply" and error.retryable
        cause = found[0]["error"]
        passing = row["status"] in (429, 500, 503) or cause["code"] == "tool_use_failed"
        quoted = " ".join(cause["message"].split())[:200] in str(error)
        return quoted and (error.status, error.retryable) == (row["status"], passing)
    used = reply.usage
    counts = (used.cached_tokens, used.cache_write_tokens, used.reasoning_tokens)
    calls = [(made.id, made.name, made.arguments) for made in reply.calls]
    usage = (used.input_tokens, used.total_tokens, *counts)
    streamed_right = not peer.streamed or "".join(peer.deltas) == reply.text
    return streamed_right and (reply.text, calls, reply.truncated, usage, used.cost) == read(found)


@pytest.mark.parametrize("api", APIS)
async def test_recorded_replies_are_read_correctly(api):
    _, make, read = APIS[api]
    played, wrong = Counter(), []
    with connected(make()) as peer:
        for row in rows_of(api):
            peer.server.script = [Raw(row["body"].encode(), row["status"], row["content_type"])]
            peer.streamed, peer.deltas = row["content_type"].startswith("text/event-stream"), []
            played[row["host"]] += 1
            if not await agrees(peer, row, read):
                wrong.append((row["host"], row["conversation"]))

    for host, count in played.most_common():
        print(f"{api} at {host}: {count - sum(h == host for h, _ in wrong)} of {count}")
    assert played
    assert wrong == []


_FREE_FORM = {"parameters", "parametersjsonschema", "schema", "args", "response"}


def shape(value, path=""):
    """The paths of a body's keys, with the role or type of each list's items."""
    if isinstance(value, list):
        for item in value:
            kind = item.get("type") or item.get("role") or "" if isinstance(item, dict) else ""
            yield from shape(item, f"{path}[{kind}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            # Gemini takes either spelling.
            name = key.replace("_", "").lower()
            yield f"{path}.{name}"
            if name not in _FREE_FORM:
                yield from shape(item, f"{path}.{name}")


# Documented fields that no recording happens to have.
UNRECORDED = {
    "chat": set(),
    "responses": {".store"},
    "gemini": {".generationconfig.thinkingconfig.thinkinglevel"},
}


@pytest.mark.parametrize("api", APIS)
async def test_our_requests_have_the_shape_of_the_recorded_ones(api):
    files = (PNG, PDF) if api == "responses" else (PNG, PDF, WAV)
    options = {"tools": [tool()], "system": "Be brief.", "settings": ModelSettings(reasoning="low")}
    history = [Message(role="user", text="Look.", attachments=files)]
    with connected(
        APIS[api][1]([Turn("Adding.", [call("add", a=1)], "Hmm."), "Two.", "Yes."])
    ) as peer:
        history += exchange(await peer.ask(*history, **options))
        history += exchange(await peer.ask(*history, **options))
        peer.streamed = True
        await peer.ask(*history, HELLO, **options)

    recorded = {path for row in rows_of(api) for path in shape(row["request"])}
    ours = set(shape(peer.sent))
    print(f"{api}: {len(ours & recorded)} of our {len(ours)} fields are in the recordings")
    assert ours - recorded == UNRECORDED[api]
