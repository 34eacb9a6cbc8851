"""The ways to ask a model for JSON that fits a schema, best first."""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic_ai.exceptions import ModelRequestRejectedError

from legate.domain.messages import ModelError, Request
from legate.domain.values import Json, to_json
from legate.models import schemas
from legate.models.providers.target import Target
from legate.models.schemas import Schema

_OUTPUT = "the output"
_REFUSAL = re.compile(
    r"response.?format|output.?(config|format)|text.?format|json.?(schema|object|mode)"
    r"|structured.output|schema|grammar",
    re.IGNORECASE,
)
_ANNOTATIONS = {"title", "description", "default"}
_KEYWORDS = {"type", "enum", "items", "properties", "required", "additionalProperties"}


@dataclass(frozen=True)
class Format:
    """A server holds a reply to a `schema`, or only to being a JSON `object`, or to nothing."""

    kind: Literal["schema", "object", "text"]
    schema: Schema | None = None

    def system(self, request: Request) -> str:
        """Return the system prompt, with the schema if the server will not show it to the model."""
        if request.output_schema is None or self.kind == "schema":
            return request.system
        schema = to_json(request.output_schema)
        # A server's JSON mode refuses a prompt that lacks the word.
        if schema in request.system and "JSON" in request.system:
            return request.system
        ask = f"Reply with only JSON that fits this JSON Schema:\n{schema}"
        return f"{request.system}\n\n{ask}".lstrip()

    def response_format(self) -> dict[str, Json]:
        """Return the field of Chat Completions that asks for this format."""
        if self.kind == "schema":
            spec = {"name": "output", "schema": self.schema, "strict": False}
            return {"response_format": {"type": "json_schema", "json_schema": spec}}
        return {"response_format": {"type": "json_object"}} if self.kind == "object" else {}


def formats(request: Request, target: Target) -> list[Format]:
    """List the formats that the model may take, best first."""
    found = []
    # Servers hold a reply only to an object, and then it could not be a call.
    wanted = None if request.tools else request.output_schema
    if wanted and (root := schemas.object_root(schemas.inlined(wanted, _OUTPUT), _OUTPUT)):
        fits = _is_closed(root) or not (target.is_claude or target.has_blocks)
        if fits and target.profile["supports_json_schema_output"]:
            found.append(Format("schema", schemas.with_items(root)))
        if target.profile["supports_json_object_output"] and not target.has_blocks:
            found.append(Format("object"))
    return [*found, Format("text")]


def is_refusal(error: ModelError) -> bool:
    """True if the request failed for the format that it asked for."""
    if error.status is None:
        # Pydantic AI knows Claude's limits on a schema, and checks them before it sends.
        return isinstance(error.__cause__, ModelRequestRejectedError)
    refused = error.status in (400, 404, 422) and not (error.retryable or error.overflow)
    return refused and bool(_REFUSAL.search(str(error)))


def _is_closed(schema: Schema) -> bool:
    """True if Claude and Bedrock take a schema as it is: few keywords, and no open object."""
    keywords = schema.keys() - _ANNOTATIONS
    if keywords == {"anyOf"}:
        return all(map(_is_closed, schema["anyOf"]))
    if not keywords <= _KEYWORDS or not isinstance(schema.get("type"), str):
        return False
    if schema["type"] == "object":
        members = schema.get("properties", {}).values()
        return schema.get("additionalProperties") is False and all(map(_is_closed, members))
    return schema["type"] != "array" or _is_closed(schema.get("items", {}))
