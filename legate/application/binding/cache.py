"""A server's cache of active agents, by name."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from legate.application.binding.active_agent import ActiveAgent
from legate.application.binding.team import spec_named
from legate.application.context import AppContext
from legate.application.repositories.agents import open_agent, refuse_if_stopped
from legate.store.locks import KeyedLock


class ActiveAgentCache:
    """An edited agent is activated anew, and its old version stops when its last run ends."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._started: dict[str, ActiveAgent] = {}
        self._users: Counter[int] = Counter()
        self._starting = KeyedLock()

    @asynccontextmanager
    async def using(self, name: str) -> AsyncIterator[ActiveAgent]:
        async with self._starting.hold(name):
            if name in self._started and self._started[name].is_outdated():
                await self._release(self._started.pop(name))
            if name not in self._started:
                refuse_if_stopped(open_agent(self._ctx, name).aggregate)
                spec = spec_named(self._ctx, name)
                self._started[name] = await ActiveAgent.start(spec, self._ctx)
                self._users[id(self._started[name])] += 1
            started = self._started[name]
            self._users[id(started)] += 1
        try:
            yield started
        finally:
            await self._release(started)

    async def close(self) -> None:
        while self._started:
            await self._release(self._started.popitem()[1])

    async def _release(self, started: ActiveAgent) -> None:
        self._users[id(started)] -= 1
        if not self._users[id(started)]:
            del self._users[id(started)]
            await started.stop()
