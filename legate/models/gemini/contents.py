"""A conversation as Gemini's contents, with each thought signature on the part that it came with.

`Message.opaque["gemini"]` holds the model's name and an outline of its reply: for each part, its
kind, its signature in base64 if it had one, and for text its length. Words and arguments stay
in the message alone, where secrets are masked.
"""

import base64
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from legate.domain.attachments import Attachment
from legate.domain.messages import Message
from legate.domain.values import Json
from legate.models import history
from legate.models.draft import sent_arguments
from legate.models.names import wire_name, with_call_ids

Part = dict[str, Json]

_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf")
MEDIA_TYPES = (*_IN_RESULTS, "image/heic", "image/heif", "audio/*")
_NO_FILES_IN_RESULTS = re.compile(r"gemini-[12]\.|gemma")

# The SDK encodes a signature in base64, and Gemini looks for these words in the encoded form.
_PLACEHOLDER = base64.urlsafe_b64decode("skip_thought_signature_validator")


class Outline:
    """The shape of a reply, noted as its parts arrive."""

    def __init__(self) -> None:
        self._parts: list[Part] = []

    def add(
        self, kind: Literal["text", "call", "thought"], signature: bytes | None, length: int = 0
    ) -> None:
        """Note a part. Adjacent text is joined, unless either part is signed."""
        part: Part = {"kind": kind, "length": length} if kind == "text" else {"kind": kind}
        if signature:
            self._parts.append(part | {"signature": base64.b64encode(signature).decode()})
        elif kind == "text" and self._parts and self._parts[-1].keys() == part.keys():
            self._parts[-1]["length"] += length
        elif kind == "call" or length:
            self._parts.append(part)

    def opaque(self, model: str) -> dict[str, Json] | None:
        """Return the outline to store with the reply, or None if no part was signed."""
        signed = any("signature" in part for part in self._parts)
        return {"gemini": {"model": model, "parts": self._parts}} if signed else None


def contents(messages: Sequence[Message], model: str) -> list[dict[str, Json]]:
    """Convert messages to Gemini's contents. Adjacent messages of one role are joined."""
    turns: list[dict[str, Json]] = []
    previous = ""
    with_ids: Iterator[bool] = iter(())
    in_results = () if _NO_FILES_IN_RESULTS.search(model) else _IN_RESULTS
    messages = history.files_after_results(history.paired(messages), in_results)
    for message, ids in with_call_ids(history.between_user_turns(messages)):
        if message.role == "assistant":
            parts = _model_parts(message, ids, model)
            with_ids = (bool(call.id) for call in message.calls)
        elif message.role == "tool":
            parts = [_result(message, ids[0] if next(with_ids, False) else None)]
        else:
            parts = list(map(_file, message.attachments))
            if message.text or not parts:
                # Gemini refuses empty text.
                parts.insert(0, {"text": message.text or " "})
        if message.role == previous:
            turns[-1]["parts"] += parts
        elif parts:
            role = "model" if message.role == "assistant" else "user"
            turns.append({"role": role, "parts": parts})
            previous = message.role
    return turns


def _result(message: Message, call_id: str | None) -> Part:
    response = {"error" if message.is_error else "output": message.text}
    fields = {"id": call_id, "name": wire_name(message.tool), "response": response}
    return {"function_response": fields | {"parts": list(map(_file, message.attachments)) or None}}


def _file(file: Attachment) -> Part:
    # Python's own name for the type is one that Gemini does not list.
    media_type = "audio/wav" if file.media_type == "audio/x-wav" else file.media_type
    return {"inline_data": {"mime_type": media_type, "data": file.data}}


def _model_parts(message: Message, ids: list[str], model: str) -> list[Part]:
    calls: list[Part] = [
        {
            "function_call": {
                "id": call_id if call.id else None,
                "name": wire_name(call.name),
                "args": sent_arguments(call),
            }
        }
        for call, call_id in zip(message.calls, ids, strict=True)
    ]
    kept = (message.opaque or {}).get("gemini", {})
    # A signature is good only for the model that made it, and for the calls that it made.
    if kept.get("model") == model and len(calls) == _count(kept["parts"], "call"):
        return list(_restored(kept["parts"], message.text, calls))
    if calls:
        calls[0]["thought_signature"] = _PLACEHOLDER
    return [{"text": message.text}, *calls] if message.text else calls


def _count(outline: list[Part], kind: str) -> int:
    return sum(entry["kind"] == kind for entry in outline)


def _restored(outline: list[Part], text: str, calls: list[Part]) -> Iterator[Part]:
    # Masking changes the text's length, so the last part that had words takes what is left.
    wordy = [entry for entry in outline if entry.get("length")]
    if text and not wordy:
        yield {"text": text}
    for entry in outline:
        part: Part
        if entry["kind"] == "call":
            part = calls.pop(0)
        elif entry["kind"] == "thought":
            part = {"text": "", "thought": True}
        else:
            end = len(text) if wordy and entry is wordy[-1] else entry["length"]
            part, text = {"text": text[:end]}, text[end:]
        if "signature" in entry:
            yield part | {"thought_signature": base64.b64decode(entry["signature"])}
        elif part != {"text": ""}:
            yield part
