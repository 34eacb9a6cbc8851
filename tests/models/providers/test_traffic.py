"""Real exchanges with the providers, played from loopback.

The data set is not part of this repository. PROVIDER_TRAFFIC names the file.
"""

import json
import os
import re
from pathlib import Path

import pytest

from legate.domain.messages import ModelError
from tests.models.remote import Peer
from tests.servers.anthropic import AnthropicServer
from tests.servers.base import Raw
from tests.servers.hosted import DeepSeekServer, GroqServer, MistralServer, OpenRouterServer

_BESIDE = Path(__file__).parents[4] / "shared/data/provider-traffic.jsonl"
FILE = Path(os.environ.get("PROVIDER_TRAFFIC", _BESIDE))
HOSTS = {
    "api.anthropic.com": AnthropicServer,
    "openrouter.ai": OpenRouterServer,
    "api.groq.com": GroqServer,
    "api.mistral.ai": MistralServer,
    "api.deepseek.com": DeepSeekServer,
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FILE.exists(), reason="the recorded provider traffic is absent"),
]


def rows(host):
    everything = map(json.loads, FILE.read_text().split("\n")[:-1])
    return [row for row in everything if row["host"] == host and "responses" not in row["path"]]


def is_stream(row):
    return row["content_type"].startswith("text/event-stream")


def documents(row):
    if not is_stream(row):
        return [json.loads(row["body"])]
    return [json.loads(data) for data in re.findall(r"^data: *(\{.*)", row["body"], re.M)]


def read_messages(row):
    blocks, usage, stop = [], {}, None
    for event in documents(row):
        whole, delta = event.get("message", event), event.get("delta", {})
        blocks += whole.get("content", [])
        blocks += [event["content_block"]] if "content_block" in event else []
        usage |= whole.get("usage", {})
        stop = whole.get("stop_reason") or delta.get("stop_reason") or stop
        for field in {"text", "partial_json"} & delta.keys():
            block = blocks[event["index"]]
            block[field] = block.get(field, "") + delta[field]
    # A step that the server took by itself, such as compacting, is billed beside the reply.
    steps = [step for step in usage.get("iterations") or () if step["type"] == "compaction"]

    def total(name):
        return sum(each.get(name) or 0 for each in (usage, *steps))

    read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens", 0)
    return {
        "text": "".join(block["text"] for block in blocks if block["type"] == "text"),
        "calls": [
            (
                b["name"],
                json.loads(b["partial_json"]) if b.get("partial_json") else b["input"],
                b["id"],
            )
            for b in blocks
            if b["type"] == "tool_use"
        ],
        "tokens": (total("input_tokens") + read + written, total("output_tokens")),
        "parts": (read, written, thinking),
        "cost": None,
        "truncated": stop == "max_tokens",
    }


def read_chat(row):
    text, calls, usage, finish = "", {}, {}, None
    for chunk in documents(row):
        usage = chunk.get("usage") or chunk.get("x_groq", {}).get("usage") or usage
        for choice in chunk["choices"]:
            finish = choice.get("finish_reason") or finish
            said = choice.get("delta") or choice.get("message") or {}
            content = said.get("content") or ""
            text += (
                content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            )
            for position, piece in enumerate(said.get("tool_calls") or ()):
                index = piece["index"] if is_stream(row) else position
                made = calls.setdefault(index, [piece["function"].get("name"), "", piece.get("id")])
                made[1] += piece["function"].get("arguments") or ""
    cache = usage.get("prompt_tokens_details") or {}
    read = cache.get("cached_tokens") or usage.get("num_cached_tokens") or 0
    thinking = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    # With the user's own key, the model's provider bills them apart from OpenRouter's fee.
    apart = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
    return {
        "text": re.sub(r"\A\s*<think>.*?</think>\s*", "", text, flags=re.S),
        "calls": [
            (name, json.loads(given or "{}") or {}, id) for name, given, id in calls.values()
        ],
        "tokens": (usage["prompt_tokens"], usage["completion_tokens"]),
        "parts": (read, cache.get("cache_write_tokens") or 0, thinking),
        "cost": round(usage["cost"] + apart, 12) if "cost" in usage else None,
        "truncated": finish == "length",
    }


def expected(row):
    """What a recorded response says, read with none of the code under test."""
    if row["status"] != 200:
        error = json.loads(row["body"])["error"]
        again = row["status"] in (429, 500) or error.get("code") == "tool_use_failed"
        return {
            "cause": " ".join(error["message"].split()),
            "status": row["status"],
            "retry": again,
        }
    reply = read_messages(row) if row["host"] == "api.anthropic.com" else read_chat(row)
    if reply["text"].strip() or reply["calls"]:
        return reply
    return {"cause": "the model gave an empty reply", "status": None, "retry": True}


async def actual(peer):
    try:
        reply = await peer.ask()
    except ModelError as error:
        cause = re.sub(r" \((HTTP|finish reason).*\)$", "", str(error))
        return {"cause": cause, "status": error.status, "retry": error.retryable}
    assert "".join(peer.deltas) == (reply.text if peer.streamed else "")
    used = reply.usage
    return {
        "text": reply.text,
        "calls": [(call.name, call.arguments, call.id) for call in reply.calls],
        "tokens": (used.input_tokens, used.output_tokens),
        "parts": (used.cached_tokens, used.cache_write_tokens, used.reasoning_tokens),
        "cost": used.cost and round(used.cost, 12),
        "truncated": reply.truncated,
    }


@pytest.mark.parametrize("host", HOSTS)
async def test_every_recorded_response_is_read_correctly(serve, host):
    peer = Peer(serve(HOSTS[host]()), False)
    wrong = []
    recorded = rows(host)
    assert recorded
    for row in recorded:
        peer.server.script = [Raw(row["body"].encode(), row["status"], row["content_type"])]
        peer.streamed, peer.deltas = is_stream(row), []
        ours, theirs = await actual(peer), expected(row)
        if ours != theirs:
            differences = {k: (ours.get(k), v) for k, v in theirs.items() if ours.get(k) != v}
            wrong.append((row["conversation"], ours.get("cause"), differences))
    assert wrong == []
