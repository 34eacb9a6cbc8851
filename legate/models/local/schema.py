"""Turns a JSON Schema into the one that llama.cpp's decoder, llguidance, is to enforce."""

import re

from legate.domain.values import Json
from legate.models.schemas import map_children

# One line, spaced as in prompts: a small model that may choose its whitespace can do so for ever.
_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_COMBINATORS = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties"}
# Look-arounds, word boundaries and back-references, any of which would void the whole grammar.
_UNENFORCEABLE = re.compile(r"\(\?<?[=!]|\\[bB1-9]")


def for_decoding(schema: dict[str, Json]) -> dict[str, Json]:
    """Remove a schema's unenforceable patterns, and forbid keys that it does not list."""
    return {**_closed(_enforceable(schema)), "x-guidance": _OPTIONS}


def _enforceable(schema: dict[str, Json]) -> dict[str, Json]:
    schema = map_children(schema, _enforceable)
    if _UNENFORCEABLE.search(schema.get("pattern", "")):
        del schema["pattern"]
    return schema


def _closed(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        schema[key] = {name: _closed(part) for name, part in schema[key].items()}
    for key in schema.keys() & {"items", "additionalProperties"}:
        schema[key] = _closed(schema[key])
    if "properties" not in schema:
        for key in schema.keys() & {"anyOf", "oneOf", "prefixItems"}:
            schema[key] = [_closed(part) for part in schema[key]]
    elif _lists_every_key(schema):
        schema.setdefault("additionalProperties", False)
    return schema


def _lists_every_key(schema: dict[str, Json]) -> bool:
    required = set(schema.get("required", ()))
    return _COMBINATORS.isdisjoint(schema) and required <= set(schema["properties"])
