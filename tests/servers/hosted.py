"""Fakes of the hosted services that speak Chat Completions, each in its own dialect."""

import json
import re

from tests.servers.anthropic import NAME, check_output_schema, signature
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

_HEAD = {"id": "chat-1", "created": 1, "model": "served", "provider": "Upstream"}


class HostedServer(Server):
    """The rules that the dialects share. Of a turn's 10 input tokens, 4 are read from the cache."""

    provider: str
    default: str
    base = ""
    """The path of the provider's base URL."""
    route = "/chat/completions"
    key = "hosted-test-0123456789"
    formats: tuple[str, ...] = ("json_schema", "json_object")
    parts: tuple[str, ...] = ("text", "image_url")
    message_fields = frozenset({"role", "content", "tool_calls", "tool_call_id"})

    def __init__(self, script: Script = (), name: str = "") -> None:
        super().__init__(script)
        self.model = f"{self.provider}/{name or self.default}"

    @property
    def env(self) -> dict[str, str]:
        prefix = self.provider.upper()
        return {f"{prefix}_BASE_URL": self.url + self.base, f"{prefix}_API_KEY": self.key}

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(path == self.base + self.route, f"Invalid URL (POST {path})", 404)
        key = headers.get("api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        require(key == self.key, "Invalid API key.", 401)
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream.")
        require(body.get("tools") != [], "Invalid 'tools': empty array.")
        require(body.get("tools") or not body.get("tool_choice"), "tool_choice needs tools.")
        for function in (tool["function"] for tool in body.get("tools", ())):
            require(NAME.fullmatch(function["name"]), f"Invalid name {function['name']!r}.")
            require(not function.get("strict"), "A strict schema must be closed.")
            _check_schema(function["parameters"])
        if wanted := body.get("response_format"):
            self.check_format(wanted, body)
        messages = body["messages"]
        messages = messages[1:] if messages[0]["role"] == "system" else messages
        _check_order(messages, has_tools=bool(body.get("tools")))
        for message in messages:
            require(message.keys() <= self.message_fields, f"Unsupported field in {message.keys()}")
            content = message.get("content")
            require(content or message.get("tool_calls"), "A message must have content.")
            if isinstance(content, list):
                allowed = self.parts if message["role"] == "user" else ("text", "thinking")
                require(all(part["type"] in allowed for part in content), "Unsupported content.")
        self.check_dialect(messages, body)

    def check_format(self, wanted: Json, body: Json) -> None:
        require(wanted["type"] in self.formats, "This response_format type is unavailable now")
        require(not body.get("tools"), "response_format cannot be combined with tools.")
        if wanted["type"] == "json_object":
            said = json.dumps(body["messages"]).lower()
            require("json" in said, "Prompt must contain the word 'json' to use this mode.")
        else:
            require(not wanted["json_schema"].get("strict"), "Strict mode needs closed objects.")
            _check_schema(wanted["json_schema"]["schema"])

    def check_dialect(self, messages: list[Json], body: Json) -> None:
        """Raise Refused where only this provider would refuse."""

    def error(self, failure: Failure) -> Json:
        return {"error": {"message": failure.message, "type": "error", **failure.fields}}

    def thought(self, text: str, body: Json) -> list[Json]:
        """The deltas that carry a thought."""
        return [{"reasoning_content": piece} for piece in fragments(text)]

    def whole_thought(self, turn: Turn, body: Json) -> Json:
        return {"reasoning_content": turn.thought}

    def usage(self, thinking: int) -> Json:
        return {
            "prompt_tokens": 10,
            "completion_tokens": 5 + thinking,
            "total_tokens": 15 + thinking,
            "prompt_tokens_details": {"cached_tokens": 4},
            "completion_tokens_details": {"reasoning_tokens": thinking},
        }

    def last_chunk(self, finish: str, usage: Json, body: Json) -> Json:
        asked = body.get("stream_options", {}).get("include_usage")
        return chunk({}, finish) | ({"usage": usage} if asked else {})

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        calls = [
            {
                "index": position,
                "id": self.call_id(made, position),
                "type": "function",
                "function": {"name": made.name, "arguments": _arguments(made.arguments)},
            }
            for position, made in enumerate(turn.calls)
        ]
        finish = turn.finish or ("tool_calls" if calls else "stop")
        usage = self.usage(3 if turn.thought else 0)
        if not body.get("stream"):
            message = {"role": "assistant", "content": turn.text, "tool_calls": calls or None}
            message |= self.whole_thought(turn, body) if turn.thought else {}
            choice = {"index": 0, "message": message, "finish_reason": finish}
            choices = [choice | {"native_finish_reason": finish}]
            return Raw({**_HEAD, "object": "chat.completion", "choices": choices, "usage": usage})
        deltas = [{"role": "assistant", "content": ""}]
        deltas += self.thought(turn.thought, body) if turn.thought else []
        deltas += [{"content": piece} for piece in fragments(turn.text)]
        deltas += [{"tool_calls": [piece]} for made in calls for piece in self.call_pieces(made)]
        ending = [] if turn.cut else [self.last_chunk(finish, usage, body), b"[DONE]"]
        return sse(*map(chunk, deltas), *ending)

    def call_pieces(self, made: Json) -> list[Json]:
        function = made["function"]
        rest = [{"arguments": text} for text in fragments(function["arguments"])]
        first = made | {"function": function | {"arguments": ""}}
        return [first, *({"index": made["index"], "function": piece} for piece in rest)]


class OpenRouterServer(HostedServer):
    """Has the rules of whichever company's model it is asked for."""

    provider, default, base = "openrouter", "anthropic/claude-haiku-4.5", "/api/v1"
    parts = ("text", "image_url", "file", "input_audio")
    message_fields = HostedServer.message_fields | {"reasoning", "reasoning_details"}

    def check_format(self, wanted: Json, body: Json) -> None:
        super().check_format(wanted, body)
        if "claude" in body["model"] and wanted["type"] == "json_schema":
            check_output_schema(wanted["json_schema"]["schema"])

    def check_dialect(self, messages: list[Json], body: Json) -> None:
        model = body["model"]
        require(json.dumps(body).count('"cache_control"') <= 4, "At most 4 with cache_control")
        if model.startswith("mistralai/"):
            _check_mistral(messages)
        for message in messages:
            details = message.get("reasoning_details", [])
            for detail in details:
                if detail["type"] == "reasoning.text":
                    intact = detail.get("signature") == signature(model, detail["text"])
                    require(intact, "Invalid `signature` in `thinking` block")
            if "gemini" in model and message.get("tool_calls"):
                require(details, "Function call is missing a thought_signature.")
            for made in message.get("tool_calls", ()) if "claude" in model else ():
                require(NAME.fullmatch(made["id"]), "tool_use.id: String should match pattern")

    def thought(self, text: str, body: Json) -> list[Json]:
        pieces = [{"text": piece} for piece in fragments(text)]
        pieces.append({"signature": signature(body["model"], text)})
        return [{"reasoning_details": [_detail(piece)]} for piece in pieces]

    def whole_thought(self, turn: Turn, body: Json) -> Json:
        signed = {"text": turn.thought, "signature": signature(body["model"], turn.thought)}
        return {"reasoning": turn.thought, "reasoning_details": [_detail(signed)]}

    def usage(self, thinking: int) -> Json:
        details = {"cached_tokens": 4, "cache_write_tokens": 2}
        return super().usage(thinking) | {"cost": 0.25, "prompt_tokens_details": details}


class DeepSeekServer(HostedServer):
    provider, default = "deepseek", "deepseek-reasoner"
    formats, parts = ("json_object",), ("text",)
    message_fields = HostedServer.message_fields | {"reasoning_content"}

    def check_dialect(self, messages: list[Json], body: Json) -> None:
        require("max_completion_tokens" not in body, "The limit is max_tokens.")
        for message in messages:
            given = "reasoning_content" in message or not message.get("tool_calls")
            require(given, "The `reasoning_content` in the thinking mode must be passed back.")

    def usage(self, thinking: int) -> Json:
        cache = {"prompt_cache_hit_tokens": 4, "prompt_cache_miss_tokens": 6}
        return super().usage(thinking) | cache


class GroqServer(HostedServer):
    provider, default = "groq", "meta-llama/llama-4-scout-17b-16e-instruct"
    route = "/openai/v1/chat/completions"

    def thought(self, text: str, body: Json) -> list[Json]:
        return [{"reasoning": piece} for piece in fragments(text)]

    def whole_thought(self, turn: Turn, body: Json) -> Json:
        return {"reasoning": turn.thought}

    def last_chunk(self, finish: str, usage: Json, body: Json) -> Json:
        return chunk({}, finish) | {"x_groq": {"id": "req_1", "usage": usage}}


class MistralServer(HostedServer):
    provider, default, route = "mistral", "mistral-medium-latest", "/v1/chat/completions"
    parts = ("text", "image_url", "document_url")
    message_fields = HostedServer.message_fields | {"prefix"}

    def check_dialect(self, messages: list[Json], body: Json) -> None:
        extra = {"seed", "stream_options", "max_completion_tokens"} & body.keys()
        require(not extra, "Extra inputs are not permitted", 422)
        _check_mistral(messages)

    def error(self, failure: Failure) -> Json:
        return {"object": "error", "message": failure.message, "type": "error", **failure.fields}

    def call_id(self, made: Json, position: int) -> str:
        return f"m{len(self.requests):05}{position:03}" if made.id is None else made.id

    def call_pieces(self, made: Json) -> list[Json]:
        return [made]

    def thought(self, text: str, body: Json) -> list[Json]:
        return [{"content": [_thinking(piece)]} for piece in fragments(text)]

    def whole_thought(self, turn: Turn, body: Json) -> Json:
        return {"content": [_thinking(turn.thought), {"type": "text", "text": turn.text}]}

    def usage(self, thinking: int) -> Json:
        counts = super().usage(thinking)
        del counts["prompt_tokens_details"]
        return counts | {"num_cached_tokens": 4}

    def last_chunk(self, finish: str, usage: Json, body: Json) -> Json:
        return chunk({}, finish) | {"usage": usage}


class AzureServer(HostedServer):
    """Is reached at an address with `?api-version=`, as Azure's portal shows it."""

    provider, default = "azure", "gpt-4o"
    message_fields = HostedServer.message_fields | {"reasoning_content"}

    def __init__(self, script: Script = (), name: str = "") -> None:
        super().__init__(script, name)
        deployment = f"/openai/deployments/{name or self.default}"
        self.route = f"{deployment}/chat/completions?api-version=2024-10-21"

    @property
    def env(self) -> dict[str, str]:
        endpoint = f"{self.url}/?api-version=2024-10-21"
        return {"AZURE_OPENAI_ENDPOINT": endpoint, "AZURE_OPENAI_API_KEY": self.key}

    def check_dialect(self, messages: list[Json], body: Json) -> None:
        needs_responses = re.match(r"gpt-(5\.6|6)", body["model"]) and body.get("tools")
        require(not needs_responses, "Function tools are supported only in /v1/responses.")
        ids = [made["id"] for message in messages for made in message.get("tool_calls", ())]
        require(all(len(each) <= 40 for each in ids), "Invalid id: string too long.")


class AzureResponsesServer(AzureServer):
    """A deployment that takes tools only through Responses. Its script holds `Raw` steps."""

    default = "gpt-5.6"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(path == "/openai/v1/responses", "Resource not found", 404)
        require(headers.get("api-key") == self.key, "Invalid API key.", 401)


def chunk(delta: Json, finish: str | None = None) -> Json:
    """One event of a stream, for scripts that build their own with `sse`."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {**_HEAD, "object": "chat.completion.chunk", "choices": [choice]}


def _arguments(arguments: Json) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {})


def _detail(fields: Json) -> Json:
    return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, **fields}


def _thinking(text: str) -> Json:
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def _check_schema(schema: Json) -> None:
    at_root = {"oneOf", "anyOf", "allOf", "enum", "not"} & schema.keys()
    require(schema.get("type") == "object" and not at_root, "The root must be a plain object.")
    for part in subschemas(schema):
        if isinstance(part, dict) and part.get("type") == "array":
            require("items" in part, "An array is missing items.")


def _check_order(messages: list[Json], has_tools: bool) -> None:
    roles = "".join(message["role"][0] for message in messages)
    in_order = re.fullmatch(r"u(a(t+u?|u))*", roles)
    require(in_order, "Conversation roles must alternate user/assistant/user/assistant/...")
    seen: set[str] = set()
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "A tool message answers no call.")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, "Not the same number of function calls and responses")
        for made in message.get("tool_calls") or ():
            require(has_tools, "Tool choice is none, but model called a tool")
            require(made["id"] and made["id"] not in seen, "Empty or duplicate call id.")
            require(NAME.fullmatch(made["function"]["name"]), "Invalid function name.")
            arguments = json.loads(made["function"]["arguments"])
            require(isinstance(arguments, dict), "Arguments must be a JSON object.")
            seen.add(made["id"])
            unanswered.append(made["id"])
    require(not unanswered, "Not the same number of function calls and responses")


def _check_mistral(messages: list[Json]) -> None:
    roles = "".join(message["role"][0] for message in messages)
    require("tu" not in roles, "Unexpected role 'user' after role 'tool'")
    for made in (made for message in messages for made in message.get("tool_calls") or ()):
        nine = re.fullmatch(r"[A-Za-z0-9]{9}", made["id"])
        require(nine, f"Tool call id was {made['id']} but must be a-z, A-Z, 0-9, of length 9.")
