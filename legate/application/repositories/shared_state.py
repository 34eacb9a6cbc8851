"""The `user:` and `app:` scopes: each a stream, written in the commit of the session's event."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Literal

from legate import forks
from legate.application.context import AppContext
from legate.domain.session import state as states
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ScopeClashed, changes_in
from legate.domain.session.shared_state import (
    AppStateChanged,
    Scope,
    ScopeChanged,
    UserStateChanged,
)
from legate.domain.session.state import Change, State, shared_scope
from legate.domain.values import to_json
from legate.store.commands import Decide
from legate.store.recorder import StreamRef
from legate.store.stream import Stream

Place = tuple[Literal["user", "app"], str]
"""A scope's kind and name, which are also the name of its lock."""

_CACHED_SCOPES = 1024


class SharedState:
    """Reads and writes scopes, with separate caches so that none reads an uncommitted change."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._read: dict[Place, Stream[Scope]] = {}
        self._written: dict[Place, Stream[Scope]] = {}
        self._reading = forks.lock()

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
        """Lock and stage the scopes that the staged events change, to commit with them."""
        while True:
            async with AsyncExitStack() as locks:
                places = sorted(_staged(stream))
                for place in places:
                    await locks.enter_async_context(self._ctx.log.locks.hold(place))
                changes = _staged(stream)
                if sorted(changes) != places:  # A parallel branch has staged more meanwhile.
                    continue
                scopes = [self._stage(stream, place, changes[place], actor_id) for place in places]
                yield scopes
                for place, scope in zip(places, scopes, strict=True):
                    _keep(self._written, place, scope)
                return

    @asynccontextmanager
    async def changing(
        self, session: Stream[Session], changes: Sequence[Change]
    ) -> AsyncIterator[list[tuple[Stream[Scope], Decide[Scope]]]]:
        """Lock the scopes that a person's changes touch, and yield a command for each."""
        async with AsyncExitStack() as locks:
            commands: list[tuple[Stream[Scope], Decide[Scope]]] = []
            for place, own in sorted(_by_place(session.aggregate, changes).items()):
                await locks.enter_async_context(self._ctx.log.locks.hold(place))
                scope = Stream(self._ctx.log, *place, Scope(), whole=False)
                commands.append((scope, partial(_change, place, session.id, own)))
            yield commands

    def of_user(self, user_id: str) -> list[StreamRef]:
        """The user's scopes, in every application."""
        return self._ctx.log.names("user", f"[{to_json(user_id)},")

    def scopes(self) -> dict[Place, State]:
        """The contents of every scope in the store."""
        kinds: tuple[Literal["user", "app"], ...] = ("user", "app")
        places = [(kind, each.name) for kind in kinds for each in self._ctx.log.names(kind)]
        return {place: Stream(self._ctx.log, *place, Scope()).aggregate.state for place in places}

    async def restore(self, earlier: Mapping[Place, State]) -> None:
        """Give every scope the contents that `scopes` once returned."""
        for place, now in self.scopes().items():
            if now != (then := earlier.get(place, {})):
                changes = [Change(op="delete", key=key) for key in now if key not in then]
                changes += [Change(op="set", key=key, value=value) for key, value in then.items()]
                scope = Stream(self._ctx.log, *place, Scope())
                await self._ctx.execute(scope, partial(_change, place, "", changes))

    def forget(self) -> None:
        self._read.clear()
        self._written.clear()

    def _stage(
        self, session: Stream[Session], place: Place, changes: list[Change], actor_id: str
    ) -> Stream[Scope]:
        scope = self._take(self._written, place)
        (event,) = _change(place, session.id, changes, scope.aggregate)
        scope.stage([event], actor_id)
        if event.clashes:
            session.stage([ScopeClashed(keys=event.clashes)], actor_id)
        return scope

    def _take(self, cache: dict[Place, Stream[Scope]], place: Place) -> Stream[Scope]:
        if stream := cache.pop(place, None):
            stream.refresh()
        if not stream or stream.aggregate.erased:
            stream = Stream(self._ctx.log, *place, Scope())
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


def _change(place: Place, by: str, changes: list[Change], scope: Scope) -> list[ScopeChanged]:
    kind = UserStateChanged if place[0] == "user" else AppStateChanged
    return [kind(name=place[1], by=by, changes=tuple(changes), clashes=scope.clashes(changes))]


def _staged(stream: Stream[Session]) -> dict[Place, list[Change]]:
    return _by_place(stream.aggregate, [c for event in stream.staged for c in changes_in(event)])


def _by_place(session: Session, changes: Sequence[Change]) -> dict[Place, list[Change]]:
    found: dict[Place, list[Change]] = {}
    for change in () if session.isolated else changes:
        if (kind := shared_scope(change.key)) and (place := _place(session, kind)):
            found.setdefault(place, []).append(change)
    return found
