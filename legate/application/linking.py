"""Running the linked sessions of delegated tasks and background jobs."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from legate.application import logs
from legate.application.casting import activated
from legate.application.owning import Owned
from legate.application.recording import leaves_owner
from legate.application.results import Question
from legate.application.waiting import only_waits
from legate.domain.contents import Blueprint
from legate.domain.run import Run
from legate.domain.session import Session
from legate.domain.values import Json
from legate.runtime.effects import Allowance, Caller, Cast
from legate.runtime.links import Link
from legate.store.locks import Busy
from legate.store.stream import Stream
from legate.tools.tool import spec_of

if TYPE_CHECKING:
    from legate.application.running import Runner

_POLL_S = 0.05
_logger = logging.getLogger("legate")


class Linker:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._core = runner.core

    async def delegate(
        self, link: Link, allowances: Sequence[Allowance], opened: Callable[[Session], None]
    ) -> Run:
        async with self._runner.owners.own(link.session_id) as owned:
            opened(owned.session)
            if await self._take_up(owned, link):
                await self._runner.run(owned, link.cast, allowances=allowances)
            assert owned.session.run
            return owned.session.run

    async def start_job(self, link: Link) -> None:
        await self._launch(link.session_id, link.cast, link)

    async def job_status(
        self, job_id: str, wait_s: float, asker: Caller, cast: Cast
    ) -> dict[str, Json]:
        """Asking after a job whose process has died resumes it."""
        deadline = time.monotonic() + wait_s
        stream = Stream(self._core.log, "session", job_id, Session())
        session = stream.aggregate
        if not (run := _job_of(session, asker)):
            return {"job_id": job_id, "job_status": "unknown"}
        own = _cast_for(session.content(Blueprint, run.blueprint), cast)
        # A fork may look at its source's job, but not set it going.
        may_start = asker.isolated <= session.isolated and not self._runner.jobs.hand_over
        if own and not run.finished and may_start:
            await self._launch(job_id, own, None)
            stream.refresh()
        while not (run.finished or run.suspended or session.erased) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_S)
            stream.refresh()
        return {"job_id": job_id} | self._standing(job_id, run)

    def _standing(self, job_id: str, run: Run) -> dict[str, Json]:
        if not (end := run.finished):
            why = "it waits for a person: " + run.pending[0].why if run.pending else None
            if not (why or self._runner.jobs.hand_over or self._core.log.locks.is_held(job_id)):
                why = f"it is not running; `legate session resume {job_id}` goes on with it"
            return {"job_status": "pending"} | ({"message": why} if why else {})
        if end.status == "success":
            return {"job_status": "completed", "result": end.answer}
        return {"job_status": "error", "error_message": end.error}

    async def _take_up(self, owned: Owned, link: Link | None) -> bool:
        """Begin or claim the session's one run, unless it has nothing to do."""
        if link and not owned.session.started:
            parent = link.parent
            asked = link.input, link.session_id, parent.user_id, dict(link.state)
            question = Question(*asked, above=link.above, parent=parent)
            await self._runner.begin(owned, link.cast, question)
            return True
        if not (run := owned.session.open_run) or only_waits(self._core.log, run):
            return False
        await self._runner.claim(owned, run)
        return True

    async def _launch(self, job_id: str, cast: Cast, link: Link | None) -> None:
        on_disk: Future[None] = Future()
        on_disk.set_running_or_notify_cancel()
        self._runner.jobs.start(self._work(job_id, cast, link, on_disk))
        outcome = asyncio.wrap_future(on_disk)
        try:
            await asyncio.shield(outcome)
        except asyncio.CancelledError:
            await asyncio.wait([outcome])  # A job can be cancelled only once it is there.
            raise

    async def _work(
        self, job_id: str, cast: Cast, link: Link | None, on_disk: Future[None]
    ) -> None:
        try:
            async with (
                self._runner.owners.own(job_id, wait=False) as owned,
                await activated(self._core, cast.tools.values()),
            ):
                if await self._take_up(owned, link):
                    await owned.stream.commit(sync=True, may_follow=leaves_owner)
                    on_disk.set_result(None)
                    if hand_over := self._runner.jobs.hand_over:
                        hand_over(job_id)
                    else:
                        await self._runner.run(owned, cast)
        except Busy:
            pass
        except Exception as error:
            if on_disk.done():
                with logs.about(job_id):
                    _logger.error("the job broke off: %s", error)
            else:
                on_disk.set_exception(error)
        finally:
            if not on_disk.done():
                on_disk.set_result(None)


def _job_of(session: Session, asker: Caller) -> Run | None:
    """Its run, if the session is a job of the asker's application and user."""
    started, run = session.started, session.run
    if not (started and run and session.parent and run.started.above.job):
        return None
    return run if (started.app_name, started.user_id) == (asker.app_name, asker.user_id) else None


def _cast_for(recorded: Blueprint, team: Cast) -> Cast | None:
    """The asker's own objects for a job, if it has the job's tool as that was."""
    agent, tool = team.members.get(recorded.definition.name), recorded.tools[0].name
    if not (agent and tool in agent.tools):
        return None
    now, then = spec_of(agent.tools[tool]), recorded.tools[0]
    same = (now.parameters, now.effect) == (then.parameters, then.effect)
    return agent.as_job(tool) if same else None
