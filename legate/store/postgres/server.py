"""Connections to a PostgreSQL server, which may be restarting."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumper, StrDumperUnknown, TextLoader

from legate.domain.errors import ConfigurationError, StoreError
from legate.store.locations import PostgresUrl

Connection = psycopg.Connection[Any]

_PATIENCE_S = 20
_RETRY_S = 0.2
_QUIET_S = 5
_SETTINGS = """
SELECT set_config('default_transaction_isolation', 'read committed', false),
       set_config('idle_in_transaction_session_timeout', %s, false),
       set_config('jit', 'off', false),
       CASE current_setting('synchronous_commit')
           WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END
"""


class Server:
    """Connects to PostgreSQL. A process frozen for `lease_s` loses its locks and transactions."""

    def __init__(self, location: PostgresUrl, lease_s: float) -> None:
        self.location = location
        self.lease_ms = str(round(lease_s * 1000))
        self._reached = False
        self._lost_at: float | None = None
        try:
            given = conninfo_to_dict(location.url)
        except psycopg.Error as error:
            raise ConfigurationError(f"the database URL: {self._reason(error)}") from None
        self.options: dict[str, Any] = {
            "application_name": "legate",
            "connect_timeout": 10,
            "keepalives_idle": 10,
            "tcp_user_timeout": 30_000,
            **given,
            "client_encoding": "UTF8",
        }

    def connect(self) -> Connection:
        """Open a connection in auto-commit mode. A server that was reached before is retried."""
        while True:
            try:
                connection = psycopg.connect(**self.options, autocommit=True)
                connection.execute(_SETTINGS, [self.lease_ms])
                break
            except psycopg.OperationalError as error:
                self._lost_at = self._lost_at or time.monotonic()
                if not self._reached or time.monotonic() > self._lost_at + _PATIENCE_S:
                    fault = f"the store {self.location} cannot be reached: {self._reason(error)}"
                    raise StoreError(fault) from None
                time.sleep(_RETRY_S)
        self._reached, self._lost_at = True, None
        for dumper in (_Dumper, _UntypedDumper):
            connection.adapters.register_dumper(str, dumper)
        for type in ("text", "varchar"):
            connection.adapters.register_loader(type, _Loader)
        return connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise StoreError(f"the store {self.location} failed: {self._reason(error)}") from None

    async def listen(self, channel: str) -> AsyncIterator[str | None]:
        """Yield each notification's text, for ever. None means that some may have been missed."""
        while True:
            with suppress(psycopg.Error):
                connecting = psycopg.AsyncConnection.connect(**self.options, autocommit=True)
                async with await connecting as connection:
                    while True:
                        await connection.execute(f"LISTEN {channel}")  # It also finds a dead line.
                        yield None
                        async for notification in connection.notifies(timeout=_QUIET_S):
                            yield notification.payload
            await asyncio.sleep(5 * _RETRY_S)

    def _reason(self, error: psycopg.Error) -> str:
        """An error's first line, without the password. The other lines may quote a row."""
        reason = str(error).partition("\n")[0].removeprefix("connection failed: ")
        if self.location.password:
            whole_word = rf"(?<![\w\"]){re.escape(self.location.password)}(?![\w\"])"
            reason = re.sub(whole_word, "***", reason)
        return re.sub(r"postgresql://\S*", str(self.location), reason)


# PostgreSQL's text cannot hold NUL, so that is spelled with a character that Unicode reserves.
def _escaped(text: str) -> str:
    return text.replace("\uffff", "\uffff1").replace("\0", "\uffff0")


class _Dumper(StrDumper):
    def dump(self, obj: str) -> Buffer | None:
        return super().dump(_escaped(obj))


class _UntypedDumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        return super().dump(_escaped(obj))


class _Loader(TextLoader):
    def load(self, data: Buffer) -> str:
        return bytes(data).decode().replace("\uffff0", "\0").replace("\uffff1", "\uffff")
