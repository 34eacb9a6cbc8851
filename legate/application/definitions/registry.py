"""The agents that this program has made, and which of them may serve anyone's run."""

import weakref
from collections import Counter
from types import FrameType

from legate.application.definitions.spec import AgentSpec
from legate.store.locations import Location

_Place = tuple[str, str, int]
"""An agent's name, and the file and line of the top-level statement that made it."""

_alive: weakref.WeakKeyDictionary[AgentSpec, _Place | None] = weakref.WeakKeyDictionary()
_made_at: Counter[_Place] = Counter()
_trusted: dict[tuple[Location, str], AgentSpec] = {}


def register(spec: AgentSpec, caller: FrameType | None) -> None:
    """Let decisions and replays find a program's agent by its name, for as long as it lives."""
    frame = _importing(caller)
    place = (spec.name, frame.f_code.co_filename, frame.f_lineno) if frame else None
    _alive[spec] = place
    if place:
        _made_at[place] += 1


def registered() -> list[AgentSpec]:
    """The agents that this program has defined and still holds, oldest first."""
    return [spec for reference in _alive.keyrefs() if (spec := reference())]


def is_made_at_import(spec: AgentSpec) -> bool:
    """True if a module made it, and no other of its name there, as a loop over users would."""
    place = _alive.get(spec)
    return place is not None and _made_at[place] == 1


def trust(store: Location, spec: AgentSpec) -> None:
    _trusted[store, spec.name] = spec


def trusted(store: Location, name: str) -> AgentSpec | None:
    """The agent that the program has said may go on with any run of this name."""
    return _trusted.get((store, name))


def _importing(caller: FrameType | None) -> FrameType | None:
    """The top-level code that makes an agent: itself, or by any call if it is being imported.

    The main program's calls do not count, as it may be serving a user.
    """
    frame = caller
    while frame:
        if frame.f_code.co_name == "<module>":
            spec = frame.f_globals.get("__spec__")
            return frame if frame is caller or getattr(spec, "_initializing", False) else None
        frame = frame.f_back
    return None
