"""A fake of Anthropic's Messages API, and the rules that Claude has at any provider."""

import base64
import hashlib
import json
import re

from tests.servers.base import (
    Failure,
    Json,
    Raw,
    Script,
    Server,
    Turn,
    encode,
    fragments,
    require,
    subschemas,
)

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FIELDS = {"model", "messages", "max_tokens", "system", "tools", "tool_choice", "stream"}
_FIELDS |= {"temperature", "top_p", "top_k", "stop_sequences", "metadata", "thinking"}
_FIELDS |= {"output_config", "cache_control"}
_UNSUPPORTED = {"oneOf", "not", "minimum", "maximum", "minLength", "maxLength", "maxItems"}
_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}


def signature(model: str, thought: str) -> str:
    """What a provider signs a thought with. It fits no other text and no other model."""
    return base64.b64encode(hashlib.sha256(f"{model} {thought}".encode()).digest()).decode()


def check_tool_schema(schema: Json) -> None:
    require(schema.get("type") == "object", "input_schema.type: Input should be 'object'")
    at_root = {"oneOf", "anyOf", "allOf"} & schema.keys()
    require(not at_root, "input_schema does not support oneOf, allOf, or anyOf at the top level")
    for name in schema.get("properties", ()):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern")


def check_output_schema(schema: Json) -> None:
    invalid = "output_config.format.schema:"
    for part in subschemas(schema):
        require(part and part is not True, f"{invalid} Empty schema is not supported")
        require(not _UNSUPPORTED & part.keys(), f"{invalid} a keyword is not supported")
        if part.get("type") == "object":
            closed = part.get("additionalProperties") is False
            require(closed, f"{invalid} 'additionalProperties' must be explicitly set to false")


def check_conversation(messages: Json, model: str, thinking: Json, max_tokens: int) -> None:
    """The rules for messages in Anthropic's form."""
    roles = [message["role"] for message in messages]
    alternating = ["user", "assistant"] * (len(roles) // 2) + ["user"]
    require(roles == alternating, "messages: roles must alternate, and begin and end with user")
    seen: set[str] = set()
    unanswered: list[str] = []
    turn: list[Json] = []
    for message in messages:
        blocks = message["content"]
        require(blocks, "messages: all messages must have non-empty content")
        for block in blocks:
            _check_block(block, model)
        results = [block for block in blocks if block["type"] == "tool_result"]
        require(blocks[: len(results)] == results, "`tool_result` blocks must come first")
        answered = sorted(result["tool_use_id"] for result in results)
        require(answered == sorted(unanswered), "each `tool_use` needs one `tool_result` after it")
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in unanswered:
            require(NAME.fullmatch(call_id), "tool_use.id: String should match pattern")
            require(call_id not in seen, "`tool_use` ids must be unique")
            seen.add(call_id)
        if message["role"] == "assistant":
            turn = [*turn, blocks] if unanswered else []
    if thinking.get("type") == "enabled":
        require(1024 <= thinking["budget_tokens"] < max_tokens, "max_tokens must exceed the budget")
        begins = not turn or "thinking" in turn[0][0]["type"]
        require(
            begins, "When `thinking` is enabled, a final `assistant` message must start with it"
        )
    elif thinking.get("type") != "adaptive":
        thinks = any("thinking" in block["type"] for blocks in turn for block in blocks)
        require(not thinks, "When thinking is disabled, a final `assistant` message cannot have it")


def _check_block(block: Json, model: str) -> None:
    match block["type"]:
        case "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        case "thinking":
            intact = block["signature"] == signature(model, block["thinking"])
            require(intact, "Invalid `signature` in `thinking` block")
        case "tool_use":
            require(NAME.fullmatch(block["name"]), "tool_use.name: String should match pattern")
            require(isinstance(block["input"], dict), "tool_use.input: Input should be an object")
        case "tool_result":
            require(block["content"] or not block.get("is_error"), "an error cannot be empty")
            for inner in block["content"]:
                _check_block(inner, model)
        case "image":
            require(block["source"]["media_type"] in IMAGES, "image.source.media_type is invalid")
        case "document":
            require(block["source"]["media_type"] == "application/pdf", "media_type is invalid")
        case other:
            require(other == "redacted_thinking", f"Input tag {other!r} is not expected")


class AnthropicServer(Server):
    """Of a turn's 10 input tokens, 4 are read from the cache and 2 are written to it."""

    key = "sk-ant-test-0123456789"

    def __init__(self, script: Script = (), name: str = "claude-haiku-4-5") -> None:
        super().__init__(script)
        self.model = f"anthropic/{name}"

    @property
    def env(self) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.key}

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(path.partition("?")[0] == "/v1/messages", "Not found", 404)
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        require(key == self.key, "invalid x-api-key", 401)
        require(headers.get("anthropic-version"), "anthropic-version: header is required")
        require(body.keys() <= _FIELDS, f"{body.keys() - _FIELDS}: Extra inputs are not permitted")
        require(0 < body.get("max_tokens", 0) <= 64_000, "max_tokens: Field required")
        require(json.dumps(body).count('"cache_control"') <= 4, "At most 4 with cache_control")
        thinking = body.get("thinking", {})
        if "block_binding" in thinking:
            require("thinking-binding" in headers.get("anthropic-beta", ""), "Extra inputs")
        if thinking.get("type") in ("enabled", "adaptive"):
            require(body.get("temperature", 1) == 1, "`temperature` may only be 1 when thinking")
        require(body.get("temperature", 0) <= 1, "temperature: range: 0..1")
        sampling = {"temperature", "top_p"} & body.keys()
        allowed = 1 if headers["anthropic-version"] == "2023-06-01" else 0
        require(len(sampling) <= allowed, f"{sampling} cannot be set")
        for block in body.get("system") if isinstance(body.get("system"), list) else ():
            _check_block(block, body["model"])
        for tool in body.get("tools", ()):
            require(NAME.fullmatch(tool["name"]), "tools.name: String should match pattern")
            check_tool_schema(tool["input_schema"])
        if wanted := body.get("output_config", {}).get("format"):
            check_output_schema(wanted["schema"])
        kinds = {block["type"] for message in body["messages"] for block in message["content"]}
        require(body.get("tools") or "tool_use" not in kinds, "`tool_use` blocks need `tools`")
        check_conversation(body["messages"], body["model"], thinking, body["max_tokens"])

    def error(self, failure: Failure) -> Json:
        error = {"type": _TYPES.get(failure.status, "api_error"), "message": failure.message}
        return {"type": "error", "error": error | dict(failure.fields)}

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        blocks: list[Json] = []
        if turn.thought:
            signed = signature(body["model"], turn.thought)
            blocks.append({"type": "thinking", "thinking": turn.thought, "signature": signed})
        if turn.text:
            blocks.append({"type": "text", "text": turn.text})
        for position, made in enumerate(turn.calls):
            use = {"id": self.call_id(made, position), "name": made.name}
            blocks.append({"type": "tool_use", **use, "input": made.arguments or {}})
        stop = turn.finish or ("tool_use" if turn.calls else "end_turn")
        if not body.get("stream"):
            return Raw(message(blocks, stop, 8 if turn.thought else 5))
        events = [{"type": "message_start", "message": message([], None, 1)}]
        for index, block in enumerate(blocks):
            events += [event | {"index": index} for event in _block_events(block)]
        if not turn.cut:
            usage = {"output_tokens": 8 if turn.thought else 5}
            events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
            events.append({"type": "message_stop"})
        return stream(*events)


def message(blocks: list[Json], stop: str | None, output_tokens: int = 5) -> Json:
    usage = {"input_tokens": 4, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2}
    fixed = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude"}
    usage["output_tokens"] = output_tokens
    return {**fixed, "content": blocks, "stop_reason": stop, "usage": usage}


def stream(*events: Json) -> Raw:
    pieces = (b"event: %b\ndata: %b\n\n" % (e["type"].encode(), encode(e)) for e in events)
    return Raw(pieces, content_type="text/event-stream")


def _block_events(block: Json) -> list[Json]:
    if block["type"] == "thinking":
        start = block | {"thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": t} for t in fragments(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    elif block["type"] == "text":
        start = block | {"text": ""}
        deltas = [{"type": "text_delta", "text": text} for text in fragments(block["text"])]
    else:
        start, whole = block | {"input": {}}, json.dumps(block["input"]) if block["input"] else ""
        deltas = [{"type": "input_json_delta", "partial_json": text} for text in fragments(whole)]
    return [
        {"type": "content_block_start", "content_block": start},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]
