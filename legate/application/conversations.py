"""What was said in a turn, as a person who took part would have seen it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from legate.application.turns import Turn
from legate.domain import events as e
from legate.domain.wording import pretty


class Said(NamedTuple):
    """An `aside` came with a call, and `data` is an answer in JSON."""

    seq: int
    role: Literal["user", "aside", "answer", "data", "error"]
    text: str


def conversation_of(turn: Turn) -> list[Said]:
    return sorted(_said(turn), key=lambda said: said.seq)


def _said(turn: Turn) -> Iterator[Said]:
    for step in (*turn.steps, *filter(None, [turn.run])):
        for recorded in step.events:
            seq = recorded.seq
            match event := recorded.event:
                case e.SessionStarted():
                    earlier = (each for each in event.history if each.text and each.role != "tool")
                    for each in earlier:
                        yield Said(seq, "user" if each.role == "user" else "answer", each.text)
                case e.RunStarted():
                    yield Said(seq, "user", event.input)
                case e.ModelResponded(child=None) if event.reply.calls and event.reply.text.strip():
                    yield Said(seq, "aside", event.reply.text)
                case e.RunFinished(status="success", answer=str(answer)):
                    yield Said(seq, "answer", answer)
                case e.RunFinished(status="success"):
                    yield Said(seq, "data", pretty(event.answer))
                case e.RunFinished():
                    yield Said(seq, "error", event.error or f"The run was {event.status}.")
                case e.RunRefused():
                    yield Said(seq, "error", f"A message was refused: {event.error}")
