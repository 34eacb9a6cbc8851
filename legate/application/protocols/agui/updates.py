"""The AG-UI events that keep a client's copy of a thread equal to its transcript."""

from collections.abc import Iterator

from ag_ui import core as ui

from legate.application.protocols.agui.transcript import Message, Transcript
from legate.domain.values import Json


class Updates:
    """Live text is a draft. If the log comes to say something else, a snapshot replaces it."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._draft_id: str | None = None
        self._draft = ""
        self._state: dict[str, Json] | None = None

    def snapshot(self) -> ui.BaseEvent:
        return ui.MessagesSnapshotEvent(messages=[*self._transcript.messages])

    def state(self) -> Iterator[ui.BaseEvent]:
        if (state := self._transcript.state) != self._state:
            self._state = state
            yield ui.StateSnapshotEvent(snapshot=state)

    def text(self, piece: str) -> Iterator[ui.BaseEvent]:
        id = self._transcript.reply_id
        if not (piece and id and self._transcript.is_writing):
            return
        if not self._draft_id:
            self._draft_id, self._draft = id, ""
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
        self._draft += piece
        yield ui.TextMessageContentEvent(message_id=id, delta=piece)

    def after_event(self, added: Message | None) -> Iterator[ui.BaseEvent]:
        """What to send once the transcript has taken an event, which `added` a message or none."""
        id = self._draft_id
        if not id or id == self._transcript.reply_id:
            yield from _events_of(added) if added else ()
            return
        self._draft_id = None
        text = added.content if added and added.id == id else None
        is_kept = isinstance(text, str) and text.startswith(self._draft)
        if is_kept and (rest := str(text).removeprefix(self._draft)):
            yield ui.TextMessageContentEvent(message_id=id, delta=rest)
        yield ui.TextMessageEndEvent(message_id=id)
        if not is_kept:
            yield from _events_of(added) if added and added.id != id else ()
            yield self.snapshot()


def _events_of(message: Message) -> Iterator[ui.BaseEvent]:
    id = message.id
    if isinstance(message, ui.ToolMessage):
        yield ui.ToolCallResultEvent(
            message_id=id, tool_call_id=message.tool_call_id, content=message.content
        )
    elif isinstance(message, ui.AssistantMessage) and message.tool_calls:
        function = message.tool_calls[0].function
        yield ui.ToolCallStartEvent(
            tool_call_id=id, tool_call_name=function.name, parent_message_id=id
        )
        yield ui.ToolCallArgsEvent(tool_call_id=id, delta=function.arguments)
        yield ui.ToolCallEndEvent(tool_call_id=id)
    else:
        yield ui.TextMessageStartEvent(message_id=id, role=message.role, metadata=message.metadata)
        if message.content:
            yield ui.TextMessageContentEvent(message_id=id, delta=str(message.content))
        yield ui.TextMessageEndEvent(message_id=id)
