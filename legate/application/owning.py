"""Owning a session: one holder at a time, among tasks, threads and processes."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from legate.application.core import Core
from legate.domain.errors import ConflictError
from legate.domain.session import Session
from legate.runtime.requests import RollingDigest
from legate.store.locks import Busy
from legate.store.stream import Stream

_CACHED_SESSIONS = 1024
_CACHED_BYTES = 128 * 1024 * 1024


@dataclass
class Owned:
    stream: Stream[Session]
    digests: RollingDigest = field(default_factory=RollingDigest)

    @property
    def session(self) -> Session:
        return self.stream.aggregate


@dataclass
class _Claim:
    place: tuple[object, str]
    held: bool = True


_claims: ContextVar[tuple[_Claim, ...]] = ContextVar("claims", default=())


class Owners:
    """Keeps recent sessions in memory, so that a turn costs the same however long its session."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._cache: dict[str, Owned] = {}
        self._cached_bytes = 0
        self._caching = threading.Lock()

    @asynccontextmanager
    async def lock(self, session_id: str, wait: bool = True) -> AsyncIterator[None]:
        """Without `wait`, raises Busy if the session has a live owner."""
        claim = _Claim((self._core.log.locks, session_id))
        if claim in _claims.get():
            if not wait:
                raise Busy
            raise ConflictError(f"session {session_id!r} is waiting for the code that asks this")
        async with self._core.log.locks.hold(session_id, wait):
            token = _claims.set((*_claims.get(), claim))
            try:
                yield
            finally:
                claim.held = False  # For tasks that a tool began, and that outlive the run.
                _claims.reset(token)

    @asynccontextmanager
    async def own(self, session_id: str, wait: bool = True) -> AsyncIterator[Owned]:
        """The session as it is now, which may be a new one. After an error it is read afresh."""
        async with self.lock(session_id, wait):
            if owned := self.forget(session_id):
                owned.stream.refresh()
            if not owned or owned.session.erased:
                owned = Owned(Stream(self._core.log, "session", session_id, Session()))
            yield owned
            if owned.stream.version:
                self._keep(session_id, owned)

    def forget(self, session_id: str) -> Owned | None:
        with self._caching:
            if owned := self._cache.pop(session_id, None):
                self._cached_bytes -= owned.stream.size
            return owned

    def _keep(self, session_id: str, owned: Owned) -> None:
        with self._caching:
            self._cache[session_id] = owned
            self._cached_bytes += owned.stream.size
            while len(self._cache) > 1 and (
                len(self._cache) > _CACHED_SESSIONS or self._cached_bytes > _CACHED_BYTES
            ):
                self._cached_bytes -= self._cache.pop(next(iter(self._cache))).stream.size
