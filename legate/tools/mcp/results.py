"""Convert an MCP tool's result to text or JSON."""

from mcp import types

from legate.domain.values import Json, read_json, to_json


def value_of(result: types.CallToolResult) -> Json:
    """Return a result's text or its structured content, or both if they differ."""
    texts = [_text(part) for part in result.content]
    text, data = "\n".join(texts), result.structured_content
    if data is None or any(
        blob in to_json(data) for blob in filter(None, map(_blob, result.content))
    ):
        return text
    if not texts or _same_value(texts, data):
        return data
    # Structured content has had to be an object, so SDKs wrap other values in one.
    if isinstance(data, dict) and len(data) == 1 and _same_value(texts, *data.values()):
        return next(iter(data.values()))
    return {"text": text, "data": data}


def _same_value(texts: list[str], value: Json) -> bool:
    """Whether the texts are the value, or one each of its items."""

    def same(items: list[Json]) -> bool:
        pairs = zip(texts, items, strict=True)
        return len(texts) == len(items) and all(i in (t, read_json(t)) for t, i in pairs)

    return same([value]) or (isinstance(value, list) and same(value))


def _text(part: types.ContentBlock) -> str:
    match part:
        case types.TextContent():
            return part.text
        case types.ResourceLink():
            return _note("link", part.uri, part.name, part.mime_type, part.description)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{_note('resource', resource.uri, resource.mime_type)}\n{resource.text}"
        case types.EmbeddedResource(resource=resource):
            return _note("resource", resource.uri, resource.mime_type, _size(part))
    return _note(part.type, part.mime_type, _size(part))


def _blob(part: types.ContentBlock) -> str:
    blob: str = getattr(getattr(part, "resource", None), "blob", getattr(part, "data", ""))
    return blob


def _size(part: types.ContentBlock) -> str:
    return f"{len(_blob(part).rstrip('=')) * 3 // 4:,} bytes, not shown"


def _note(kind: str, *facts: str | None) -> str:
    return f"[{kind}: {', '.join(filter(None, facts))}]"
