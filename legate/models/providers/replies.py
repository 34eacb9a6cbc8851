"""Read Pydantic AI's response, whole or as it streams, into a Reply."""

import json

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)

from legate.domain.messages import Reply, Request, Usage
from legate.models.base import OnText
from legate.models.draft import BLOCKED, FAILED, TRUNCATED, Draft, DraftCall, blocked, unusable
from legate.models.providers import reasoning
from legate.models.providers.target import Target


class Reading:
    """What has come of one reply."""

    def __init__(self, request: Request, target: Target, on_text: OnText | None) -> None:
        self.draft = Draft(request, on_text)
        self._target = target
        self._response = ModelResponse([])

    def take_event(self, event: ModelResponseStreamEvent) -> None:
        if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
            self.draft.say(event.part.content)
        elif isinstance(event, PartStartEvent) and isinstance(event.part, ThinkingPart):
            self.draft.thinks_apart()
        elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
            self.draft.say(event.delta.content_delta)

    def take_text(self, response: ModelResponse) -> None:
        """Take the text of a reply that was not streamed."""
        for part in response.parts:
            if isinstance(part, TextPart):
                self.draft.say(part.content)

    def take_response(self, response: ModelResponse) -> None:
        """Take all but the text of a response, even of one that failed, as that is billed too."""
        self._response, used = response, response.usage
        details = used.details
        self.draft.written = len(f"{response.text or ''}{response.thinking or ''}") + sum(
            len(str(call.args or "")) for call in response.tool_calls
        )
        self.draft.usage = Usage(
            input_tokens=used.input_tokens,
            output_tokens=used.output_tokens,
            cached_tokens=used.cache_read_tokens or details.get("num_cached_tokens", 0),
            cache_write_tokens=used.cache_write_tokens,
            audio_tokens=used.input_audio_tokens,
            cached_audio_tokens=used.cache_audio_read_tokens,
            reasoning_tokens=used.output_reasoning_tokens or details.get("reasoning_tokens", 0),
            cost=None if used.cost is None else float(used.cost),
        )

    def reply(self) -> Reply:
        """Return the finished reply. Raises ModelError if it is blocked, cut short or unusable."""
        draft, response = self.draft, self._response
        details = response.provider_details or {}
        draft.finish = details.get("finish_reason") or response.finish_reason or ""
        draft.ended = draft.ended or bool(draft.finish)
        # Pydantic AI takes a reason that it does not know for an ordinary end.
        if response.finish_reason == "content_filter" or draft.finish in BLOCKED:
            raise blocked(details.get("refusal") or draft.finish)
        if response.finish_reason == "error" or draft.finish in FAILED:
            raise unusable(f"failed in the middle of its reply (finish reason: {draft.finish})")
        for call in response.tool_calls:
            arguments = call.args if isinstance(call.args, str) else json.dumps(call.args)
            draft.calls.append(DraftCall(call.tool_name, arguments, call.tool_call_id))
        opaque = reasoning.opaque(response.parts, self._target)
        truncated = response.finish_reason == "length" or draft.finish in TRUNCATED
        return draft.reply(truncated=truncated, opaque=opaque)
