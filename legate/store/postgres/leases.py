"""Locks among machines: advisory locks, on a connection that lasts only while it is renewed."""

import logging
import os
import threading
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import psycopg

from legate import forks
from legate.domain.errors import StoreError
from legate.store.locks import Locks
from legate.store.postgres.server import Connection, Server

_RENEW_S = 0.5
# After a restart no lock is held, and live holders need this long to take theirs again.
_WAIT_FOR_OTHERS = "SELECT pg_sleep_until(pg_postmaster_start_time() + '2 s')"
_HELD = """
SELECT number FROM pg_locks, LATERAL (SELECT classid::bigint << 32 | objid::bigint) l(number)
WHERE locktype = 'advisory' AND granted AND number = ANY (%s::bigint[])
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""

_logger = logging.getLogger("legate")


class Leases(Locks):
    """Advisory locks. A dead process loses them at once, and a frozen one after its lease.

    So a holder may lose one unawares. The log's versions then keep it from appending.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: Connection | None = None
        super().__init__()

    def _start_afresh(self) -> None:
        """In a forked child, close the socket silently, so that the parent keeps its locks."""
        super()._start_afresh()
        if self._connection and not self._connection.closed:
            forks.abandon(self._connection)
            os.close(self._connection.fileno())
        self._connection = None
        self._numbers: set[int] = set()
        self._using = threading.RLock()
        self._renewing = False

    def rest(self) -> None:
        """Close the connection, unless it holds a lock."""
        with self._using:
            if self._connection and not self._numbers:
                self._connection.close()

    def _lock(self, number: int) -> bool:
        with self._using:
            if not self._ask("SELECT pg_try_advisory_lock(%s::bigint)", number)[0][0]:
                return False
            self._numbers.add(number)
            if not self._renewing:
                self._renewing = True
                threading.Thread(target=self._renew, name="legate-lease", daemon=True).start()
            return True

    def _unlock(self, number: int) -> None:
        with self._using, suppress(psycopg.Error):  # A lost connection has let go of it.
            self._numbers.discard(number)
            if self._connection:
                self._connection.execute("SELECT pg_advisory_unlock(%s::bigint)", [number])

    def _held(self, numbers: Mapping[int, Hashable]) -> list[int]:
        return [row[0] for row in self._ask(_HELD, list(numbers))] if numbers else []

    def _renew(self) -> None:
        while True:
            time.sleep(_RENEW_S)
            with self._using, suppress(StoreError):
                if not self._numbers:
                    self._renewing = False
                    return
                self._ask("SELECT")

    def _ask(self, statement: str, *parameters: Any) -> list[Any]:
        with self._using, self._server.errors():
            if self._connection:
                try:
                    return self._connection.execute(statement, parameters).fetchall()
                except psycopg.Error:
                    if not self._connection.closed:
                        raise
            return self._connect().execute(statement, parameters).fetchall()

    def _connect(self) -> Connection:
        self._connection = connection = self._server.connect()
        lapse = "SELECT set_config('idle_session_timeout', %s, false)"
        connection.execute(lapse, [self._server.lease_ms])
        again = "SELECT n FROM unnest(%s::bigint[]) n WHERE NOT pg_try_advisory_lock(n)"
        if lost := {row[0] for row in connection.execute(again, [list(self._numbers)])}:
            _logger.warning("this process's lease had lapsed, and others took %d locks", len(lost))
            self._numbers -= lost
        connection.execute(_WAIT_FOR_OTHERS)
        return connection
