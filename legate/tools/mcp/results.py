"""Convert an MCP tool's result to text or JSON, and attachments."""

from mcp import types

from legate.domain.attachments import Attachment, from_base64
from legate.domain.errors import ConfigurationError
from legate.domain.values import Json, read_json, to_json


def value_of(result: types.CallToolResult) -> Json:
    """Return a result's value. If it has files, that is a list of any other value and them."""
    parts = list(map(_content, result.content))
    files = [each for each in parts if isinstance(each, Attachment)]
    data, blobs = result.structured_content, filter(None, map(_blob, result.content))
    if data is not None and any(blob in to_json(data) for blob in blobs):
        data = None
    value = _value([each for each in parts if isinstance(each, str)], data)
    if not files:
        return value
    return [value, *files] if value != "" else files[0] if len(files) == 1 else files


def _value(texts: list[str], data: Json) -> Json:
    """The text or the structured content, or both if they differ."""
    text = "\n".join(texts)
    if data is None:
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


def _content(part: types.ContentBlock) -> str | Attachment:
    match part:
        case types.TextContent():
            return part.text
        case types.ResourceLink():
            return _note("link", part.uri, part.name, part.mime_type, part.description)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{_note('resource', resource.uri, resource.mime_type)}\n{resource.text}"
        case types.EmbeddedResource(resource=resource):
            return _file(part, resource.mime_type, resource.uri)
    return _file(part, part.mime_type)


def _file(part: types.ContentBlock, kind: str | None, uri: str | None = None) -> str | Attachment:
    """The part's attachment, or a note that says why it is none. The call has succeeded."""
    try:
        return from_base64("".join(_blob(part).split()), kind, uri)
    except ConfigurationError as error:
        return _note(part.type, uri, kind, f"not shown: {error}")


def _blob(part: types.ContentBlock) -> str:
    blob: str = getattr(getattr(part, "resource", None), "blob", getattr(part, "data", ""))
    return blob


def _note(kind: str, *facts: str | None) -> str:
    return f"[{kind}: {', '.join(filter(None, facts))}]"
