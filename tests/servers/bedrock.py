"""A fake of Amazon Bedrock's Converse API."""

import json
import re
import struct
from urllib.parse import unquote
from zlib import crc32

from tests.servers.anthropic import (
    NAME,
    check_conversation,
    check_output_schema,
    check_tool_schema,
    signature,
)
from tests.servers.base import Failure, Json, Raw, Script, Server, Turn, encode, fragments, require

_PATH = re.compile(r"/model/([^/]+)/converse(-stream)?")
_USAGE = {"inputTokens": 4, "cacheReadInputTokens": 4, "cacheWriteInputTokens": 2}


class BedrockServer(Server):
    """Takes Bedrock's own key, or a signed request. Its usage is that of the Messages fake."""

    key = "bedrock-test-0123456789"

    def __init__(
        self, script: Script = (), name: str = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    ) -> None:
        super().__init__(script)
        self.model = f"bedrock/{name}"

    @property
    def env(self) -> dict[str, str]:
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_REGION": "us-east-1",
            "AWS_BEARER_TOKEN_BEDROCK": self.key,
        }

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(_PATH.fullmatch(path), "UnknownOperationException", 404)
        given = headers.get("authorization", "")
        signed = re.match(r"AWS4-HMAC-SHA256 Credential=\w+/\d+/us-east-1/bedrock/", given)
        require(signed or given == f"Bearer {self.key}", "Authentication failed", 403)
        model, said = _model(path), json.dumps(body)
        points = said.count('"cachePoint"')
        require(points <= (4 if re.search("claude|nova", model) else 0), "Too many cache points")
        for block in body.get("system", ()):
            require("cachePoint" in block or block["text"].strip(), "The system field is blank.")
        tools = body.get("toolConfig", {}).get("tools", [])
        require(tools or '"toolUse"' not in said, "The toolConfig field must be defined.")
        for spec in (tool["toolSpec"] for tool in tools if "cachePoint" not in tool):
            require(NAME.fullmatch(spec["name"]) and spec.get("description") != "", "Invalid tool.")
            check_tool_schema(spec["inputSchema"]["json"])
        if wanted := body.get("outputConfig"):
            check_output_schema(
                json.loads(wanted["textFormat"]["structure"]["jsonSchema"]["schema"])
            )
        for message in body["messages"]:
            kinds = {kind for block in message["content"] for kind in block}
            require("text" in kinds or "document" not in kinds, "A document needs a text block.")
            if "llama" in model and "toolResult" in kinds:
                require(
                    len(kinds) == 1, "Conversation blocks and tool results cannot share a turn."
                )
        messages = [m | {"content": _blocks(m["content"])} for m in body["messages"]]
        thinking = body.get("additionalModelRequestFields", {}).get("thinking", {})
        limit = body.get("inferenceConfig", {}).get("maxTokens", 4096)
        check_conversation(messages, model, thinking, limit)

    def error(self, failure: Failure) -> Json:
        return {"message": failure.message}

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        blocks: list[Json] = []
        if turn.thought:
            thought = {"text": turn.thought, "signature": signature(_model(path), turn.thought)}
            blocks.append({"reasoningContent": {"reasoningText": thought}})
        if turn.text:
            blocks.append({"text": turn.text})
        for position, made in enumerate(turn.calls):
            use = {"toolUseId": self.call_id(made, position), "name": made.name}
            blocks.append({"toolUse": use | {"input": made.arguments or {}}})
        stop = {"stopReason": turn.finish or ("tool_use" if turn.calls else "end_turn")}
        output = 8 if turn.thought else 5
        usage = _USAGE | {"outputTokens": output, "totalTokens": 10 + output}
        metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
        if not path.endswith("-stream"):
            said = {"message": {"role": "assistant", "content": blocks}}
            return Raw({"output": said, **stop, **metadata})
        frames = [event("messageStart", {"role": "assistant"})]
        for index, block in enumerate(blocks):
            frames += [event(k, v | {"contentBlockIndex": index}) for k, v in _block_events(block)]
        if not turn.cut:
            frames += [event("messageStop", stop), event("metadata", metadata)]
        return event_stream(*frames)


def event_stream(*frames: bytes) -> Raw:
    return Raw(iter(frames), content_type="application/vnd.amazon.eventstream")


def event(name: str, payload: Json, kind: str = "event") -> bytes:
    """One frame of AWS's binary event stream. Its `kind` may be `exception`."""
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in named.items()
    )
    body = encode(payload)
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return frame + struct.pack(">I", crc32(frame))


def _model(path: str) -> str:
    return unquote(path.split("/")[2])


def _blocks(content: list[Json]) -> list[Json]:
    """Converse's blocks as Anthropic's, whose rules they share."""
    return [_block(block) for block in content if "cachePoint" not in block]


def _block(block: Json) -> Json:
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"json": value}:
            return {"type": "text", "text": json.dumps(value)}
        case {"reasoningContent": {"reasoningText": {"text": text, "signature": signed}}}:
            return {"type": "thinking", "thinking": text, "signature": signed}
        case {"toolUse": use}:
            return {"type": "tool_use", "id": use["toolUseId"], **use}
        case {"toolResult": result}:
            content = _blocks(result["content"])
            return {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": content}
        case {"image": {"format": kind}}:
            return {"type": "image", "source": {"media_type": f"image/{kind}"}}
        case {"document": {"format": kind}}:
            return {"type": "document", "source": {"media_type": f"application/{kind}"}}
    return {"type": str(block)}


def _block_events(block: Json) -> list[tuple[str, Json]]:
    start = []
    if "text" in block:
        deltas: list[Json] = [{"text": text} for text in fragments(block["text"])]
    elif use := block.get("toolUse"):
        named = {"toolUseId": use["toolUseId"], "name": use["name"]}
        start = [("contentBlockStart", {"start": {"toolUse": named}})]
        deltas = [{"toolUse": {"input": text}} for text in fragments(json.dumps(use["input"]))]
    else:
        thought = block["reasoningContent"]["reasoningText"]
        deltas = [{"reasoningContent": {"text": text}} for text in fragments(thought["text"])]
        deltas.append({"reasoningContent": {"signature": thought["signature"]}})
    middle = [("contentBlockDelta", {"delta": delta}) for delta in deltas]
    return [*start, *middle, ("contentBlockStop", {})]
