"""Two sessions side by side."""

import math
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from legate.domain import events as e
from legate.domain.values import Frozen, as_text
from legate.store.rows import Recorded


class Moment(Frozen):
    """What an event says, without its times, ids and counts."""

    seq: int
    type: str
    text: str


class Pair(Frozen):
    """A side is None where only the other session has such a moment."""

    same: bool
    a: Moment | None
    b: Moment | None


class Comparison(Frozen):
    a: str
    b: str
    identical: bool
    pairs: list[Pair]


def align(one: Iterable[Recorded], other: Iterable[Recorded]) -> list[Pair]:
    a, b = list(_moments(one)), list(_moments(other))
    pairs: list[Pair] = []
    for same, left, right in _blocks(a, b, "text"):
        # Within a stretch that differs, a call goes beside a call and an answer beside an answer.
        for _, lefts, rights in [(True, left, right)] if same else _blocks(left, right, "type"):
            pairs += [Pair(same=same, a=x, b=y) for x, y in zip_longest(lefts, rights)]
    return pairs


def _blocks(
    a: list[Moment], b: list[Moment], by: str
) -> list[tuple[bool, list[Moment], list[Moment]]]:
    keys = [[(moment.type, getattr(moment, by)) for moment in side] for side in (a, b)]
    matcher = SequenceMatcher(None, keys[0], keys[1], autojunk=False)
    return [(tag == "equal", a[i:j], b[k:m]) for tag, i, j, k, m in matcher.get_opcodes()]


def _moments(events: Iterable[Recorded]) -> Iterator[Moment]:
    """Each run's in the order of the program, so that parallel calls line up."""
    run: list[tuple[tuple[float | str, ...], Moment]] = []
    for recorded in events:
        event = recorded.event
        if (text := _text(event)) is None:
            continue
        moment = Moment(seq=recorded.seq, type=event.topic, text=text)
        if isinstance(event, e.StepEvent):
            # A transfer's result comes after the steps beneath its call.
            run.append(((*event.address, *[math.inf] * isinstance(event, e.ToolFinished)), moment))
        else:
            yield from (each for _, each in sorted(run, key=lambda pair: pair[0]))
            run.clear()
            yield moment
    yield from (each for _, each in sorted(run, key=lambda pair: pair[0]))


def _text(event: e.DomainEvent) -> str | None:
    match event:
        case e.RunStarted():
            return event.input
        case e.ModelResponded() if event.reply.calls and event.reply.text:
            return event.reply.text
        case e.ModelFailed():
            return event.error
        case e.PlanMade() if event.plan.steps:
            return ", ".join(step.tool for step in event.plan.steps)
        case e.ToolRequested():
            return f"{event.tool} {as_text(event.arguments)}"
        case e.ToolFinished():
            return event.text
        case e.PendingOpened():
            return f"{event.kind} of {event.tool}"
        case e.PendingDecided():
            return event.decision
        case e.ChildStarted():
            return event.agent
        case e.CallbackFinished() if event.error or event.value is not None:
            return f"{event.hook}: {event.error or as_text(event.value)}"
        case e.RunFinished() | e.ChildFinished():
            failure = f"Error: {event.error or event.status}"
            return as_text(event.answer) if event.status == "success" else failure
    return None
