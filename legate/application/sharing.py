"""The `user:` and `app:` scopes: each a stream, written in the commit of the session's event."""

import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

from legate.application.core import Core
from legate.domain import state as states
from legate.domain.events import ScopeClashed, changes_in
from legate.domain.scopes import AppStateChanged, Scope, UserStateChanged
from legate.domain.session import Session
from legate.domain.state import Change, State, shared_scope
from legate.domain.values import to_json
from legate.store.recorder import Name
from legate.store.stream import Stream

Place = tuple[Literal["user", "app"], str]
"""A scope's kind and name, which are also the name of its lock."""

_CACHED_SCOPES = 1024


class Scopes:
    """Readers and writers keep their own streams, so that no one reads an uncommitted change."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._read: dict[Place, Stream[Scope]] = {}
        self._written: dict[Place, Stream[Scope]] = {}
        self._reading = threading.Lock()

    def read(self, session: Session, kind: str) -> tuple[int, State]:
        """A scope's version, and its keys as the session sees them."""
        if not (place := _place(session, kind)):
            return 0, {}
        with self._reading:
            stream = self._take(self._read, place)
            version, state = stream.version, stream.aggregate.state
            _keep(self._read, place, stream)
        kept = [change for change in session.kept if shared_scope(change.key) == kind]
        return version, states.apply(state, kept) if kept else state

    def whole_state(self, session: Session) -> State:
        shared = (self.read(session, kind)[1] for kind in states.SHARED)
        return {**session.state, **{key: value for each in shared for key, value in each.items()}}

    @asynccontextmanager
    async def writing(
        self, stream: Stream[Session], actor_id: str
    ) -> AsyncIterator[list[Stream[Scope]]]:
        """The scopes that the session's staged events change, to commit along with them."""
        while True:
            async with AsyncExitStack() as locks:
                places = sorted(_staged(stream))
                for place in places:
                    await locks.enter_async_context(self._core.log.locks.hold(place))
                changes = _staged(stream)
                if sorted(changes) != places:  # A parallel branch has staged more meanwhile.
                    continue
                scopes = [self._stage(stream, place, changes[place], actor_id) for place in places]
                yield scopes
                for place, scope in zip(places, scopes, strict=True):
                    _keep(self._written, place, scope)
                return

    def of_user(self, user_id: str) -> list[Name]:
        """In every application."""
        return self._core.log.names("user", f"[{to_json(user_id)},")

    def forget(self) -> None:
        self._read.clear()
        self._written.clear()

    def _stage(
        self, session: Stream[Session], place: Place, changes: list[Change], actor_id: str
    ) -> Stream[Scope]:
        scope = self._take(self._written, place)
        clashes = scope.aggregate.clashes(changes)
        kind = UserStateChanged if place[0] == "user" else AppStateChanged
        event = kind(name=place[1], by=session.id, changes=tuple(changes), clashes=clashes)
        scope.stage([event], actor_id)
        if clashes:
            session.stage([ScopeClashed(keys=clashes)], actor_id)
        return scope

    def _take(self, cache: dict[Place, Stream[Scope]], place: Place) -> Stream[Scope]:
        if stream := cache.pop(place, None):
            stream.refresh()
        if not stream or stream.aggregate.erased:
            stream = Stream(self._core.log, *place, Scope())
        return stream


def _keep(cache: dict[Place, Stream[Scope]], place: Place, stream: Stream[Scope]) -> None:
    if len(cache) >= _CACHED_SCOPES:
        cache.clear()
    if stream.version:
        cache[place] = stream


def _place(session: Session, kind: str) -> Place | None:
    assert session.started
    app_name, user_id = session.started.app_name, session.started.user_id
    if kind == "app":
        return "app", app_name
    return None if user_id is None else ("user", to_json([user_id, app_name]))


def _staged(stream: Stream[Session]) -> dict[Place, list[Change]]:
    found: dict[Place, list[Change]] = {}
    for event in () if stream.aggregate.isolated else stream.staged:
        for change in changes_in(event):
            if (kind := shared_scope(change.key)) and (place := _place(stream.aggregate, kind)):
                found.setdefault(place, []).append(change)
    return found
