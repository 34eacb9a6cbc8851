"""A server's runs: how many go at once, and on which event loop.

A server makes its pool current around each request, so that `Runner.advance` finds it whichever
command leads there. Outside a server there is no pool, and a run goes on in its caller's task.
"""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

from legate.application.sync import background_loop, host_loop, serve_on
from legate.domain.errors import Overloaded
from legate.store.locks import KeyedLock

T = TypeVar("T")

Mode = Literal["detached", "inline", "nested", "awaited"]
"""How a run joins the pool. A `detached` one moves to the pool's loop, and outlives its caller.
An `inline` one stays in its caller's task. A `nested` one works for a run that has a slot.
An `awaited` one is a job to which such a run lends its slot: it starts at once, and keeps the next
slot that becomes free."""

_DRAIN_POLL_S = 0.02

_current: ContextVar[tuple["RunPool", Mode] | None] = ContextVar("legate.pool", default=None)
_borrowers: ContextVar[list[Future[Any]]] = ContextVar("legate.borrowers")  # Of this run's slot.
_hosted: weakref.WeakSet["RunPool"] = weakref.WeakSet()


class RunPool:
    """At most `size` runs at once, in the order they came. Any thread or loop may use it."""

    def __init__(self, size: int) -> None:
        self.running = 0
        self.closing = False
        self._size = size
        self._mutex = threading.Lock()
        self._waiting: deque[Future[None]] = deque()
        self._sessions = KeyedLock()
        self._host: asyncio.Task[Any] | None = None
        self._calls: set[Future[Any]] = set()

    def open(self, host: asyncio.Task[Any] | None) -> None:
        """Run on the loop of `host`, a task that lasts as long as it, or on the background loop."""
        self._host, self.closing = host, False
        if host:
            serve_on(host)
            _hosted.add(self)

    @property
    def abandoned(self) -> bool:
        """True once the host is ending. Its runs then record nothing more, as after a crash."""
        return bool(self._host and (self._host.cancelling() or self._host.done()))

    def serves_on(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        return bool(self._host and self._host.get_loop() is loop and not self.abandoned)

    @property
    def is_full(self) -> bool:
        return self.running >= self._size

    @property
    def may_lend(self) -> bool:
        """True if the caller has a slot, and no job that borrowed it is still under way."""
        borrowers = _borrowers.get(None)
        return borrowers is not None and all(job.done() for job in borrowers)

    @contextmanager
    def current(self, mode: Mode) -> Iterator[None]:
        token = _current.set((self, mode))
        try:
            yield
        finally:
            _current.reset(token)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start work on the pool's loop. It takes no slot."""
        loop = self._host.get_loop() if self._host and not self.abandoned else background_loop()
        self._calls.add(call := asyncio.run_coroutine_threadsafe(work, loop))
        call.add_done_callback(self._calls.discard)
        return call

    def lend(self, job: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a job in the caller's slot. See `may_lend`."""
        with self.current("awaited"):
            _borrowers.get().append(started := self.start(job))
        return started

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work on the pool's loop. A caller that leaves does not cut it short."""
        return await asyncio.shield(asyncio.wrap_future(self.start(work)))

    async def drain(self, seconds: float) -> int:
        """Start no more runs, and wait for those under way. Returns how many are left."""
        self.closing = True
        deadline = asyncio.get_running_loop().time() + seconds
        while self.running and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(_DRAIN_POLL_S)
        return self.running

    async def run(
        self,
        work: Callable[[], Coroutine[Any, Any, T]],
        session_id: str | None = None,
        at_once: bool = False,
    ) -> T:
        """Run in a slot. Raises Overloaded if the pool closes first.

        Work on one session takes turns, as all but its owner would only wait in their slots.
        """
        turn = self._sessions.hold(session_id) if session_id else nullcontext()
        async with turn, self._slot(at_once):
            if self.closing or self.abandoned:
                raise Overloaded("the server is shutting down")
            token = _borrowers.set([])
            try:
                with self.current("nested"):
                    return await work()
            finally:
                _borrowers.reset(token)

    @asynccontextmanager
    async def _slot(self, at_once: bool) -> AsyncIterator[None]:
        turn: Future[None] = Future()
        with self._mutex:
            if is_free := at_once or not self.is_full:
                self.running += 1
            else:
                self._waiting.append(turn)
        try:
            if not is_free:
                await asyncio.wrap_future(turn)
            yield
        finally:
            if is_free or not turn.cancel():
                self._release()

    def _release(self) -> None:
        with self._mutex:
            while self._waiting and self.running <= self._size:
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self.running -= 1


def current_pool() -> RunPool | None:
    return joined[0] if (joined := _current.get()) else None


def host_pool() -> RunPool | None:
    """The pool on the host's loop, for the jobs of runs that the host's own code starts."""
    loop = host_loop()
    return next((pool for pool in list(_hosted) if pool.serves_on(loop) and not pool.closing), None)


async def in_slot(work: Callable[[], Coroutine[Any, Any, T]], session_id: str | None) -> T:
    """Do a run's work in a slot of the current pool, if there is one. See `RunPool.run`."""
    match _current.get():
        case RunPool() as pool, "detached":
            return await pool.call(pool.run(work, session_id))
        case RunPool() as pool, "inline":
            return await pool.run(work, session_id)
        case RunPool() as pool, "awaited":
            return await pool.run(work, at_once=True)
    return await work()


async def on_run_loop(work: Coroutine[Any, Any, T]) -> T:
    """Await work on the loop that this caller's runs use, as activating their tools must be."""
    joined = _current.get()
    return await (joined[0].call(work) if joined and joined[1] == "detached" else work)
