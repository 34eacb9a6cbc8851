"""List a turn's messages as a chat shows them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from legate.application.views.timeline import TurnView
from legate.domain.attachments import Attachment
from legate.domain.session import events as e
from legate.formatting.wording import pretty


class ChatMessage(NamedTuple):
    """A message of a chat. An `aside` is text that came with a call; `data` is a JSON answer."""

    seq: int
    role: Literal["user", "aside", "answer", "data", "error"]
    text: str
    attachments: tuple[Attachment, ...] = ()


def conversation_of(turn: TurnView) -> list[ChatMessage]:
    return sorted(_messages(turn), key=lambda message: message.seq)


def _messages(turn: TurnView) -> Iterator[ChatMessage]:
    # A callback may have withheld a result's files. Its step still has them.
    shows_files = turn.started and "after_tool" not in turn.started.screens
    for step in (*turn.steps, *filter(None, [turn.run])):
        for recorded in step.events:
            seq = recorded.seq
            match event := recorded.event:
                case e.SessionStarted():
                    earlier = (
                        m for m in event.history if m.role != "tool" and (m.text or m.attachments)
                    )
                    for each in earlier:
                        yield ChatMessage(
                            seq,
                            "user" if each.role == "user" else "answer",
                            each.text,
                            each.attachments,
                        )
                case e.RunStarted(follows=None):
                    yield ChatMessage(seq, "user", event.input, event.attachments)
                case e.ToolFinished(attachments=[_, *_]) if shows_files:
                    yield ChatMessage(seq, "aside", f"From {event.tool}:", event.attachments)
                case e.ModelResponded(child=None) if event.reply.calls and event.reply.text.strip():
                    yield ChatMessage(seq, "aside", event.reply.text)
                case e.RunFinished(status="success" | "incomplete", answer=answer):
                    if isinstance(answer, str):
                        yield ChatMessage(seq, "answer", answer)
                    else:
                        yield ChatMessage(seq, "data", pretty(answer))
                    if event.status == "incomplete":
                        yield ChatMessage(seq, "error", f"Incomplete: {event.error}")
                case e.RunFinished():
                    yield ChatMessage(seq, "error", event.error or f"The run was {event.status}.")
                case e.RunRefused():
                    yield ChatMessage(seq, "error", f"A message was refused: {event.error}")
