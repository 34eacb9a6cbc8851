"""JSON Schemas that hold a model's reply to a strategy's form.

They use only keywords that every provider can decode under, and so allow more than a tool's own
schema does. Arguments are checked against that one before the tool runs.
"""

from collections.abc import Sequence

from legate.domain.messages import ToolSpec
from legate.domain.values import Json

Schema = dict[str, Json]

_REFERENCE = {"type": "string", "pattern": r"^\{\{step[0-9]+(\.[A-Za-z0-9_-]+)*\}\}$"}


def action_schema(tools: Sequence[ToolSpec], output: Schema | None) -> Schema:
    """The JSON Schema of a reply that is either one tool call or the answer."""
    return {"anyOf": [*(_call(tool, references=False) for tool in tools), _answer(output)]}


def plan_schema(tools: Sequence[ToolSpec], output: Schema | None, more: bool = False) -> Schema:
    """The JSON Schema of a plan or an answer. With `more`, a plan may ask to plan again."""
    step = {"anyOf": [_call(tool, references=True) for tool in tools]}
    plan = _object({"steps": {"type": "array", "items": step, "minItems": 1}})
    if more:
        plan["properties"]["more"] = {"type": "boolean"}
    return {"anyOf": [plan, _answer(output)]}


def _answer(output: Schema | None) -> Schema:
    return _object({"answer": _simplify(output, False) if output else {"type": "string"}})


def _call(tool: ToolSpec, references: bool) -> Schema:
    arguments = _simplify(tool.parameters | {"type": "object"}, references)
    arguments.pop("anyOf", None)
    call = _object({"tool": {"type": "string", "enum": [tool.name]}, "arguments": arguments})
    if references:
        call["properties"]["reason"] = {"type": "string"}
    return call


def _object(properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _simplify(schema: Json, references: bool) -> Schema:
    if not isinstance(schema, dict):
        return {}

    def member(inner: Json) -> Schema:
        simple = _simplify(inner, references)
        takes_any_text = simple in ({}, {"type": "string"})
        return {"anyOf": [simple, _REFERENCE]} if references and not takes_any_text else simple

    simple = {key: schema[key] for key in ("type", "enum") if key in schema}
    if "const" in schema:
        simple["enum"] = [schema["const"]]
    if "properties" in schema:
        simple["properties"] = {name: member(p) for name, p in schema["properties"].items()}
        simple["required"] = [n for n in schema.get("required", ()) if n in schema["properties"]]
        simple["additionalProperties"] = bool(schema.get("additionalProperties"))
    if "items" in schema:
        simple["items"] = member(schema["items"])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        simple["anyOf"] = [_simplify(option, references) for option in options]
    return simple
