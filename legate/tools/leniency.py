"""Correcting the slips that models make in a tool's arguments, by its JSON Schema.

The result depends on nothing else, so a call that was approved runs with the same values later.
"""

import json

from legate.domain.errors import ToolArgumentError
from legate.domain.schema_types import (
    options_of,
    read_as,
    takes_only_text,
    type_of,
    types_in,
    types_of,
)
from legate.domain.values import Json, to_json


def corrected(arguments: dict[str, Json], schema: dict[str, Json]) -> dict[str, Json]:
    """Read a list or an object given as JSON text, and drop null for an optional field."""
    meant = {}
    for name, value in arguments.items():
        types = types_of(name, schema)
        if isinstance(value, bool) and types in (["integer"], ["number"]):
            raise ToolArgumentError(f"{name}: Input should be a number, not true or false")
        if value is None and types and "null" not in types:
            if name not in schema.get("required", ()):
                continue
        elif isinstance(value, bool) and takes_only_text(types):
            value = to_json(value)
        elif isinstance(value, str) and {"array", "object"}.intersection(types):
            value = value if "string" in types else _read(name, value, types)
        elif isinstance(value, str) and _is_choice(schema.get("properties", {}).get(name), schema):
            value = converted(value, schema["properties"][name], schema)  # pydantic would not.
        meant[name] = _without_nulls(value, schema.get("properties", {}).get(name), schema)
    return meant


def converted(value: Json, schema: Json, root: dict[str, Json]) -> Json:
    """Convert between text, numbers and booleans at any depth, as pydantic does for a function."""
    options = options_of(schema, root)
    if isinstance(value, dict):
        return {key: converted(item, _property(options, key), root) for key, item in value.items()}
    if isinstance(value, list):
        return [converted(item, _item(options, at), root) for at, item in enumerate(value)]
    types = types_in(schema, root)
    if value is None or isinstance(value, bool) or not types or _fits(value, types):
        return value
    text = value if isinstance(value, str) else to_json(value).removesuffix(".0")
    meant = read_as(text, [name for name in types if name not in ("array", "object", "null")])
    if isinstance(meant, float) and meant.is_integer() and "number" not in types:
        meant = int(meant)
    is_scalar = isinstance(meant, str | int | float)
    return meant if is_scalar and _fits(meant, types) else value


def _without_nulls(value: Json, schema: Json, root: dict[str, Json]) -> Json:
    if not (isinstance(value, dict | list) and (options := options_of(schema, root))):
        return value
    if isinstance(value, list):
        return [_without_nulls(item, _item(options, at), root) for at, item in enumerate(value)]
    return {
        key: _without_nulls(item, _property(options, key), root)
        for key, item in value.items()
        if item is not None or not _null_means_omitted(options, key, root)
    }


def _null_means_omitted(options: list[Json], key: str, root: dict[str, Json]) -> bool:
    """True if the field is optional and cannot be null, in each object that the value may be."""
    objects = [each for each in options if "properties" in each or each.get("type") == "object"]
    for each in objects:
        types = types_in(each.get("properties", {}).get(key), root)
        if not types or "null" in types or key in each.get("required", ()):
            return False
    return bool(objects)


def _read(name: str, text: str, types: list[str]) -> Json:
    def check(pairs: list[tuple[str, Json]]) -> None:
        # Whoever approves the text might read the first value, while the tool got the last.
        if len(dict(pairs)) < len(pairs):
            raise ToolArgumentError(f"{name}: an object has the same key twice")

    value = read_as(text, types)
    if isinstance(value, dict | list):
        json.loads(text, object_pairs_hook=check)
    return value


def _is_choice(schema: Json, root: dict[str, Json]) -> bool:
    return any("enum" in option or "const" in option for option in options_of(schema, root))


def _fits(value: Json, types: list[str]) -> bool:
    return type_of(value) in types or (type_of(value) == "integer" and "number" in types)


def _property(options: list[Json], key: str) -> Json:
    named = [option["properties"][key] for option in options if key in option.get("properties", {})]
    return {"anyOf": named or [option.get("additionalProperties") for option in options]}


def _item(options: list[Json], at: int) -> Json:
    leading = [schema for option in options for schema in option.get("prefixItems", [])[at:][:1]]
    return {"anyOf": leading or [option.get("items") for option in options]}
