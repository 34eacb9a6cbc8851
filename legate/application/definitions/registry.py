"""The agents that this program has made, and which of them may serve anyone's run."""

import os
import weakref
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from types import FrameType
from typing import NamedTuple

from legate.application.definitions.spec import AgentSpec
from legate.domain.agent.definition import Definition
from legate.store.locations import Location


class _Place(NamedTuple):
    """An agent's name, and the top-level statement that made it."""

    name: str
    file: str
    line: int
    by_call: bool


_alive: weakref.WeakKeyDictionary[AgentSpec, _Place | None] = weakref.WeakKeyDictionary()
_made_at: Counter[_Place] = Counter()
_asked_for: weakref.WeakKeyDictionary[AgentSpec, set[str]] = weakref.WeakKeyDictionary()
_before_server: dict[Location, set[str | None]] = {}
_per_request: dict[tuple[Location, str], tuple[Definition, set[str]]] = {}
_trusted: dict[tuple[Location, str], AgentSpec] = {}


def register(spec: AgentSpec, caller: FrameType | None) -> AgentSpec:
    """Let decisions and replays find a program's agent by its name, for as long as it lives.

    Returns the spec with its `instance`.
    """
    frame, place, origin = _importing(caller), None, ""
    if frame:
        place = _Place(spec.name, frame.f_code.co_filename, frame.f_lineno, frame is not caller)
        _made_at[place] += 1
        origin = _imported(spec.name)
    spec = replace(spec, instance=spec.instance or origin + os.urandom(6).hex())
    _alive[spec] = place
    return spec


def registered() -> list[AgentSpec]:
    """The agents that this program has defined and still holds, oldest first."""
    return [spec for reference in _alive.keyrefs() if (spec := reference())]


def is_made_at_import(spec: AgentSpec) -> bool:
    """True if a module made it, and no other of its name there, as a loop over users would."""
    place = _alive.get(spec)
    return place is not None and _made_at[place] == 1


def may_stand_in(spec: AgentSpec, instances: Collection[str]) -> bool:
    """True for an agent made at import, unless a function made both it and the run's own agent.

    Such a function makes an agent for each user or tenant, and a module may keep one of them.
    """
    place = _alive.get(spec)
    began_at_import = not instances or any(i.startswith(_imported(spec.name)) for i in instances)
    return bool(place and is_made_at_import(spec) and (began_at_import or not place.by_call))


def note_user(store: Location, spec: AgentSpec, user_id: str) -> None:
    """Note that the program has asked this agent on a user's behalf."""
    known = [_asked_for.setdefault(spec, set())]
    if is_made_while_serving(store, spec) and not is_made_at_import(spec):
        latest = _per_request.get((store, spec.name))
        if not latest or latest[0] != spec.definition:
            latest = _per_request[store, spec.name] = spec.definition, set()
        known.append(latest[1])
    for users in known:
        if len(users) < 2:
            users.add(user_id)


def defined_for(store: Location, spec: AgentSpec) -> str | None:
    """The one user for whom requests have made agents with this definition, which may name them."""
    definition, users = _per_request.get((store, spec.name), (None, ()))
    return next(iter(users)) if definition == spec.definition and len(users) == 1 else None


def only_user(spec: AgentSpec) -> str | None:
    """The user for whom the program has asked this agent, if there is just one."""
    users = [*_asked_for.get(spec, ())]
    return users[0] if len(users) == 1 else None


def note_server(store: Location) -> None:
    """Note that a server has been set up, and so which agents the program made before it."""
    _before_server[store] = {spec.instance for spec in registered()}


def has_server(store: Location) -> bool:
    return store in _before_server


def is_made_while_serving(store: Location, spec: AgentSpec) -> bool:
    """True for an agent that is younger than the store's server, as one for a request is."""
    earlier = _before_server.get(store)
    return earlier is not None and spec in _alive and spec.instance not in earlier


def trust(store: Location, spec: AgentSpec) -> None:
    _trusted[store, spec.name] = spec


def trusted(store: Location, name: str) -> AgentSpec | None:
    """The agent that the program has said may go on with any run of this name."""
    return _trusted.get((store, name))


def _imported(name: str) -> str:
    return f"imported {name} "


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
