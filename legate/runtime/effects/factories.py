"""The dependencies that a live run has opened."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from legate.runtime.masking import Masker
from legate.tools.context import ToolContext
from legate.tools.deps import Factory, OpenFactory, secrets_behind, secrets_in
from legate.tools.invoke import describe

_logger = logging.getLogger("legate")


class FactoryFailed(Exception):
    """Its text has been masked."""


class Dependencies:
    """Calls each agent's factory once, from when a run starts or goes on until it ends or waits.

    A delegated task borrows what its `caller` has open. With connections of their own, tasks would
    wait for ever on a pool that their callers had emptied.
    """

    def __init__(self, mask: Masker, caller: Dependencies | None = None) -> None:
        self._mask = mask
        self._borrowed: dict[str, OpenFactory] = caller._borrowed | caller._own if caller else {}
        self._own: dict[str, OpenFactory] = {}
        self._values: dict[str, Any] = {}

    def __getitem__(self, agent: str) -> Any:
        return self._values[agent]

    def __contains__(self, agent: str) -> bool:
        return agent in self._values

    async def open(self, agent: str, factory: Factory, context: Callable[[], ToolContext]) -> None:
        if not (opened := self._borrowed.get(agent) or self._own.get(agent)):
            opened = self._own[agent] = OpenFactory(factory, context())
        try:
            value = await opened.value()
        except Exception as error:
            raise FactoryFailed(self._explain(agent, "failed", error)) from None
        if secrets := set(secrets_in(value)):
            self._mask.learn(*secrets)
        self._values[agent] = value

    async def aclose(self) -> None:
        """Clean up, last first. The run's outcome is recorded by now, so a failure is logged."""
        while self._own:
            agent, opened = self._own.popitem()
            try:
                await opened.close()
            except Exception as error:
                _logger.error("%s", self._explain(agent, "failed to clean up", error))

    def _explain(self, agent: str, what: str, error: Exception) -> str:
        self._mask.learn(*secrets_behind(error))
        return f"the deps factory of {agent!r} {what}: {describe(error, self._mask)}"
