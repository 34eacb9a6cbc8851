"""A request in the form of Chat Completions.

`Message.opaque["openai"]` holds the name of the model that made a message's calls, and the fields
that its server added to the message and to each call.
"""

import re
from collections.abc import Iterator

from legate.domain.attachments import Attachment
from legate.domain.messages import Message, Request
from legate.domain.values import Json, to_json
from legate.models import history
from legate.models.concessions import Body, Concession, Concessions, unsupported
from legate.models.draft import sent_arguments
from legate.models.names import wire_name, with_call_ids
from legate.models.openai import options
from legate.models.wire import (
    IMAGE_TYPES,
    data_url,
    encoded,
    extra_of,
    function_tools,
    given,
    merged,
)

AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
MEDIA_TYPES = (*IMAGE_TYPES, "application/pdf", *AUDIO_FORMATS)

_OTHER_LIMIT = unsupported("max_(completion_)?tokens")
_NO_STREAM_OPTIONS = Concession(("stream_options|include_usage",))
_NO_ADDITIONS = unsupported("reasoning_(content|details)|extra_content|messages.*reasoning")
_SIGNATURES = Concession(("thought.?signature",))
_REASONING_CONTENT = Concession(("reasoning_content",))
_TOOLS_WITHOUT_REASONING = Concession(("tools", "reasoning_effort", "none|responses"))
CONCESSIONS: tuple[Concession, ...] = (
    _OTHER_LIMIT,
    _NO_STREAM_OPTIONS,
    _NO_ADDITIONS,
    _SIGNATURES,
    _REASONING_CONTENT,
    _TOOLS_WITHOUT_REASONING,
    *options.NO_EFFORT.values(),
)

_PLACEHOLDER = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_GEMINI = re.compile(r"(models/|google/)?gemini-")
_DEEPSEEK = re.compile(r"deepseek-(?!r1)|kimi-")


def body(model: str, stream: bool, request: Request, made: Concessions) -> Body:
    """Build the body of a request for `model`."""
    settings = request.settings
    # Many servers ignore the newer name without a word, and OpenAI's refuse the older one.
    newer = bool(options.REASONS.match(model)) != (_OTHER_LIMIT in made)
    effort = options.effort(model, request, made)
    if request.tools and _TOOLS_WITHOUT_REASONING in made and settings.reasoning is None:
        effort = "none"
    own = given(
        model=model,
        messages=list(_messages(model, request, made)),
        tools=function_tools(request.tools, inline=False) or None,
        response_format=_response_format(options.output_format(request, made)),
        seed=settings.seed,
        stop=list(settings.stop) or None,
        reasoning_effort=effort,
        **options.sampling(model, request),
        **{"max_completion_tokens" if newer else "max_tokens": settings.max_output_tokens},
    )
    if stream and _NO_STREAM_OPTIONS not in made:
        own["stream_options"] = {"include_usage": True}
    return given(**merged(own, extra_of(request)) | {"stream": stream or None})


def _response_format(wanted: dict[str, Json] | None) -> dict[str, Json] | None:
    if wanted and wanted["type"] == "json_schema":
        return {"type": wanted.pop("type"), "json_schema": wanted}
    return wanted


def _messages(model: str, request: Request, made: Concessions) -> Iterator[dict[str, Json]]:
    def kept(message: Message) -> dict[str, Json]:
        # Servers refuse the ids and fields that other servers have made.
        recorded = (message.opaque or {}).get("openai", {})
        return recorded if recorded.get("model") == model else {}

    adds = _NO_ADDITIONS not in made
    signs = _SIGNATURES in made or (adds and _GEMINI.match(model))
    reasons = _REASONING_CONTENT in made or (adds and _DEEPSEEK.match(model))
    if request.system:
        yield {"role": "system", "content": request.system}
    messages = request.messages if request.tools else history.without_calls(request.messages)
    for message, ids in with_call_ids(history.alternating(messages), lambda m: bool(kept(m))):
        if message.role == "tool":
            yield {"role": "tool", "tool_call_id": ids[0], "content": message.text}
        elif message.role == "user":
            yield {"role": "user", "content": _content(message)}
        else:
            said = _assistant(message, ids, kept(message) if adds else {})
            if signs and message.calls:
                said["tool_calls"][0].setdefault("extra_content", _PLACEHOLDER)
            if reasons and request.tools:
                said.setdefault("reasoning_content", " ")
            yield said


def _assistant(message: Message, ids: list[str], kept: dict[str, Json]) -> dict[str, Json]:
    if not message.calls:
        return {"role": "assistant", "content": message.text}
    calls = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": wire_name(call.name), "arguments": to_json(sent_arguments(call))},
            **kept.get("calls", {}).get(str(position), {}),
        }
        for position, (call, call_id) in enumerate(zip(message.calls, ids, strict=True))
    ]
    text = message.text if message.text.strip() else None
    return {"role": "assistant", "content": text, "tool_calls": calls, **kept.get("message", {})}


def _content(message: Message) -> Json:
    if not message.attachments:
        return message.text
    text = [{"type": "text", "text": message.text}] if message.text.strip() else []
    return [*text, *map(_part, message.attachments)]


def _part(file: Attachment) -> dict[str, Json]:
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    if audio := AUDIO_FORMATS.get(file.media_type):
        return {"type": "input_audio", "input_audio": {"data": encoded(file), "format": audio}}
    return {"type": "file", "file": options.document(file)}
