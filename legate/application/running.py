"""Starting, resuming and ending runs."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from legate.application.casting import recast
from legate.application.catalog import open_agent, refuse_if_stopped
from legate.application.core import Core
from legate.application.days import DailySpend
from legate.application.owning import Owned, Owners
from legate.application.recording import Listener, OnEvent, SessionPen
from legate.application.results import Question, Result
from legate.application.source_calls import SourceCalls
from legate.application.sources import Source
from legate.domain.errors import (
    ConfigurationError,
    ConflictError,
    NotFoundError,
    SerializationError,
    StoreError,
)
from legate.domain.events import (
    Blueprint,
    CancelRequested,
    RunFinished,
    RunResumed,
    RunStarted,
    RunSuspended,
    SessionStarted,
    Stop,
)
from legate.domain.run import Run
from legate.domain.session import Session
from legate.domain.state import as_changes, canonical_state
from legate.domain.values import Json
from legate.models.base import OnText
from legate.runtime.effects import Caller, Cast, Effects
from legate.runtime.journal import Diverged, Journal, Parked
from legate.runtime.run import BEHAVIOUR, drive
from legate.runtime.tool_call import has_expired
from legate.store.locks import Busy
from legate.store.stream import Stream

_POLL_S = 0.25


class Runner:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.owners = Owners(core)
        self._days = DailySpend(core)

    async def ask(
        self,
        cast: Cast,
        agent_version: int,
        question: Question,
        on_event: OnEvent | None,
        on_text: OnText | None,
    ) -> Result:
        async with self.owners.own(question.session_id) as owned:
            _check_belongs(owned.session, self.core.settings.app_name, question.user_id)
            if run := owned.session.open_run:
                await self.close(owned, "superseded" if run.suspended else "interrupted")
            return await self.begin(owned, cast, agent_version, question, on_event, on_text)

    async def resume(
        self,
        session_id: str,
        on_event: OnEvent | None,
        source: Source | None = None,
        *,
        decided_in: str | None = None,
    ) -> Result:
        """After a decision in the run `decided_in`, wait for its owner rather than refuse."""
        try:
            async with self.owners.own(session_id, wait=decided_in is not None) as owned:
                result = await self._resume(owned, on_event, source, decided_in)
        except Busy:
            raise ConflictError(f"session {session_id!r} is running in a live process") from None
        if result.status == "suspended" and result.error_message:
            raise ConfigurationError(result.error_message)
        return result

    async def cancel(self, session_id: str) -> Result:
        """Ask the run's owner to stop it and wait for that, or with no live owner end it here."""
        stream = Stream(self.core.log, "session", session_id, Session())
        if not (run := stream.aggregate.open_run):
            raise ConflictError(f"session {session_id!r} has no unfinished run")
        stream.stage([CancelRequested(run_id=run.id)], await self.core.actor_id())
        await stream.commit(sync=True, may_follow=lambda _: True)
        while not (run.finished or stream.aggregate.erased):
            try:
                async with self.owners.own(session_id, wait=False) as owned:
                    if (latest := owned.session.open_run) and latest.id == run.id:
                        await self.close(owned, "cancelled")
            except Busy:
                await asyncio.sleep(_POLL_S / 5)
            stream.refresh()
        return Result.of(replace(stream.aggregate, run=run))

    async def close(self, owned: Owned, reason: Stop) -> None:
        """End the open run from its record alone. Each open call gets an honest outcome."""
        journal = Journal(owned.session, SessionPen(owned.stream, await self.core.actor_id()))
        journal.stop("cancelled" if journal.run.cancel_requested else reason)
        try:
            await drive(journal, owned.digests)
        except Diverged:  # Even a record that does not replay must not block its session.
            error = "the run could not be closed from its record"
            await journal.finish(RunFinished(run_id=journal.run.id, status="error", error=error))

    async def begin(
        self,
        owned: Owned,
        cast: Cast,
        agent_version: int,
        question: Question,
        on_event: OnEvent | None,
        on_text: OnText | None = None,
    ) -> Result:
        mask, agent = self.core.masker(), cast.blueprint.definition.name
        actor_id, state = await self.core.actor_id(), canonical_state(question.state, mask)
        if not owned.session.started:
            opening = SessionStarted(
                name=question.session_id,
                app_name=self.core.settings.app_name,
                agent=agent,
                user_id=question.user_id,
                state=state,
            )
            owned.stream.stage([opening], actor_id)
            state = {}
        started = RunStarted(
            run_id=os.urandom(6).hex(),
            agent=agent,
            agent_version=agent_version,
            blueprint=cast.blueprint.digest,
            behaviour=BEHAVIOUR,
            input=mask(question.text),
            changes=as_changes(state),
        )
        owned.stream.stage([*owned.session.store(cast.blueprint), started], actor_id)
        return await self._run(owned, cast, on_event, on_text)

    async def go_on(self, owned: Owned, run: Run, cast: Cast, on_event: OnEvent | None) -> Result:
        claim = RunResumed(run_id=run.id, epoch=run.epoch + 1)
        owned.stream.stage([claim], await self.core.actor_id())
        return await self._run(owned, cast, on_event, None)

    async def _resume(
        self, owned: Owned, on_event: OnEvent | None, source: Source | None, run_id: str | None
    ) -> Result:
        session, run = owned.session, owned.session.run
        if not session.started:
            raise NotFoundError(f"session {owned.stream.name.name!r} has been erased")
        if run and run_id not in (None, run.id):
            raise ConflictError("the session has gone on to another run")
        if not run or run.finished or _only_waits(run):
            return _typed(Result.of(session), source.parse_output if source else None)
        if source and source.definition.name != run.started.agent:
            raise ConflictError(f"the run is one of the agent {run.started.agent!r}")
        refuse_if_stopped(open_agent(self.core, run.started.agent).aggregate)
        recorded = session.content(Blueprint, run.blueprint)
        async with recast(self.core, recorded, session.imported, source) as cast:
            if source and cast.missing:
                raise ConfigurationError(next(iter(cast.missing.values())))
            return await self.go_on(owned, run, cast, on_event)

    async def _run(
        self, owned: Owned, cast: Cast, on_event: OnEvent | None, on_text: OnText | None
    ) -> Result:
        core, stream, started = self.core, owned.stream, owned.session.started
        assert started
        listener = Listener(core, started.name, on_event, on_text)
        pen = SessionPen(stream, await core.actor_id(), listener if on_event else None)
        journal = Journal(owned.session, pen)
        effects = Effects(
            cast,
            core.masker(),
            Caller(started.app_name, started.user_id, started.name, stream.id),
            self._days,
            SourceCalls(core.log, stream),
            listener.text if on_text else None,
        )
        # In a task of its own, so that a cancelled caller still leaves the run finished.
        task = asyncio.create_task(_finish_or_suspend(owned, journal, pen, effects))
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            journal.stop("cancelled")
            while (
                not task.done()
            ):  # The lock must outlast the run, however often this is cancelled.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
            task.result()
            raise
        result = Result.of(owned.session)
        if effects.outputs and result.success:
            return replace(result, answer=effects.outputs[-1])
        return _typed(result, cast.parse_output)


async def _finish_or_suspend(
    owned: Owned, journal: Journal, pen: SessionPen, effects: Effects
) -> None:
    run, began = journal.run, time.monotonic()
    with _watching(journal, pen, effects.cast.blueprint.definition.timeout):
        while True:
            try:
                return await drive(journal, owned.digests, effects)
            except Parked as parked:
                needs = parked.needs
            except Diverged:
                raise ConflictError(
                    "the run does not replay, so it cannot go on; `legate session replay` shows "
                    "where, and `legate session cancel` ends it"
                ) from None
            await pen.commit()
            pen.look_for_others()
            if not (journal.stopping() or (run.has_decisions and not needs)):
                break
    active_ms = run.active_ms + round((time.monotonic() - began) * 1000)
    pen.stage([RunSuspended(run_id=run.id, active_ms=active_ms, needs=needs)])
    await pen.commit(sync=True)
    return None


@contextmanager
def _watching(journal: Journal, pen: SessionPen, timeout: float | None) -> Iterator[None]:
    """Stop the run when its time is up, or when any process asks for that."""
    loop = asyncio.get_running_loop()

    def poll() -> None:
        with suppress(StoreError):  # The next commit reports it.
            pen.look_for_others()
        if journal.run.cancel_requested:
            journal.stop("cancelled")
        timers[0] = loop.call_later(_POLL_S, poll)

    timers = [loop.call_later(_POLL_S, poll)]
    if timeout:
        left = timeout - journal.run.active_ms / 1000
        timers.append(loop.call_later(left, journal.stop, "timeout"))
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()


def _only_waits(run: Run) -> bool:
    """Whether resuming would come straight back to the same requests."""
    asleep = run.suspended and not (run.suspended.needs or run.cancel_requested)
    return bool(asleep and not run.has_decisions and not any(map(has_expired, run.pending)))


def _typed(result: Result, parse_output: Callable[[Json], Any] | None) -> Result:
    """For an answer that was validated in another process."""
    if parse_output and result.success and result.run_id:
        with suppress(SerializationError):  # The type has changed since.
            return replace(result, answer=parse_output(result.answer))
    return result


def _check_belongs(session: Session, app_name: str, user_id: str | None) -> None:
    if not (started := session.started):
        return
    if started.app_name != app_name:
        raise ConflictError(
            f"session {started.name!r} belongs to the application {started.app_name!r}; "
            "set app_name or LEGATE_APP_NAME to that"
        )
    if user_id not in (None, started.user_id):
        raise ConflictError(f"session {started.name!r} is not a session of {user_id!r}")
