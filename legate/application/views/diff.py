"""Align two sessions' inputs, calls, results and answers."""

import math
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import zip_longest

from legate.application.views.descriptions import describe
from legate.domain.events import DomainEvent
from legate.domain.session import events as e
from legate.domain.values import Frozen
from legate.store.rows import Recorded


class Moment(Frozen):
    """An event as a diff compares it: without its times, ids and counts."""

    seq: int
    type: str
    label: str
    text: str


class Pair(Frozen):
    """Two aligned moments. A side is None if only the other session has such a moment."""

    same: bool
    a: Moment | None
    b: Moment | None


class Comparison(Frozen):
    a: str
    b: str
    identical: bool
    pairs: list[Pair]


def align(one: Iterable[Recorded], other: Iterable[Recorded]) -> list[Pair]:
    a, b = _moments(one), _moments(other)
    pairs: list[Pair] = []
    for same, left, right in _blocks(a, b, "text"):
        # Within a block that differs, a call goes beside a call and an answer beside an answer.
        for _, lefts, rights in [(True, left, right)] if same else _blocks(left, right, "type"):
            pairs += [Pair(same=same, a=x, b=y) for x, y in zip_longest(lefts, rights)]
    return pairs


def _blocks(
    a: list[Moment], b: list[Moment], by: str
) -> list[tuple[bool, list[Moment], list[Moment]]]:
    keys = [[(moment.type, getattr(moment, by)) for moment in side] for side in (a, b)]
    matcher = SequenceMatcher(None, keys[0], keys[1], autojunk=False)
    return [(tag == "equal", a[i:j], b[k:m]) for tag, i, j, k, m in matcher.get_opcodes()]


def _moments(events: Iterable[Recorded]) -> list[Moment]:
    """List what is compared, with steps in the program's order so that parallel calls line up."""
    found: list[tuple[tuple[float | str, ...], Moment]] = []
    runs = 0
    for recorded in events:
        event = recorded.event
        runs += isinstance(event, e.RunStarted)
        description = describe(event, actor="")
        for each in (description, *description.remarks):
            if (text := each.compared) is not None:
                label = "decided" if isinstance(event, e.PendingDecided) else each.label
                moment = Moment(seq=recorded.seq, type=event.topic, label=label, text=text)
                found.append(((runs, *_order_in_run(event)), moment))
    return [moment for _, moment in sorted(found, key=lambda pair: pair[0])]


def _order_in_run(event: DomainEvent) -> tuple[float | str, ...]:
    """Sort a run's start, then its steps, then its end, then the state set for the next run."""
    match event:
        case e.RunStarted():
            return (0,)
        case e.ToolFinished():  # A transfer's result comes after the steps beneath its call.
            return (1, *event.address, math.inf)
        case e.StepEvent():
            return (1, *event.address)
        case e.RunFinished():
            return (2,)
    return (3,)
