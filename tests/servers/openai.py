"""A fake of OpenAI's Chat Completions API."""

import json
import re
from itertools import zip_longest

from tests.servers.base import (
    Failure,
    Json,
    Raw,
    Script,
    Server,
    Turn,
    fragments,
    require,
    sse,
    subschemas,
)

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class OpenAIServer(Server):
    """Refuses unpaired calls, repeated ids in a message, bad names and unsupported schemas.

    With `key=None` it asks for no key. A turn's `thought` is sent as `reasoning_content`.
    """

    model = "openai/gpt-test"

    def __init__(self, script: Script = (), *, key: str | None = "sk-test-0123456789") -> None:
        super().__init__(script)
        self.key = key

    @property
    def env(self) -> dict[str, str]:
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": self.key or ""}

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(path == "/v1/chat/completions", f"Invalid URL (POST {path})", 404)
        if self.key:
            require(headers.get("authorization") == f"Bearer {self.key}", "Incorrect API key.", 401)
        require(body.get("model"), "You must provide a model parameter.")
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream.")
        require(body.get("tools") != [], "Invalid 'tools': empty array.")
        functions = [tool["function"] for tool in body.get("tools", [])]
        require(len({f["name"] for f in functions}) == len(functions), "Duplicate function name.")
        for function in functions:
            require(NAME.fullmatch(function["name"]), f"Invalid name {function['name']!r}.")
            check_schema(function["parameters"], f"function {function['name']!r}")
        wanted = body.get("response_format", {})
        if wanted.get("type") == "json_schema":
            require(NAME.fullmatch(wanted["json_schema"]["name"]), "Invalid response_format name.")
            check_schema(wanted["json_schema"]["schema"], "response_format")
        elif wanted:
            said = json.dumps(body["messages"]).lower()
            require("json" in said, "'messages' must contain the word 'json'.")
        if body["model"].startswith("gpt-5.6"):
            check_reasoning_model(body)
        _check_messages(body.get("messages"))

    def error(self, failure: Failure) -> Json:
        error = {"message": failure.message, "type": "api_error", "param": None, "code": None}
        return {"error": {**error, **failure.fields}}

    def calls(self, turn: Turn) -> list[Json]:
        return [
            {
                "id": self.call_id(made, position),
                "type": "function",
                "function": {"name": made.name, "arguments": arguments_text(made.arguments)},
            }
            for position, made in enumerate(turn.calls)
        ]

    def thoughts(self, turn: Turn) -> list[Json]:
        """The deltas that carry a turn's thought."""
        return [{"reasoning_content": piece} for piece in fragments(turn.thought)]

    def usage(self, turn: Turn) -> Json:
        thinking = 3 if turn.thought else 0
        return {
            "prompt_tokens": 10,
            "completion_tokens": 5 + thinking,
            "total_tokens": 15 + thinking,
            "completion_tokens_details": {"reasoning_tokens": thinking},
        }

    def usage_chunk(self, turn: Turn) -> Json:
        return {"object": "chat.completion.chunk", "choices": [], "usage": self.usage(turn)}

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        calls, thoughts = self.calls(turn), self.thoughts(turn)
        finish = turn.finish or ("tool_calls" if calls else "stop")
        if not body.get("stream"):
            message: Json = {"role": "assistant", "content": turn.text or None, "refusal": None}
            message |= {"tool_calls": calls} if calls else {}
            message |= {
                key: turn.thought for delta in thoughts for key in delta if key != "content"
            }
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return Raw(
                {"object": "chat.completion", "choices": [choice], "usage": self.usage(turn)}
            )
        chunks = [delta_chunk(delta) for delta in _deltas(thoughts, turn.text, calls)]
        if turn.cut:
            return sse(*chunks)
        chunks.append(delta_chunk({}, finish))
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(self.usage_chunk(turn))
        return sse(*chunks, b"[DONE]")


def delta_chunk(delta: Json, finish: str | None = None) -> Json:
    """One event of a stream, for scripts that build their own with `sse`."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "choices": [choice], "usage": None}


def arguments_text(arguments: Json) -> str | None:
    return json.dumps(arguments) if isinstance(arguments, dict) else arguments


def _deltas(thoughts: list[Json], text: str, calls: list[Json]) -> list[Json]:
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += thoughts
    deltas += [{"content": piece} for piece in fragments(text)]
    streams = [
        [
            {**made, "index": index, "function": {**made["function"], "arguments": ""}},
            *(
                {"index": index, "function": {"arguments": piece}}
                for piece in fragments(made["function"]["arguments"] or "")
            ),
        ]
        for index, made in enumerate(calls)
    ]
    # Parallel calls are interleaved: only the index tells whose a fragment is.
    return deltas + [{"tool_calls": [f]} for row in zip_longest(*streams) for f in row if f]


def check_schema(schema: Json, owner: str) -> None:
    invalid = f"Invalid schema for {owner}:"
    require(schema.get("type") == "object", f"{invalid} schema must have type 'object'.")
    require("properties" in schema, f"{invalid} object schema missing properties.")
    for key in ("oneOf", "anyOf", "allOf", "enum", "not"):
        require(key not in schema, f"{invalid} schema must not have {key!r} at the top level.")
    for part in subschemas(schema):
        require(isinstance(part, dict | bool), f"{invalid} {part} is not of type 'object'.")
        if isinstance(part, dict) and part.get("type") == "array":
            require("items" in part, f"{invalid} array schema missing items.")


def check_reasoning_model(body: Json) -> None:
    """Refuse what GPT-5.6 refuses over Chat Completions."""
    require(
        "tools" not in body or body.get("reasoning_effort") == "none",
        "Function tools with reasoning_effort are not supported for gpt-5.6 in"
        " /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort"
        " to 'none'.",
    )
    require(
        "max_tokens" not in body,
        "Unsupported parameter: 'max_tokens' is not supported with this model."
        " Use 'max_completion_tokens' instead.",
    )
    require("temperature" not in body, "Unsupported value: 'temperature' does not support that.")


def check_image(url: str) -> None:
    require(re.match(r"data:image/(png|jpeg|gif|webp);base64,.", url), "Unsupported image.")


def check_pdf(file: Json) -> None:
    is_pdf = file["file_data"].startswith("data:application/pdf;base64,")
    require(is_pdf and file["filename"].endswith(".pdf"), "The file type is not supported.")


def _check_parts(parts: Json) -> None:
    for part in parts:
        if part["type"] == "image_url":
            check_image(part["image_url"]["url"])
        elif part["type"] == "file":
            check_pdf(part["file"])
        elif part["type"] == "input_audio":
            require(part["input_audio"]["format"] in ("wav", "mp3"), "Invalid audio format.")
        else:
            require(part["type"] == "text" and part["text"], "Invalid content part.")


def _check_messages(messages: Json) -> None:
    require(messages, "Invalid 'messages': empty array.")
    unanswered: list[str] = []
    unpaired = "An assistant message with 'tool_calls' must be followed by a tool message for each."
    for message in messages:
        role, calls = message["role"], message.get("tool_calls")
        require(role in ("system", "user", "assistant", "tool"), f"Invalid role {role!r}.")
        if role == "user" and isinstance(message.get("content"), list):
            _check_parts(message["content"])
        else:
            require(calls or isinstance(message.get("content"), str), "Invalid 'content'.")
        require(calls != [], "Invalid 'tool_calls': empty array.")
        if role == "tool":
            require(message.get("tool_call_id") in unanswered, "A tool message answers no call.")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, unpaired)
        for made in calls or ():
            function = made["function"]
            require(made["id"] and made["id"] not in unanswered, "Empty or duplicate call id.")
            require(len(made["id"]) <= 40, "Invalid 'tool_calls.id': string too long.")
            require(NAME.fullmatch(function["name"]), f"Invalid name {function['name']!r}.")
            require(is_object(function["arguments"]), "Arguments must be a JSON object as text.")
            unanswered.append(made["id"])
    require(not unanswered, unpaired)


def is_object(text: Json) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False
