"""The readiness probe, which checks that a server's runs can advance."""

import asyncio
import logging

from legate import forks
from legate.application.context import AppContext
from legate.application.runs.pool import RunPool
from legate.application.sync import in_background
from legate.domain.errors import StoreError
from legate.threads import in_thread

_PATIENCE_S = 3

_logger = logging.getLogger("legate")


class Readiness:
    """One probe of the store runs at a time, so that none pile up behind one that hangs."""

    def __init__(self, ctx: AppContext, pool: RunPool) -> None:
        self._ctx = ctx
        self._pool = pool
        self._probing = forks.lock()
        self._logged: str | None = None

    async def obstacle(self) -> str | None:
        """Return why runs cannot advance, if they cannot. The text reveals no details."""
        if self._pool.closing:
            return "the server is shutting down"
        obstacle = "the event loop that runs agents is blocked"
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await asyncio.shield(asyncio.wrap_future(in_background(asyncio.sleep(0))))
                obstacle = "the store does not answer in time"
                return await in_thread(self._probe_store)
        except TimeoutError:
            return obstacle

    def _probe_store(self) -> str | None:
        if not self._probing.acquire(timeout=_PATIENCE_S):
            return "the store does not answer in time"
        obstacle = "the store cannot be read"
        try:
            self._ctx.projector.catch_up()
            obstacle = "the store cannot be written"
            self._ctx.log.check_key()
            self._ctx.log.recorder.check_unchanged()
            self._ctx.log.writer.check()
        except StoreError as error:
            if str(error) != self._logged:
                _logger.error("the server is not ready: %s", error)
            self._logged = str(error)
            return f"{obstacle}; the server's log says why"
        finally:
            self._probing.release()
        self._logged = None
        return None
