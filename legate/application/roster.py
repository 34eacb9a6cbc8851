"""The agents that a server has started, by name."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from legate.application.catalog import open_agent, refuse_if_stopped
from legate.application.running import Runner
from legate.application.starting import Started
from legate.application.teams import source_named
from legate.store.locks import Turns


class Roster:
    """One that has been edited is started anew, and stopped when its last run has let go of it."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._started: dict[str, Started] = {}
        self._users: Counter[int] = Counter()
        self._starting = Turns()

    @asynccontextmanager
    async def using(self, name: str) -> AsyncIterator[Started]:
        async with self._starting.hold(name):
            if name in self._started and self._started[name].is_outdated():
                await self._let_go(self._started.pop(name))
            if name not in self._started:
                refuse_if_stopped(open_agent(self._runner.core, name).aggregate)
                source = source_named(self._runner.core, name)
                self._started[name] = await Started.start(source, self._runner)
                self._users[id(self._started[name])] += 1
            started = self._started[name]
            self._users[id(started)] += 1
        try:
            yield started
        finally:
            await self._let_go(started)

    async def close(self) -> None:
        while self._started:
            await self._let_go(self._started.popitem()[1])

    async def _let_go(self, started: Started) -> None:
        self._users[id(started)] -= 1
        if not self._users[id(started)]:
            del self._users[id(started)]
            await started.stop()
