"""Settle a write that timed out, when its thread ends after all."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

from legate.application import logs
from legate.application.actors import acting_as, actor_name
from legate.application.context import AppContext
from legate.application.definitions.registry import registered
from legate.application.runs.jobs import Jobs
from legate.application.runs.leases import SessionLeases
from legate.application.runs.pool import current_pool
from legate.domain.errors import LegateError
from legate.domain.session import decisions
from legate.domain.session.events import RunEvent
from legate.tools.invoke import LateOutcome

_logger = logging.getLogger("legate")


class LateResults:
    """`go_on` is given the session and the run whose request has been settled."""

    def __init__(
        self,
        ctx: AppContext,
        leases: SessionLeases,
        jobs: Jobs,
        go_on: Callable[[str, str], Awaitable[None]],
    ) -> None:
        self._ctx = ctx
        self._leases = leases
        self._jobs = jobs
        self._go_on = go_on

    def is_settling(self, session_id: str) -> bool:
        return _job_id(session_id) in self._jobs

    def watch(
        self, session_id: str, instances: Collection[str], request_id: str, late: LateOutcome
    ) -> None:
        """When the outcome comes, record it, and go on with the run on the loop that it had."""
        loop, pool, actor = asyncio.get_running_loop(), current_pool(), actor_name()
        agents = [spec for spec in registered() if spec.instance in instances]

        async def settle(outcome: dict[str, Any], go_on: bool) -> None:
            await self._settle(session_id, request_id, outcome, go_on)
            agents.clear()  # The program may have dropped them, and the run goes on with no others.

        def start(ended: Future[dict[str, Any]]) -> None:
            own_loop = loop if loop.is_running() else None
            work = settle(ended.result(), go_on=own_loop is not None)
            with acting_as(actor), pool.current("inline") if pool else nullcontext():
                self._jobs.start(_job_id(session_id), work, loop=own_loop)

        late.add_done_callback(lambda ended: contextvars.Context().run(start, ended))

    async def _settle(
        self, session_id: str, request_id: str, outcome: dict[str, Any], go_on: bool
    ) -> None:
        given = {key: outcome.get(key) for key in ("result", "error")}
        given["edits"] = outcome.get("changes", ())
        given["attachments"] = outcome.get("attachments", ())
        with logs.about(session_id):
            try:
                async with self._leases.acquire(session_id) as lease:  # By now it has the request.
                    (event,) = await self._ctx.execute(
                        lease.stream,
                        lambda s: decisions.decide(
                            s, request_id, "settled", given, datetime.now(UTC)
                        ),
                    )
                assert isinstance(event, RunEvent)
                if go_on:
                    await self._go_on(session_id, event.run_id)
            except decisions.RequestClosed:
                how = "failed" if given["error"] else "succeeded"
                _logger.warning("the call of request %s %s after it was decided", request_id, how)
            except LegateError as error:
                _logger.warning("a call that timed out has ended, but %s", error)


def _job_id(session_id: str) -> str:
    return f"late result of {session_id}"
