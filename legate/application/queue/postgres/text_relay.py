"""Carry a model's text, which is in no event until it is whole, from workers to servers."""

import asyncio
import itertools
import json
import os
import queue
import threading
import time
from contextlib import suppress

from legate import forks
from legate.application.queue.notifications import Mark, RunEventBus
from legate.domain.errors import StoreError
from legate.domain.values import to_json
from legate.store.postgres.recorder import PostgresRecorder

_CHANNEL = "legate_text"
_CHARS = 800  # However it is escaped, a piece with its ids fits NOTIFY's 8,000 bytes.
_GATHER_S = 0.02


class Relay(RunEventBus):
    """An event bus across processes. Lost text is only late, as the reply's event has it all."""

    def __init__(self, recorder: PostgresRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._name_process()
        forks.in_child(self, Relay._name_process)
        self._numbers = itertools.count()  # PostgreSQL drops a notification that repeats another.
        self._outgoing: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def _name_process(self) -> None:
        self._origin = os.urandom(8).hex()

    def announce(self, session_id: str, run_id: str, item: Mark | str) -> None:
        super().announce(session_id, run_id, item)
        starts = range(0, len(item), _CHARS)
        for piece in [item[n : n + _CHARS] for n in starts] if isinstance(item, str) else [item]:
            fields = self._origin, next(self._numbers), session_id, run_id, piece
            self._outgoing.put(to_json(fields))

    async def run(self, *, hear: bool) -> None:
        """Send, and perhaps `hear` other processes, until it is cancelled."""
        threading.Thread(target=self._send, name="legate-relay", daemon=True).start()
        try:
            await (self._hear() if hear else asyncio.Event().wait())
        finally:
            self._outgoing.put(None)

    async def _hear(self) -> None:
        async for payload in self._recorder.server.listen(_CHANNEL):
            if payload:
                origin, _, session_id, run_id, item = json.loads(payload)
                if origin != self._origin:
                    super().announce(
                        session_id, run_id, item if isinstance(item, str) else Mark(*item)
                    )

    def _send(self) -> None:
        notify = f"SELECT pg_notify('{_CHANNEL}', payload) FROM unnest(?::text[]) payload"
        while first := self._outgoing.get():
            time.sleep(_GATHER_S)
            batch = [first, *(self._outgoing.get() for _ in range(self._outgoing.qsize()))]
            with suppress(StoreError):
                self._recorder.query(notify, list(filter(None, batch)))
            if None in batch:
                return
