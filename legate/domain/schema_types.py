"""The JSON types that a tool's parameter takes, and reading text as one of them."""

from legate.domain.values import Json, read_json

_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "1"), True),
    **dict.fromkeys(("false", "f", "no", "0"), False),
}


def types_of(name: str, parameters: dict[str, Json]) -> list[str]:
    """None are named for a parameter that takes anything, or that is not declared."""
    return types_in(parameters.get("properties", {}).get(name), parameters)


def type_of(value: Json) -> str:
    return _TYPE_NAMES[type(value)]


def options_of(schema: Json, root: dict[str, Json], seen: tuple[str, ...] = ()) -> list[Json]:
    """List a schema and those that it combines, with references followed."""
    if not isinstance(schema, dict):
        return []
    if (reference := schema.get("$ref")) and reference not in seen:
        definitions = root.get("$defs") or root.get("definitions") or {}
        return options_of(definitions.get(reference.rpartition("/")[2]), root, (*seen, reference))
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    return [schema, *(option for part in parts for option in options_of(part, root, seen))]


def takes_only_text(types: list[str]) -> bool:
    return set(types) - {"null"} == {"string"}


def read_as(text: str, types: list[str]) -> Json:
    """The value that `text` spells for these types. The tool's own check refuses a wrong one."""
    value = read_json(text)
    if value is None and text != "null":
        value = text
    kind = _TYPE_NAMES[type(value)]
    if kind != "string" and (kind in types or (kind == "integer" and "number" in types)):
        return value
    if "boolean" in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    return text if "string" in types else value


def types_in(schema: Json, root: dict[str, Json], seen: tuple[str, ...] = ()) -> list[str]:
    if not isinstance(schema, dict):
        return []
    if (reference := schema.get("$ref")) and reference not in seen:
        definitions = root.get("$defs") or root.get("definitions") or {}
        return types_in(definitions.get(reference.rpartition("/")[2]), root, (*seen, reference))
    declared = schema.get("type", [])
    found = [declared] if isinstance(declared, str) else list(declared)
    for key in ("anyOf", "oneOf", "allOf"):
        found += [name for option in schema.get(key, ()) for name in types_in(option, root, seen)]
    return list(dict.fromkeys(found or [_TYPE_NAMES[type(v)] for v in schema.get("enum", ())]))
