"""Convert a well-formed conversation to Pydantic AI's messages."""

from collections.abc import Sequence
from itertools import groupby

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ThinkingPart,
    ToolReturnPart,
    UserPromptPart,
)

from legate.domain.messages import Message
from legate.models.names import wire_name
from legate.models.providers import reasoning
from legate.models.providers.target import Target


def converted(messages: Sequence[Message], target: Target) -> list[ModelMessage]:
    result: list[ModelMessage] = []
    for by_model, group in groupby(messages, lambda message: message.role == "assistant"):
        if by_model:
            result += [_response(message, target) for message in group]
        else:
            result.append(ModelRequest([_request_part(message) for message in group]))
    return result


def _request_part(message: Message) -> UserPromptPart | ToolReturnPart:
    files = [BinaryContent(each.data, media_type=each.media_type) for each in message.attachments]
    pieces: list[str | BinaryContent] = [message.text, *files] if message.text else [*files]
    content = pieces if files else message.text
    if message.role == "user":
        return UserPromptPart(content)
    name = wire_name(message.tool)
    return ToolReturnPart(
        name, content, message.call_id, outcome="failed" if message.is_error else "success"
    )


def _response(message: Message, target: Target) -> ModelResponse:
    parts = reasoning.restored(message, target)
    signed = any(isinstance(part, ThinkingPart) and part.signature for part in parts)
    if message.calls and not signed and target.provider == "openrouter" and "gemini" in target.name:
        parts.insert(0, _placeholder_signature(message.calls[0].id))
    return ModelResponse(
        parts, provider_name=target.model.system, model_name=target.model.model_name
    )


def _placeholder_signature(call_id: str) -> ThinkingPart:
    """Gemini refuses a call that has no signature, and takes this one for another model's."""
    return ThinkingPart(
        "",
        id=call_id,
        signature="skip_thought_signature_validator",
        provider_name="openrouter",
        provider_details={"type": "reasoning.encrypted", "format": "google-gemini-v1", "index": 0},
    )
