"""Tools and the results of runs, in the protocol's terms."""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import quote

import mcp_types as types
from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from legate.application.protocols.messages import describe_wait
from legate.application.results import Result
from legate.domain.attachments import Attachment
from legate.domain.messages import ToolSpec
from legate.domain.values import Json, as_text, canonical

_BLOCKS = TypeAdapter(list[types.ContentBlock])
_ADVICE = (
    "Do not repeat the call. Once a person has decided, with `legate pending`, "
    "resume_session or the session's resource gives the result."
)
_SLEEP_ADVICE = "Do not repeat the call. After that time, resume_session gives the result."


def tool_of(spec: ToolSpec, mask: Callable[[str], str]) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=mask(spec.description),
        input_schema=canonical({**spec.parameters, "type": "object"}, mask=mask),
        annotations=types.ToolAnnotations(
            read_only_hint=spec.effect == "read", idempotent_hint=spec.effect != "write"
        ),
    )


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(text)], is_error=True)


def result_of(
    result: Result, files: Sequence[Attachment], is_tool: bool, mask: Callable[[str], str]
) -> types.CallToolResult:
    """Convert a run's result. An agent's also names its session, so a model can continue it."""
    fields = {
        key: getattr(result, key)
        for key in ("status", "answer", "error_message", "best_effort", "pending", "session_id")
    }
    if result.wakes_at:
        fields["wakes_at"] = result.wakes_at.isoformat()
    report = canonical(fields, "the result", mask)
    answer, structured = report["answer"], report
    if result.status == "suspended":
        advice = _SLEEP_ADVICE if result.is_asleep else _ADVICE
        content = [_text(f"Suspended, not done: {mask(describe_wait(result))}\n{advice}")]
    elif result.status == "incomplete":
        content = [_text(f"Incomplete: {report['error_message']}"), _text(as_text(answer))]
    elif not result.success:
        content = [_text(report["error_message"] or f"the run was {result.status}")]
    else:
        blocks = _blocks_in(answer)
        content = blocks or [_text(as_text(answer))]
        if is_tool:
            structured = answer if isinstance(answer, dict) and not blocks else None
        elif result.best_effort:
            content.append(_text(f"This is a best effort: {result.best_effort}."))
    if not is_tool:
        content.append(_text(f"session_id: {result.session_id}"))
    return types.CallToolResult(
        content=[*content, *map(_block_of, files)],
        structured_content=structured,
        is_error=result.status in ("incomplete", "error", "cancelled"),
        _meta={"legate/session_id": result.session_id, "legate/status": result.status},
    )


def _blocks_in(answer: Json) -> list[types.ContentBlock]:
    """Return the answer as content blocks, if it is such, and no field would be lost."""
    items = answer if isinstance(answer, list) else [answer]
    if all(isinstance(item, dict) and "type" in item for item in items):
        with suppress(ValidationError):
            blocks = _BLOCKS.validate_python(items)
            pairs = zip(items, blocks, strict=True)
            if all(_fields(item) <= type(block).model_fields.keys() for item, block in pairs):
                return blocks
    return []


def _block_of(file: Attachment) -> types.ContentBlock:
    kind, uri = file.media_type, f"attachment://{file.digest}/{quote(file.name or '')}"
    if file.is_text:
        text = file.data.decode("utf-8-sig", "replace")
        return types.EmbeddedResource(
            resource=types.TextResourceContents(uri=uri, mime_type=kind, text=text)
        )
    data = base64.b64encode(file.data).decode()
    if kind.startswith("image/"):
        return types.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=kind)
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=data)
    )


def _text(text: str) -> types.ContentBlock:
    return types.TextContent(text=text)


def _fields(item: dict[str, Json]) -> set[str]:
    return {to_snake(key.lstrip("_")) for key in item}
