"""A fake of OpenAI's Responses API."""

import json
import re
from collections.abc import Iterator

from tests.servers.base import Json, Raw, Turn, fragments, require, sse
from tests.servers.openai import (
    NAME,
    OpenAIServer,
    arguments_text,
    check_image,
    check_pdf,
    check_schema,
    is_object,
)

_FIELDS = {
    *("model", "input", "instructions", "tools", "store", "include", "stream", "reasoning"),
    *("text", "max_output_tokens", "temperature", "top_p", "service_tier", "tool_choice"),
}


class ResponsesServer(OpenAIServer):
    """A model like GPT-5.6, which reasons before every reply, for an account that stores nothing.

    It refuses sampling, unpaired calls, and reasoning that is changed, another model's, or apart
    from the item that it led to. Another ResponsesServer accepts its reasoning, for the same model.
    """

    model = "openai-responses/gpt-5.6-test"

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        require(path == "/v1/responses", f"Invalid URL (POST {path})", 404)
        if self.key:
            require(headers.get("authorization") == f"Bearer {self.key}", "Incorrect API key.", 401)
        for field in body:
            require(field in _FIELDS, f"Unknown parameter: '{field}'.")
        require(body.get("store") is False, "This account stores nothing.")
        for field in ("temperature", "top_p"):
            unsupported = f"Unsupported parameter: '{field}' is not supported with this model."
            require(field not in body, unsupported)
        effort = body.get("reasoning", {}).get("effort")
        require(effort != "minimal", f"Unsupported value: '{effort}' is not supported.")
        for tool in body.get("tools", ()):
            require(NAME.fullmatch(tool["name"]), f"Invalid name {tool['name']!r}.")
            require(tool.get("strict") is False, "A tool is strict by default.")
            check_schema(tool["parameters"], f"function {tool['name']!r}")
        wanted = body.get("text", {}).get("format", {})
        if wanted.get("type") == "json_schema":
            require(NAME.fullmatch(wanted["name"]), "Invalid format name.")
            check_schema(wanted["schema"], "response_format")
        elif wanted:
            require("json" in json.dumps(body["input"]).lower(), "Input must have the word 'json'.")
        _check_items(body["input"], body["model"])

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        number = f"{self.url.rpartition(':')[2]}_{len(self.requests)}"
        reasoning: Json = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        if "reasoning.encrypted_content" in body.get("include", ()):
            reasoning["encrypted_content"] = _encrypted(reasoning["id"], body["model"])
        items = [reasoning]
        if turn.text:
            content = [{"type": "output_text", "text": turn.text, "annotations": []}]
            phase = "commentary" if turn.calls else "final_answer"
            said = {"type": "message", "id": f"msg_{number}", "role": "assistant", "phase": phase}
            items.append(said | {"status": "completed", "content": content})
        items += [
            {
                "type": "function_call",
                "id": f"fc_{number}.{position}",
                "call_id": self.call_id(made, position),
                "name": made.name,
                "arguments": arguments_text(made.arguments) or "",
                "status": "completed",
            }
            for position, made in enumerate(turn.calls)
        ]
        thinking = 3 if turn.thought else 0
        response = {
            "status": "incomplete" if turn.finish else "completed",
            "incomplete_details": {"reason": turn.finish} if turn.finish else None,
            "error": None,
            "output": items,
            "usage": {
                "input_tokens": 10,
                "output_tokens": 5 + thinking,
                "total_tokens": 15 + thinking,
                "output_tokens_details": {"reasoning_tokens": thinking},
            },
        }
        return reply(response, streamed=body.get("stream", False), cut=turn.cut)


def reply(response: Json, *, streamed: bool, cut: bool = False) -> Raw:
    """A response or its stream of events, for scripts that build their own."""
    if not streamed:
        return Raw(response)
    events = list(_events(response))
    return sse(*events[:-1]) if cut else sse(*events)


def _events(response: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for item in response["output"]:
        yield {"type": "response.output_item.added", "item": {"type": item["type"]}}
        for part in item.get("content", ()) if item["type"] == "message" else ():
            for piece in fragments(part.get("text", "")):
                yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": piece}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _encrypted(item_id: str, model: str) -> str:
    return f"gAAAA{item_id}{model}".encode().hex()


def _check_items(items: Json, model: str) -> None:
    require(items, "Invalid 'input': empty array.")
    ids = [item["id"] for item in items if "id" in item]
    require(len(set(ids)) == len(ids), "Duplicate item found.")
    called: list[str] = []
    unanswered: set[str] = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            require("summary" in item, "Missing required parameter: 'summary'.")
            require("encrypted_content" in item, f"Item with id '{item['id']}' not found.", 404)
            intact = item["encrypted_content"] == _encrypted(item["id"], model)
            require(intact, "The encrypted content could not be verified.")
            followed = _reply_of(following.get("id", "")) == _reply_of(item["id"])
            require(followed, f"Item '{item['id']}' lacks its required following item.")
        elif "id" in item:
            needed = f"rs_{_reply_of(item['id'])}"
            require(needed in ids, f"Item '{item['id']}' lacks its required 'reasoning' item.")
        if kind == "function_call":
            require(0 < len(item["call_id"]) <= 64, "Invalid 'call_id': wrong length.")
            require(item["call_id"] not in called, "Duplicate 'call_id'.")
            require(NAME.fullmatch(item["name"]), f"Invalid name {item['name']!r}.")
            require(is_object(item["arguments"]), "Arguments must be a JSON object as text.")
            called.append(item["call_id"])
            unanswered.add(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in unanswered, "No tool call found for function call output.")
            unanswered.remove(item["call_id"])
            _check_content(item["output"], "input")
        elif kind == "message":
            require(item["role"] == "assistant" or not unanswered, "No tool output found.")
            _check_content(item["content"], "output" if item["role"] == "assistant" else "input")
    require(not unanswered, "No tool output found for function call.")


def _reply_of(item_id: str) -> str:
    return re.sub(r"^[a-z]+_|\..*", "", item_id)


def _check_content(content: Json, side: str) -> None:
    for part in () if isinstance(content, str) else content:
        if part["type"] == f"{side}_image":
            check_image(part["image_url"])
        elif part["type"] == f"{side}_file":
            check_pdf(part)
        else:
            require(part["type"] == f"{side}_text", f"Invalid value: '{part['type']}'.")
