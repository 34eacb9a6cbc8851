"""JSON Schemas rewritten into the forms that providers accept.

A rewritten schema may allow more than its original, against which values are still checked.
"""

from collections.abc import Callable
from urllib.parse import unquote

from legate.domain.messages import ModelError, ToolSpec
from legate.domain.values import Json

Schema = dict[str, Json]

_ONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_MANY = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not", "$ref")
_UNROLLINGS = 2
_MAX_PARTS = 10_000


def inlined(schema: Schema, owner: str) -> Schema:
    """Expand a schema's references. Recursion is unrolled twice, and then left open.

    Raises a ModelError that names `owner` if that cannot be done.
    """
    try:
        return _Inliner(schema).inline(schema, ("#",))
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"the schema of {owner} cannot be sent: {error}") from None


def object_root(schema: Schema, owner: str) -> Schema | None:
    """Rewrite a schema with one plain object at its root. None if it allows other values."""
    if schema.get("type") == "object" and not any(key in schema for key in _NOT_AT_ROOT):
        return {**schema, "properties": schema.get("properties", {})}
    return _as_object(inlined(schema, owner))


def parameters(tool: ToolSpec, *, inline: bool) -> Schema:
    """Return a tool's parameters as one object, or raise a ModelError that names the tool."""
    owner = f"the tool {tool.name!r}"
    schema = object_root(inlined(tool.parameters, owner) if inline else tool.parameters, owner)
    if schema is None:
        raise ModelError(f"the schema of {owner} cannot be sent: it does not describe an object")
    return with_items(schema)


def with_items(schema: Schema) -> Schema:
    """Add `items` to every array in a schema, as providers require."""
    schema = map_children(schema, with_items)
    return {"items": {}, **schema} if schema.get("type") == "array" else schema


def map_children(schema: Schema, convert: Callable[[Schema], Schema]) -> Schema:
    """Convert each subschema. Property names and example values are never taken for keywords."""

    def child(value: Json) -> Schema:
        return convert(value if isinstance(value, dict) else {})

    result = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            result[key] = {name: child(item) for name, item in value.items()}
        elif key in _MANY and isinstance(value, list):
            result[key] = [child(item) for item in value]
        elif key == "items" and isinstance(value, list):
            result |= {"prefixItems": [child(item) for item in value], "items": {}}
        elif key == "items" or (key in _ONE and isinstance(value, dict)):
            result[key] = child(value)
    return result


class _Inliner:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._parts = 0

    def inline(self, schema: Schema, path: tuple[str, ...]) -> Schema:
        self._parts += 1
        if self._parts > _MAX_PARTS:
            raise ValueError(f"it has over {_MAX_PARTS:,} parts once its references are expanded")
        own = {
            key: value
            for key, value in schema.items()
            if not key.startswith("$") and key not in ("definitions", "discriminator")
        }
        own = map_children(own, lambda child: self.inline(child, path))
        # Gemini and Ollama ignore `const`, and it is what tells a union's members apart.
        if type(own.get("const")) in (str, int, float):
            own["enum"] = [own.pop("const")]
        bases = own.pop("allOf", [])
        if "$ref" in schema:
            bases.append(self._expand(str(schema["$ref"]), path))
        for base in bases:
            own = _intersection(base, own)
        return own

    def _expand(self, reference: str, path: tuple[str, ...]) -> Schema:
        target = self._target(reference)
        if reference in path and len(path) - len(set(path)) >= _UNROLLINGS:
            kind: Schema = {key: target[key] for key in ("type", "title") if key in target}
            return {**kind, "description": "Nests further, in the same shape as above."}
        return self.inline(target, (*path, reference))

    def _target(self, reference: str) -> Schema:
        start, *steps = unquote(reference).split("/")
        target: Json = self._root if start == "#" else None
        for step in steps:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        if not isinstance(target, dict | bool):
            raise ValueError(f"its reference {reference!r} points to nothing within it")
        return target if isinstance(target, dict) else {}


def _intersection(base: Schema, own: Schema) -> Schema:
    both = base | own
    if "properties" in both:
        both["properties"] = base.get("properties", {}) | own.get("properties", {})
    if "required" in both:
        both["required"] = list(dict.fromkeys(base.get("required", []) + own.get("required", [])))
    return both


def _as_object(schema: Schema) -> Schema | None:
    """Merge a union of objects into one that has all their properties."""
    members = [_as_object(member) for member in schema.get("anyOf") or schema.get("oneOf") or []]
    objects = [member for member in members if member is not None]
    if schema.get("type", "object") != "object" or "enum" in schema or objects != members:
        return None
    choices: dict[str, list[Schema]] = {}
    for member in objects:
        for name, choice in member["properties"].items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    union: Schema = {
        "type": "object",
        "properties": {k: v[0] if len(v) == 1 else {"anyOf": v} for k, v in choices.items()},
    }
    if always := [k for k in choices if all(k in each.get("required", ()) for each in objects)]:
        union["required"] = always
    return _intersection(union, {k: v for k, v in schema.items() if k not in _NOT_AT_ROOT})
