"""Fakes of other companies' Chat Completions servers, each with its own rules."""

import re
from itertools import pairwise

from tests.servers.base import Call, Json, Raw, Turn, fragments, require, sse
from tests.servers.gemini import PLACEHOLDER
from tests.servers.openai import OpenAIServer, check_reasoning_model, delta_chunk


class MistralServer(OpenAIServer):
    """Wants short ids, text in every reply, roles in order, and no field that it does not know."""

    model = "openai/mistral-test"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        super().check(path, headers, body)
        for field in ("seed", "max_completion_tokens"):
            require(field not in body, f"extra_forbidden: body.{field}", 422)
        roles = [message["role"] for message in body["messages"]]
        require(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after 'tool'")
        require(roles[-1] in ("user", "tool"), "Expected last role User or Tool")
        _check_alternation(body["messages"])
        for message in body["messages"]:
            _check_no_additions(message)
            if message["role"] == "assistant":
                said = message["content"] or message.get("tool_calls")
                require(said, "Assistant message must have either content or tool_calls")
            for made in message.get("tool_calls", ()):
                short = re.fullmatch(r"[a-zA-Z0-9]{9}", made["id"])
                require(short, f"Tool call id was {made['id']} but must have a length of 9.")

    def call_id(self, made: Call, position: int) -> str:
        return f"m{len(self.requests):05}{position:03}"

    def usage(self, turn: Turn) -> Json:
        return super().usage(turn) | {"num_cached_tokens": 4}

    def thoughts(self, turn: Turn) -> list[Json]:
        part = {"type": "thinking", "thinking": [{"type": "text", "text": turn.thought}]}
        return [{"content": [part]}] if turn.thought else []


class GemmaServer(OpenAIServer):
    """vLLM with a template that wants roles to alternate. Thoughts come between tags."""

    model = "openai/gemma-test"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        super().check(path, headers, body)
        _check_alternation(body["messages"])

    def listing(self, path: str) -> Json:
        models = [{"id": "other", "max_model_len": 1}, {"id": "gemma-test", "max_model_len": 8192}]
        return {"data": models} if path == "/v1/models" else None

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        text = f"<think>\n{turn.thought}\n</think>\n\n{turn.text}" if turn.thought else turn.text
        return super().render(Turn(text, turn.calls, "", turn.finish, turn.cut), path, body)


class DeepSeekServer(OpenAIServer):
    """Has JSON mode but no schemas, and wants `reasoning_content` back where there are tools."""

    model = "openai/deepseek-v4-test"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        wanted = body.get("response_format", {}).get("type")
        require(wanted != "json_schema", "This response_format type is unavailable now")
        super().check(path, headers, body)
        for message in body["messages"]:
            if message["role"] == "assistant" and "tools" in body:
                must = (
                    "The `reasoning_content` in the thinking mode must be passed back to the API."
                )
                require("reasoning_content" in message, must)


class GeminiChatServer(OpenAIServer):
    """Gemini's OpenAI endpoint, which signs a reply's first call and wants it signed after."""

    model = "openai/gemini-test"
    signature = "c2lnbmVk"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        super().check(path, headers, body)
        _check_calls_have_tools(body)
        for message in body["messages"]:
            for made in message.get("tool_calls", ())[:1]:
                signed = made.get("extra_content", {}).get("google", {}).get("thought_signature")
                require(
                    signed, "Function call is missing a thought_signature in functionCall parts."
                )
                require(signed in (self.signature, PLACEHOLDER), "Corrupted signature.")

    def calls(self, turn: Turn) -> list[Json]:
        calls = super().calls(turn)
        for made in calls[:1]:
            made["extra_content"] = {"google": {"thought_signature": self.signature}}
        return calls


class GroqServer(OpenAIServer):
    """Refuses other servers' fields, and gives a stream's usage under a key of its own."""

    model = "openai/llama-test"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        wanted = body.get("response_format", {}).get("type")
        require(
            wanted != "json_schema", "This model does not support response format `json_schema`"
        )
        super().check(path, headers, body)
        _check_calls_have_tools(body)
        for message in body["messages"]:
            _check_no_additions(message)

    def thoughts(self, turn: Turn) -> list[Json]:
        return [{"reasoning": piece} for piece in fragments(turn.thought)]

    def usage_chunk(self, turn: Turn) -> Json:
        return delta_chunk({}) | {"x_groq": {"usage": self.usage(turn)}}


class OpenRouterServer(OpenAIServer):
    """Streams reasoning in fragments, wants it back whole and signed, and states the cost."""

    model = "openai/anthropic/claude-test"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        super().check(path, headers, body)
        _check_calls_have_tools(body)
        for message in body["messages"]:
            require(message["role"] != "user" or _has_content(message), "Text must be non-empty.")
            for detail in message.get("reasoning_details", ()):
                intact = detail.get("signature") == f"signed {detail.get('text')}"
                require(intact, "Invalid `signature` in `thinking` block")
            for made in message.get("tool_calls", ()):
                require(re.fullmatch(r"[\w-]+", made["id"], re.ASCII), "Invalid tool_use.id")

    def error(self, failure: Json) -> Json:
        error = {"code": failure.status, "message": "Provider returned error"}
        return {"error": error | {"metadata": {"raw": failure.message}}}

    def usage(self, turn: Turn) -> Json:
        details = {"cached_tokens": 2, "cache_write_tokens": 3}
        return super().usage(turn) | {"cost": 0.25, "prompt_tokens_details": details}

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        plain = super().render(Turn(turn.text, turn.calls, "", turn.finish, turn.cut), path, body)
        detail = {"type": "reasoning.text", "index": 0}
        signed = detail | {"signature": f"signed {turn.thought}"}
        if not turn.thought:
            return plain
        if not body.get("stream"):
            message = plain.body["choices"][0]["message"]
            message["reasoning_details"] = [signed | {"text": turn.thought}]
            return plain
        pieces = [*(detail | {"text": piece} for piece in fragments(turn.thought)), signed]
        first = sse(*(delta_chunk({"reasoning_details": [piece]}) for piece in pieces))
        return Raw(iter([*first.body, *plain.body]), content_type=plain.content_type)


class AzureServer(OpenAIServer):
    """A deployment of GPT-5.6, whose name does not say so, at a URL with a query."""

    model = "openai/my-deployment"

    @property
    def env(self) -> dict[str, str]:
        return super().env | {"OPENAI_BASE_URL": f"{self.url}/v1/?api-version=2025-04-01"}

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        path, _, query = path.partition("?")
        require(query == "api-version=2025-04-01", "Resource not found", 404)
        require(headers.get("api-key") == self.key, "Access denied.", 401)
        super().check(path, headers, body)
        check_reasoning_model(body)


def _has_content(message: Json) -> bool:
    content = message["content"]
    return bool(content.strip() if isinstance(content, str) else content)


def _check_alternation(messages: Json) -> None:
    # As in the templates, calls and results take no turn.
    turns = [m["role"] for m in messages if m["role"] != "tool" and "tool_calls" not in m]
    turns = turns[1:] if turns[:1] == ["system"] else turns
    alternate = all(role == ("user", "assistant")[i % 2] for i, role in enumerate(turns))
    require(turns and alternate, "Conversation roles must alternate user/assistant/user/...")


def _check_no_additions(message: Json) -> None:
    for part in (message, *message.get("tool_calls", ())):
        for field in ("reasoning_content", "reasoning_details", "extra_content"):
            require(field not in part, f"property '{field}' is unsupported")


def _check_calls_have_tools(body: Json) -> None:
    calls = any("tool_calls" in message for message in body["messages"])
    require("tools" in body or not calls, "Tool calls need tools to be declared.")
