"""Place events in the tree of a run's agents."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from legate.projections.records import Event

Place = tuple[int | str, ...]

_BETWEEN_STEPS = ("content.stored", "scope.clashed", "run.queued", "state.changed")


def place_of(event: Event) -> Place:
    """The path of the agent that an event is drawn under. The run's own is empty."""
    if event.type in ("child.started", "child.finished"):
        ordinal = event.data["ordinal"] - (event.type == "child.finished")
        return (*event.path, ordinal, event.data["agent"])
    ends = [end for end, key in enumerate(event.path, 1) if isinstance(key, str)]
    return tuple(event.path[: ends[-1]] if ends else ())


def depth_of(place: Place) -> int:
    return sum(isinstance(key, str) for key in place)


def by_branch(events: Sequence[Event]) -> Iterator[Event]:
    """Reorder events so that each child's are together, though parallel ones alternate."""
    for are_steps, group in groupby(events, lambda e: _is_step(e) or e.type in _BETWEEN_STEPS):
        stretch = list(group)
        if are_steps and any(map(place_of, stretch)):
            keys: dict[int, tuple[Any, ...]] = {}
            for event in stretch:
                keys[event.seq] = _order(event) if _is_step(event) else keys.get(event.seq - 1, ())
            stretch.sort(key=lambda event: keys[event.seq])
        yield from stretch


def _is_step(event: Event) -> bool:
    return "ordinal" in event.data


def _order(event: Event) -> tuple[Any, ...]:
    """A step's sort key. A transfer's result comes after the steps beneath its call."""
    address = (*event.path, event.data["ordinal"])
    return (*address, math.inf) if event.type == "tool.finished" else address
