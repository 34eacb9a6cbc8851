"""Take back what runs have added to a store, for the pytest plugin.

The store is changed by commands and not replaced, as an agent, a `Legate` or a server that a
module made goes on using it.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from legate.application.context import AppContext
from legate.application.repositories.shared_state import Place
from legate.application.runs.budgets import refund_days
from legate.application.runs.runner import Runner
from legate.application.sessions.erasure import erase_sessions, purge
from legate.application.settings import Settings, WebhookSettings
from legate.application.sync import run_blocking
from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.session.state import State

_CANCEL_S = 5


@dataclass(frozen=True)
class Baseline:
    sessions: frozenset[str] = frozenset()
    """Their streams' ids."""
    scopes: Mapping[Place, State] = field(default_factory=dict)


def baseline_of(home: Path) -> Baseline:
    with _opened(home) as runner:
        sessions = frozenset(name.stream_id for name in runner.ctx.log.names("session"))
        return Baseline(sessions, runner.shared_state.scopes())


def return_to(home: Path, baseline: Baseline) -> list[str]:
    """Erase the newer sessions, put shared state back, and refund daily budgets.

    Returns the sessions that are left, as their runs do not stop.
    """
    with _opened(home) as runner:
        log = runner.ctx.log
        newer = [name for name in log.names("session") if name.stream_id not in baseline.sessions]
        for id in log.locks.held([name.name for name in newer]):
            run_blocking(_cancel(runner, id))
        stuck = sorted(log.locks.held([name.name for name in newer]))
        if newer := [name for name in newer if name.name not in stuck]:
            erase_sessions(runner, newer)
            purge(runner.ctx, warn=False)
        run_blocking(runner.shared_state.restore(baseline.scopes))
        run_blocking(refund_days(runner.ctx))
        return stuck


async def _cancel(runner: Runner, session_id: str) -> None:
    """A run on an event loop that has stopped would be waited for for ever."""
    with suppress(TimeoutError, ConflictError, NotFoundError):
        async with asyncio.timeout(_CANCEL_S):
            with suppress(ConflictError):  # It has just ended.
                await runner.cancel(session_id)
            async with runner.leases.lock(session_id):
                pass


@contextmanager
def _opened(home: Path) -> Iterator[Runner]:
    settings = Settings(None, WebhookSettings(), home, home / "legate.db")
    with closing(AppContext(settings, autoload=False)) as ctx:
        yield Runner(ctx, hosts={})
