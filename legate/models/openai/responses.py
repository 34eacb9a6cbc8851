"""Send a request of the Responses API, and read its reply."""

from collections.abc import Mapping

from pydantic import ConfigDict, Field

from legate.domain.messages import ModelError, Reply, Request
from legate.domain.values import Json
from legate.models.base import OnText
from legate.models.concessions import Body
from legate.models.draft import Draft, DraftCall, blocked
from legate.models.failures import provider_error
from legate.models.openai.responses_request import KEY, SEPARATOR, Item
from legate.models.openai.usage import Counts
from legate.models.wire import Document, events, given, post

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


async def send(
    url: str, headers: Mapping[str, str], request: Request, on_text: OnText | None, body: Body
) -> Reply:
    """Post `body`, which is streamed if there is an `on_text`, and return the reply."""
    draft = _Output(request, on_text)
    with draft.billed():
        async with post(url, body, headers) as response:
            if on_text is None:
                draft.take_response(_Response.read(await response.aread()))
            else:
                async for data in events(response):
                    if data != b"[DONE]":
                        draft.take(_Event.read(data))
        return draft.result(body["model"], body.get("max_output_tokens"))


class _Part(Document):
    type: str = ""
    text: str = ""
    refusal: str = ""


class _Item(Document):
    model_config = ConfigDict(extra="allow")

    type: str
    id: str = ""
    content: tuple[_Part, ...] = ()
    call_id: str = ""
    name: str = ""
    arguments: Json = None
    encrypted_content: str = ""

    @property
    def text(self) -> str:
        parts = self.content if self.type == "message" else ()
        return "".join(part.text for part in parts if part.type == "output_text")

    def outline(self) -> Item:
        """The item without what the reply itself holds."""
        fields = self.model_dump(mode="json", exclude_unset=True, exclude={"status"})
        if self.type == "message":
            kept = given(id=self.id or None, phase=fields.get("phase"))
            return {"type": self.type, "length": len(self.text), **kept}
        if self.type == "function_call":
            return {k: v for k, v in fields.items() if k not in ("call_id", "name", "arguments")}
        if self.type == "reasoning":
            return {"summary": []} | fields
        return self.model_dump(mode="json", exclude_unset=True)


class _Incomplete(Document):
    reason: str = ""


class _Response(Document):
    status: str = ""
    output: tuple[_Item, ...] = ()
    usage: Counts | None = None
    error: Json = None
    incomplete_details: _Incomplete = Field(default_factory=_Incomplete)


class _Event(Document):
    type: str = ""
    item_id: str = ""
    delta: Json = None
    item: _Item | None = None
    response: _Response | None = None
    code: Json = None
    message: Json = None


class _Output(Draft):
    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._items: list[_Item] = []
        self._speaking: str | None = None
        self._status = ""

    def take(self, event: _Event) -> None:
        if event.type == "error":
            raise provider_error({"code": event.code, "message": event.message})
        if isinstance(event.delta, str) and event.type != "response.output_text.delta":
            self.written += len(event.delta)  # Of reasoning, or of a call's arguments.
        if event.type == "response.output_text.delta" and isinstance(event.delta, str):
            if event.delta and self._speaking not in (None, event.item_id):
                self.say(SEPARATOR)
            self._speaking = event.item_id if event.delta else self._speaking
            self.say(event.delta)
        elif event.type.startswith("response.reasoning"):
            self.thinks_apart()
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in _ENDINGS and event.response:
            self.take_response(event.response)

    def take_response(self, response: _Response) -> None:
        if response.usage:
            self.usage = response.usage.usage()
        self.ended, self._status = True, response.status
        if response.error:
            raise provider_error(response.error)
        self.finish = response.incomplete_details.reason or response.status
        self._items = list(response.output) or self._items

    def result(self, model: str, limit: int | None) -> Reply:
        refusal = "".join(part.refusal for item in self._items for part in item.content)
        if refusal or self.finish == "content_filter":
            raise blocked(refusal or self.finish)
        if self._status in ("failed", "cancelled", "queued", "in_progress"):
            raise ModelError(f"the response is not complete, but {self._status}", retryable=True)
        if self._speaking is None:
            self.say(SEPARATOR.join(item.text for item in self._items if item.text))
        for item in self._items:
            if item.type == "function_call":
                self.calls.append(DraftCall(item.name, id=item.call_id))
                self.calls[-1].extend(item.arguments)
        outline = _outline(self._items)
        plain = all(item["type"] == "message" and "phase" not in item for item in outline)
        opaque = None if plain else {KEY: {"model": model, "items": outline}}
        # llama.cpp calls a reply completed even if it ran into the limit.
        truncated = self._status == "incomplete" or self.usage.output_tokens == limit
        return self.reply(truncated=truncated, opaque=opaque)


def _outline(items: list[_Item]) -> list[Item]:
    """Outline the items that a server which stores nothing can take back."""
    kept = [item for item in items if item.type != "message" or item.text]
    # Reasoning is refused without the item that it led to.
    while kept and kept[-1].type == "reasoning":
        kept.pop()
    if all(item.encrypted_content or item.content for item in kept if item.type == "reasoning"):
        return [item.outline() for item in kept]
    # Reasoning that is only an id would be looked up, and the other ids would call for it.
    outlines = (item.outline() for item in kept if item.type in ("message", "function_call"))
    return [{key: value for key, value in each.items() if key != "id"} for each in outlines]
