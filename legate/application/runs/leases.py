"""Leases: a session has one owner at a time, among tasks, threads and processes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from legate import forks
from legate.application.context import AppContext
from legate.application.repositories.sessions import open_session
from legate.domain.errors import ConflictError
from legate.domain.session.aggregate import Session
from legate.runtime.context.encoding import RollingDigest
from legate.store.locks import Busy
from legate.store.stream import Stream

_CACHED_SESSIONS = 1024
_CACHED_BYTES = 128 * 1024 * 1024


@dataclass
class SessionLease:
    stream: Stream[Session]
    digests: RollingDigest = field(default_factory=RollingDigest)

    @property
    def session(self) -> Session:
        return self.stream.aggregate


@dataclass
class _Claim:
    place: tuple[object, str]
    held: bool = True


_claims: ContextVar[tuple[_Claim, ...]] = ContextVar("legate.claims", default=())


class SessionLeases:
    """Keeps recent sessions in memory, so that a turn costs the same however long its session."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._cache: dict[str, SessionLease] = {}
        self._cached_bytes = 0
        self._caching = forks.lock()

    @asynccontextmanager
    async def lock(self, session_id: str, wait: bool = True) -> AsyncIterator[None]:
        """Without `wait`, raises Busy if the session has a live owner."""
        claim = _Claim((self._ctx.log.locks, session_id))
        if claim in _claims.get():
            if not wait:
                raise Busy
            raise ConflictError(f"session {session_id!r} is waiting for the code that asks this")
        async with self._ctx.log.locks.hold(session_id, wait):
            token = _claims.set((*_claims.get(), claim))
            try:
                yield
            finally:
                claim.held = False  # For tasks that a tool began, and that outlive the run.
                _claims.reset(token)

    @asynccontextmanager
    async def acquire(self, session_id: str, wait: bool = True) -> AsyncIterator[SessionLease]:
        """Lock and load the session, which may be new. After an error its cache is dropped."""
        async with self.lock(session_id, wait):
            if lease := self.forget(session_id):
                lease.stream.refresh()
            if not lease or lease.session.erased:
                lease = SessionLease(open_session(self._ctx.log, session_id))
            yield lease
            if lease.stream.version:
                self._keep(session_id, lease)

    def forget(self, session_id: str) -> SessionLease | None:
        with self._caching:
            if lease := self._cache.pop(session_id, None):
                self._cached_bytes -= lease.stream.size
            return lease

    def _keep(self, session_id: str, lease: SessionLease) -> None:
        with self._caching:
            self._cache[session_id] = lease
            self._cached_bytes += lease.stream.size
            while len(self._cache) > 1 and (
                len(self._cache) > _CACHED_SESSIONS or self._cached_bytes > _CACHED_BYTES
            ):
                self._cached_bytes -= self._cache.pop(next(iter(self._cache))).stream.size
