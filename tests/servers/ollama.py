"""A fake of Ollama's chat API."""

from collections.abc import Sequence

from tests.servers.base import Failure, Json, Raw, Script, Server, Turn, encode, fragments, require


class OllamaServer(Server):
    """Has one model, which can do what `capabilities` says.

    It refuses what Ollama cannot parse, and tools for a model without them. It also refuses what
    Ollama would drop in silence: old messages, a property's `$ref`, and such a model's calls.
    `shown` counts the requests to /api/show, which `requests` leaves out.
    """

    model = "ollama/tiny:1b"

    def __init__(
        self, script: Script = (), *, capabilities: Sequence[str] = ("completion", "tools")
    ) -> None:
        super().__init__(script)
        self.capabilities = capabilities
        self.shown = 0
        self.parameters = ""
        self.model_info = {"general.architecture": "llama", "llama.context_length": 131_072}

    @property
    def env(self) -> dict[str, str]:
        return {"OLLAMA_HOST": self.url.removeprefix("http://")}

    def answer(self, path: str, headers: dict[str, str], body: Json) -> Raw:
        if path != "/api/show":
            return super().answer(path, headers, body)
        self.shown += 1
        if f"ollama/{body['model']}" != self.model:
            return Raw({"error": f"model '{body['model']}' not found"}, 404)
        details = {"parameters": self.parameters, "model_info": self.model_info}
        return Raw({"capabilities": list(self.capabilities), **details})

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(path == "/api/chat", "404 page not found", 404)
        require(f"ollama/{body['model']}" == self.model, f"model '{body['model']}' not found", 404)
        require(isinstance(body.get("format", {}), dict), "invalid format")
        told = body.get("options", {}).get("num_ctx") and body.get("truncate") is False
        require(told, "old messages would be dropped")
        require(not body.get("think") or "thinking" in self.capabilities, "cannot think")
        for message in body["messages"]:
            require("images" not in message or "vision" in self.capabilities, "cannot see")
        native = "tools" in self.capabilities
        for tool in body.get("tools", []):
            require(native, f"{body['model']} does not support tools")
            for schema in tool["function"]["parameters"].get("properties", {}).values():
                require(isinstance(schema, dict), "json: cannot unmarshal into ToolProperty")
                require("$ref" not in schema, "a property's $ref would be dropped")
        unanswered: list[Json] = []
        for message in body["messages"]:
            require(isinstance(message["content"], str), "json: cannot unmarshal into string")
            if message["role"] == "tool":
                answered = message.get("tool_name"), message.get("tool_call_id")
                require(unanswered and unanswered.pop(0) == answered, "a result answers no call")
                continue
            require(not unanswered, "a call has no result")
            for made in message.get("tool_calls", []):
                require(native, "calls would be dropped by this model's template")
                require(isinstance(made["function"]["arguments"], dict), "json: cannot unmarshal")
                unanswered.append((made["function"]["name"], made.get("id")))
            require(len(set(unanswered)) == len(unanswered), "duplicate call id")
        require(not unanswered, "a call has no result")

    def error(self, failure: Failure) -> Json:
        return {"error": failure.message, **failure.fields}

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        calls = [
            {
                "id": self.call_id(made, index),
                "function": {"index": index, "name": made.name, "arguments": made.arguments},
            }
            for index, made in enumerate(turn.calls)
        ]
        end = {
            "done": True,
            "done_reason": turn.finish or "stop",
            "prompt_eval_count": 10,
            "eval_count": 8 if turn.thought else 5,
        }
        if not body.get("stream", True):
            return Raw(_chunk(content=turn.text, thinking=turn.thought, tool_calls=calls) | end)
        chunks = [_chunk(thinking=piece) for piece in fragments(turn.thought)]
        chunks += [_chunk(content=piece) for piece in fragments(turn.text)]
        chunks += [_chunk(tool_calls=[made]) for made in calls]
        return ndjson(*chunks) if turn.cut else ndjson(*chunks, _chunk() | end)


def ndjson(*chunks: Json) -> Raw:
    """A stream, for scripts that build their own."""
    return Raw((encode(chunk) + b"\n" for chunk in chunks), content_type="application/x-ndjson")


def _chunk(**fields: Json) -> Json:
    given = {key: value for key, value in fields.items() if value}
    return {"message": {"role": "assistant", "content": "", **given}, "done": False}
