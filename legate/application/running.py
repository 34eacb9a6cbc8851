"""Starting, resuming and ending runs."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from legate.application import logs
from legate.application.access import CallAccess
from legate.application.casting import recast
from legate.application.catalog import open_agent, refuse_if_stopped
from legate.application.core import Core
from legate.application.days import DailySpend
from legate.application.driving import POLL_S, finish_or_suspend, see_through
from legate.application.jobs import Jobs
from legate.application.linking import Linker
from legate.application.owning import Owned, Owners
from legate.application.recording import Listener, OnEvent, SessionPen
from legate.application.results import Question, Result, latest_result
from legate.application.sharing import Scopes
from legate.application.source_calls import SourceCalls
from legate.application.sources import Source
from legate.application.waiting import count_awaited, leader_of, only_waits, result_of
from legate.domain.contents import Blueprint
from legate.domain.errors import (
    ConfigurationError,
    ConflictError,
    NotFoundError,
    SerializationError,
)
from legate.domain.events import (
    CancelRequested,
    RunFinished,
    RunResumed,
    RunStarted,
    SessionStarted,
    Stop,
)
from legate.domain.plan_events import SESSION_PREFIX
from legate.domain.run import Run
from legate.domain.session import Session
from legate.domain.state import as_changes, canonical_state, check_owned, shared_scope
from legate.domain.values import Json
from legate.models.base import OnText
from legate.runtime.effects import Allowance, Caller, Cast, Effects
from legate.runtime.journal import Diverged, Journal
from legate.runtime.run import BEHAVIOUR, drive
from legate.store.locks import Busy
from legate.store.stream import Stream
from legate.tools.calling import call_user

_logger = logging.getLogger("legate")


class Runner:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.owners = Owners(core)
        self.scopes = Scopes(core)
        self.jobs = Jobs()
        self._days = DailySpend(core)

    async def ask(
        self, cast: Cast, question: Question, on_event: OnEvent | None, on_text: OnText | None
    ) -> Result:
        async with self.owners.own(question.session_id) as owned:
            self.check(owned.session, cast, question)
            return await self.answer(owned, cast, question, on_event, on_text)

    def check(self, session: Session, cast: Cast, question: Question) -> None:
        """Raise unless the session can take the message."""
        _check_takes(session, self.core.settings.app_name, question.user_id)
        _check_keys(session, cast, question)

    async def answer(
        self,
        owned: Owned,
        cast: Cast,
        question: Question,
        on_event: OnEvent | None,
        on_text: OnText | None,
    ) -> Result:
        if run := owned.session.open_run:
            await self.close(owned, "superseded" if run.suspended else "interrupted")
        await self.begin(owned, cast, question)
        return await self.run(owned, cast, on_event, on_text)

    async def resume(
        self,
        session_id: str,
        on_event: OnEvent | None,
        source: Source | None = None,
        *,
        decided_in: str | None = None,
    ) -> Result:
        """After a decision in the run `decided_in`, wait for its owner rather than refuse."""
        if not decided_in:
            session_id, _ = await self.leader_of(session_id)
        if session_id.startswith(SESSION_PREFIX):
            from legate.application.plans.commands import go_on_for

            wait = decided_in is not None
            hosted: Result | None = await call_user(go_on_for, self, session_id, on_event, wait)
            if hosted:
                return hosted
        try:
            async with self.owners.own(session_id, wait=decided_in is not None) as owned:
                result = await self._resume(owned, on_event, source, decided_in)
        except Busy:
            raise ConflictError(f"session {session_id!r} is running in a live process") from None
        if result.status == "suspended" and result.error_message:
            raise ConfigurationError(result.error_message)
        return result

    async def leader_of(self, session_id: str) -> tuple[str, str | None]:
        """The session to resume for this one's sake. A task that no one waits for is ended."""
        if not (leader := leader_of(self.core.log, session_id)):
            with suppress(ConflictError):
                await self.cancel(session_id)
        return leader or (session_id, None)

    async def cancel(self, session_id: str, run_id: str | None = None) -> Result:
        """Ask the run's owner to stop it and wait for that, or with no live owner end it here."""
        stream = Stream(self.core.log, "session", session_id, Session())
        if not (run := stream.aggregate.open_run) or run_id not in (None, run.id):
            raise ConflictError(f"session {session_id!r} has no unfinished run")
        stream.stage([CancelRequested(run_id=run.id)], await self.core.actor_id())
        await stream.commit(sync=True, may_follow=lambda _: True)
        while not (run.finished or stream.aggregate.erased):
            try:
                async with self.owners.own(session_id, wait=False) as owned:
                    if (latest := owned.session.open_run) and latest.id == run.id:
                        await self.close(owned, "cancelled")
            except Busy:
                await asyncio.sleep(POLL_S / 5)
            stream.refresh()
        return latest_result(replace(stream.aggregate, run=run))

    async def close(self, owned: Owned, reason: Stop) -> None:
        """End the open run from its record alone. Each open call gets an honest outcome."""
        pen = SessionPen(owned.stream, self.scopes, await self.core.actor_id())
        journal = Journal(owned.session, pen)
        count_awaited(self.core.log, journal.run)
        journal.stop("cancelled" if journal.run.cancel_requested else reason)
        try:
            await drive(journal, owned.digests)
        except Diverged:  # Even a record that does not replay must not block its session.
            error = "the run could not be closed from its record"
            await journal.finish(RunFinished(run_id=journal.run.id, status="error", error=error))
        await self._end_abandoned(journal.run)

    async def begin(self, owned: Owned, cast: Cast, question: Question) -> None:
        """Stage the start of a run, and of its session if that is new."""
        mask, actor_id = self.core.masker(), await self.core.actor_id()
        state = canonical_state(question.state, mask)
        if not owned.session.started:
            owned.stream.stage([self.opening(cast.name, question, state)], actor_id)
        started = RunStarted(
            run_id=question.run_id,
            agent=cast.name,
            agent_version=cast.blueprint.version,
            blueprint=cast.blueprint.digest,
            behaviour=BEHAVIOUR,
            input=mask(question.text),
            changes=as_changes(state),
            transfer_to=question.transfer_to,
            above=question.above,
            queued=question.run_id in owned.session.queue,
        )
        owned.stream.stage([*owned.session.store(cast.blueprint), started], actor_id)

    def opening(self, agent: str, question: Question, state: dict[str, Json]) -> SessionStarted:
        """A new session's first event. It takes the session's own keys out of `state`."""
        parent = question.parent
        return SessionStarted(
            name=question.session_id,
            app_name=parent.app_name if parent else self.core.settings.app_name,
            agent=agent,
            user_id=question.user_id,
            state={key: state.pop(key) for key in list(state) if not shared_scope(key)},
            parent=parent.stream_id if parent else None,
            isolated=parent.isolated if parent else False,
            history=question.history,
        )

    async def claim(self, owned: Owned, run: Run) -> None:
        """Stage the going on of a run."""
        count_awaited(self.core.log, run)
        resumed = RunResumed(run_id=run.id, epoch=run.epoch + 1)
        owned.stream.stage([resumed], await self.core.actor_id())

    async def run(
        self,
        owned: Owned,
        cast: Cast,
        on_event: OnEvent | None = None,
        on_text: OnText | None = None,
        allowances: Sequence[Allowance] = (),
    ) -> Result:
        """Take the run that was begun or claimed as far as it goes."""
        core, stream, session = self.core, owned.stream, owned.session
        started = session.started
        assert started
        listener = Listener(core, started.name, on_event, on_text)
        pen = SessionPen(stream, self.scopes, await core.actor_id(), listener if on_event else None)
        journal = Journal(session, pen)
        mask = core.masker()
        effects = Effects(
            cast=cast,
            team=cast,
            mask=mask,
            caller=Caller(
                started.app_name, started.user_id, started.name, stream.id, session.isolated
            ),
            days=self._days,
            links=Linker(self),
            read_scope=partial(self.scopes.read, session),
            access=partial(CallAccess, core, mask, started.user_id),
            from_source=SourceCalls(core.log, stream),
            allowances=allowances,
            on_text=listener.text if on_text else None,
        )

        async def work() -> None:
            await finish_or_suspend(owned, journal, pen, effects)
            await self._end_abandoned(journal.run)

        with logs.about(started.name, journal.run.id):
            how = "starts" if journal.run.epoch == 1 else "goes on"
            _logger.info("a run of %r %s", cast.name, how)
            await see_through(work(), journal)
            result = result_of(core.log, session)
            _logger.info("a run of %r has the status %s", cast.name, result.status)
        for value, typed in reversed(effects.outputs if result.success else []):
            if value == result.answer:
                return replace(result, answer=typed)
        return _typed(result, cast.parse_output)

    async def _resume(
        self, owned: Owned, on_event: OnEvent | None, source: Source | None, run_id: str | None
    ) -> Result:
        session, run = owned.session, owned.session.run
        if not session.started:
            raise NotFoundError(f"session {owned.stream.name.name!r} has been erased")
        if run and run_id not in (None, run.id):
            raise ConflictError("the session has gone on to another run")
        if not run or run.finished or only_waits(self.core.log, run):
            return _typed(
                result_of(self.core.log, session), source.parse_output if source else None
            )
        if source and source.definition.name != run.started.agent:
            raise ConflictError(f"the run is one of the agent {run.started.agent!r}")
        return await self.go_on(owned, run, on_event, source, whole=source is not None)

    async def go_on(
        self,
        owned: Owned,
        run: Run,
        on_event: OnEvent | None,
        source: Source | None,
        whole: bool,
        on_text: OnText | None = None,
    ) -> Result:
        """With `whole`, only if this process has all that the run could need."""
        session = owned.session
        recorded = session.content(Blueprint, run.blueprint)
        for name in recorded.members:
            refuse_if_stopped(open_agent(self.core, name).aggregate)
        async with recast(self.core, recorded, session.imported, source) as cast:
            for member in cast.members.values() if whole else ():
                for lack in member.missing.values():
                    raise ConfigurationError(lack)
            await self.claim(owned, run)
            return await self.run(owned, cast, on_event, on_text)

    async def _end_abandoned(self, run: Run) -> None:
        for session_id in run.abandoned:
            with suppress(ConflictError):  # It has ended already.
                await self.cancel(session_id)


def _typed(result: Result, parse_output: Callable[[Json], Any] | None) -> Result:
    """For an answer that was validated in another process."""
    if parse_output and result.success and result.run_id:
        with suppress(SerializationError):  # The type has changed since.
            return replace(result, answer=parse_output(result.answer))
    return result


def _check_takes(session: Session, app_name: str, user_id: str | None) -> None:
    if not (started := session.started):
        return
    if session.parent:
        raise ConflictError(
            f"session {started.name!r} is a task or a job of another session, and takes no "
            "messages; a fork of it does"
        )
    if session.host:
        raise ConflictError(f"session {started.name!r} is {session.host}'s, and takes no messages")
    if started.app_name != app_name:
        raise ConflictError(
            f"session {started.name!r} belongs to the application {started.app_name!r}; "
            "set app_name or LEGATE_APP_NAME to that"
        )
    if user_id not in (None, started.user_id):
        raise ConflictError(f"session {started.name!r} is not a session of {user_id!r}")


def _check_keys(session: Session, cast: Cast, question: Question) -> None:
    user_id = session.started.user_id if session.started else question.user_id
    for key in question.state:
        check_owned(key, user_id)
    for name, member in cast.blueprint.members.items():
        check_owned(member.definition.output_key or "", user_id, f"agent {name!r}: output_key")
