"""A request in the form of Responses, which asks the server to store nothing.

`Message.opaque["openai-responses"]` holds the model's name and the items of its reply, in order.
A message's item has the `length` of its text, and a call's has no name or arguments: these stay
in the message alone.
"""

from collections.abc import Iterator

from legate.domain.attachments import Attachment
from legate.domain.messages import Message, ModelError, ModelSettings, Request
from legate.domain.values import Json, to_json
from legate.models import history
from legate.models.concessions import Body, Concession, Concessions, takes_schema, unsupported
from legate.models.draft import sent_arguments
from legate.models.names import wire_name, with_call_ids
from legate.models.openai import options
from legate.models.wire import IMAGE_TYPES, data_url, extra_of, function_tools, given, merged

Item = dict[str, Json]

KEY = "openai-responses"
SEPARATOR = "\n\n"
"""What stands between the messages of one reply, in its text."""
MEDIA_TYPES = (*IMAGE_TYPES, "application/pdf")

_NO_INCLUDE = unsupported(r"encrypted content|\binclude\b")
# Only the organisation that a reply was made for can decrypt its reasoning.
_NO_EARLIER_ITEMS = Concession((r"encrypted.content|\bitem\b.*\b(rs|fc|msg)_",), lasting=False)
CONCESSIONS: tuple[Concession, ...] = (_NO_INCLUDE, _NO_EARLIER_ITEMS, *options.NO_EFFORT.values())


def check_settings(settings: ModelSettings) -> None:
    """Raise ModelError for a setting that the API lacks."""
    if settings.stop:
        raise ModelError("the Responses API has no stop sequences: remove `stop` from the settings")


def body(model: str, stream: bool, request: Request, made: Concessions) -> Body:
    """Build the body of a request for `model`. Raises ModelError for a setting that it lacks."""
    settings = request.settings
    check_settings(settings)
    items, instructions = list(_input(model, request, made)), request.system or None
    if request.output_schema is not None and instructions and not takes_schema(made):
        # JSON mode looks for the word "JSON" in the input alone.
        items, instructions = [{"role": "system", "content": instructions}, *items], None
    # A tool is strict here unless it says otherwise.
    tools = [
        {"type": "function", **tool["function"], "strict": False}
        for tool in function_tools(request.tools, inline=False)
    ]
    encrypts = not (options.NEVER_REASONS.match(model) or _NO_INCLUDE in made)
    effort, output = options.effort(model, request, made), options.output_format(request, made)
    own = given(
        model=model,
        instructions=instructions,
        input=items,
        tools=tools or None,
        store=False,
        include=["reasoning.encrypted_content"] if encrypts else None,
        reasoning=effort and {"effort": effort},
        text=output and {"format": output},
        max_output_tokens=settings.max_output_tokens,
        **options.sampling(model, request),
    )
    return given(**merged(own, extra_of(request)) | {"stream": stream or None})


def _input(model: str, request: Request, made: Concessions) -> Iterator[Item]:
    def outline(message: Message) -> list[Item]:
        kept = (message.opaque or {}).get(KEY, {})
        items = kept["items"] if kept.get("model") == model else []
        calls = sum(item["type"] == "function_call" for item in items)
        return items if calls == len(message.calls) and _NO_EARLIER_ITEMS not in made else []

    messages = history.between_user_turns(history.paired(request.messages))
    sent: set[str] = set()
    for message, ids in with_call_ids(messages, lambda m: bool(outline(m)), unique=True):
        if message.role == "tool":
            yield {"type": "function_call_output", "call_id": ids[0], "output": _content(message)}
        elif message.role == "user":
            yield {"role": "user", "content": _content(message)}
        else:
            items = outline(message)
            # A cache in front of the model may give one reply twice, and an id must not repeat.
            item_ids = {item["id"] for item in items if "id" in item}
            yield from _reply(message, ids, items if sent.isdisjoint(item_ids) else [])
            sent |= item_ids


def _reply(message: Message, ids: list[str], outline: list[Item]) -> Iterator[Item]:
    calls = (
        {
            "type": "function_call",
            "call_id": call_id,
            "name": wire_name(call.name),
            "arguments": to_json(sent_arguments(call)),
        }
        for call, call_id in zip(message.calls, ids, strict=True)
    )
    text = message.text
    said = [item for item in outline if item["type"] == "message"]
    if text and not said:
        yield {"role": "assistant", "content": text}
    # Masking changes the text's length, and then there is no telling where a message ends.
    intact = len(text) == sum(item["length"] + len(SEPARATOR) for item in said) - len(SEPARATOR)
    for item in outline:
        if item["type"] == "function_call":
            yield item | next(calls)
        elif item["type"] == "message":
            own = text if item is said[-1] else text[: item["length"]] if intact else ""
            text = text[len(own) + len(SEPARATOR) :] if intact else text
            content = [{"type": "output_text", "text": own, "annotations": []}]
            fields = {key: value for key, value in item.items() if key != "length"}
            yield fields | {"role": "assistant", "status": "completed", "content": content}
        else:
            yield item
    yield from calls


def _content(message: Message) -> Json:
    if not message.attachments:
        return message.text
    text = [{"type": "input_text", "text": message.text}] if message.text else []
    return [*text, *map(_part, message.attachments)]


def _part(file: Attachment) -> Item:
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
    return {"type": "input_file", **options.document(file)}
