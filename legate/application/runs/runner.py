"""Advance a session: take its lease, start or resume its run, and drive that run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any

from legate.application import logs
from legate.application.context import AppContext
from legate.application.credentials.tool_access import CallAccess
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.sessions import open_session, read_outline, read_session
from legate.application.repositories.shared_state import SharedState
from legate.application.results import OnEvent, Result, latest_result
from legate.application.runs.budgets import DailyBudgetLedger, resumed_job_budgets
from legate.application.runs.execution import (
    POLL_S,
    WAITS_FOR_WRITE,
    finish_or_suspend,
    run_shielded,
)
from legate.application.runs.jobs import Jobs
from legate.application.runs.late_results import LateResults
from legate.application.runs.leases import SessionLease, SessionLeases
from legate.application.runs.linked_sessions import LinkedSessions
from legate.application.runs.pool import in_slot
from legate.application.runs.recorded_calls import SourceCalls
from legate.application.runs.suspension import (
    count_awaited,
    expired_tasks,
    is_blocked,
    leader_of,
    result_of,
    with_inbox,
)
from legate.application.runs.triggers import Continue, Trigger
from legate.application.runs.writer import Listener, SessionWriter
from legate.application.sync import in_clean_context
from legate.domain.errors import (
    ConfigurationError,
    ConflictError,
    NotFoundError,
    SerializationError,
)
from legate.domain.session import commands, decisions
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ANSWERED, RunFinished, Stop
from legate.domain.session.lifecycle import Close, Refuse, Resume, Start, stop_reason
from legate.domain.session.run import Run
from legate.domain.values import Json
from legate.runtime.behaviour import BEHAVIOUR
from legate.runtime.effects.factories import Dependencies
from legate.runtime.environment import BoundAgent, Caller, LiveEnvironment, ScopedBudget
from legate.runtime.journal import Diverged, Journal
from legate.runtime.masking import Masker
from legate.runtime.nested_runs import current_meter, leave_meter
from legate.runtime.run import drive
from legate.store.locks import Busy

ResumeHost = Callable[["Runner", str, str, OnEvent | None, bool], Awaitable[Result | None]]
"""Given a host's name, its session's id, a listener and whether to wait for its lock, goes on
with what runs that session, such as a plan. Returns None if it no longer waits for the session."""

_TRIES_IN_SILENCE = 20

_logger = logging.getLogger("legate")


class Runner:
    def __init__(self, ctx: AppContext, hosts: Mapping[str, ResumeHost]) -> None:
        """`hosts` are by the kind that a blueprint's `host` begins with."""
        self.ctx = ctx
        self.leases = SessionLeases(ctx)
        self.shared_state = SharedState(ctx)
        self.jobs = Jobs()
        self.late_results = LateResults(ctx, self.leases, self.jobs, self._go_on)
        self.on_advance: Callable[[str, Trigger], None] = lambda session_id, trigger: None
        self._hosts = hosts
        self._daily_budgets = DailyBudgetLedger(ctx)

    async def advance(self, session_id: str, trigger: Trigger) -> Result:
        """Do the session's next action, and return how its latest run stands.

        1. In a server, wait for one of the `max_runs` slots.
        2. Take the session's lease, and let the trigger pick the action from its state.
        3. Bind the agent, and stage the run's start or resumption.
        4. Drive the run until it finishes or is suspended.
        """
        self.on_advance(session_id, trigger)
        work = partial(self._advance, session_id, trigger)
        return await in_slot(work, session_id if trigger.wait else None)

    async def resume(
        self,
        session_id: str,
        on_event: OnEvent | None,
        spec: AgentSpec | None = None,
        *,
        decided_in: str | None = None,
    ) -> Result:
        """Go on with a run, and follow up the deferred calls that are due.

        After a decision in the run `decided_in`, wait for a live owner.
        """
        return await in_clean_context(self._resume(session_id, on_event, spec, decided_in))

    async def _resume(
        self, session_id: str, on_event: OnEvent | None, spec: AgentSpec | None, run_id: str | None
    ) -> Result:
        if not run_id:
            session_id, _ = await self.leader_of(session_id)
        wait = bool(run_id) or self.late_results.is_settling(session_id)
        if host := read_outline(self.ctx.log, session_id).host:
            kind, name = host.split(" ")
            if hosted := await self._hosts[kind](self, name, session_id, on_event, wait):
                return hosted
        trigger = Continue(self.ctx, spec, run_id, on_event=on_event, wait=wait)
        try:
            result = await self.advance(session_id, trigger)
        except Busy:
            raise ConflictError(f"session {session_id!r} is running in a live process") from None
        if not trigger.resumed:
            # The process that recorded the result may have died before its sync.
            await asyncio.to_thread(self.ctx.log.recorder.sync)
            result = _typed(result, spec.parse_output if spec else None)
        while trigger.has_more and not (result.status == "suspended" and result.error_message):
            trigger = Continue(self.ctx, spec, None, on_event=on_event)
            latest = await self.advance(session_id, trigger)
            result = latest if trigger.resumed else result
        if result.status == "suspended" and result.error_message:
            raise ConfigurationError(result.error_message)
        return result

    async def _go_on(self, session_id: str, run_id: str) -> None:
        leader, leading_run = await self.leader_of(session_id)
        await self.resume(leader, None, decided_in=leading_run or run_id)

    async def leader_of(self, session_id: str) -> tuple[str, str | None]:
        """The session to resume so that this one goes on. Cancels a task that nothing awaits."""
        if not (leader := leader_of(self.ctx.log, session_id)):
            with suppress(ConflictError):
                await self.cancel(session_id)
        return leader or (session_id, None)

    async def cancel(self, session_id: str, run_id: str | None = None) -> Result:
        """Ask the run's owner to stop it, and wait. With no live owner, close it here.

        Without a `run_id`, the session's deferred calls are cancelled too.
        """
        stream = open_session(self.ctx.log, session_id)
        session = stream.aggregate
        if not session.started:
            raise ConflictError(f"session {session_id!r} has no unfinished run")
        has_deferred = not run_id and bool(commands.cancel_deferred(session))
        tasks = [id for id, call in session.deferred.items() if call.is_task]
        if session.open_run or not has_deferred:
            await self.ctx.execute(stream, partial(commands.cancel, run_id=run_id))
        run = session.open_run
        tries = count(1)
        while run and not (run.finished or session.erased):
            try:
                async with self.leases.acquire(session_id, wait=False) as lease:
                    if (latest := lease.session.open_run) and latest.id == run.id:
                        await self._close(lease, "cancelled")
            except Busy:
                if next(tries) == _TRIES_IN_SILENCE and run.is_writing:
                    _logger.warning(WAITS_FOR_WRITE)
                await asyncio.sleep(POLL_S / 5)
            stream.refresh()
        if has_deferred and not session.erased:
            await self._cancel_deferred(session_id, tasks)
            stream.refresh()
        result = latest_result(replace(session, run=run or session.run))
        result = result if run else replace(result, answer=None, status="cancelled")
        return await self._with_linked_requests(stream.id, session, result)

    async def _with_linked_requests(
        self, stream_id: str, session: Session, result: Result
    ) -> Result:
        if result.status == "suspended" or not session.has_links or session.erased:
            return result
        return await asyncio.to_thread(with_inbox, self.ctx, stream_id, result)

    async def _cancel_deferred(self, session_id: str, tasks: Sequence[str]) -> None:
        async with self.leases.acquire(session_id) as lease:
            await self.ctx.execute(lease.stream, commands.cancel_deferred)
        for task in tasks:
            with suppress(ConflictError):  # It has ended already.
                await self.cancel(task)

    async def _advance(self, session_id: str, trigger: Trigger) -> Result:
        ctx = self.ctx
        async with self.leases.acquire(session_id, trigger.wait) as lease:
            session = lease.session
            match action := trigger.next_action(session, is_blocked(ctx.log, session.open_run)):
                case Start() | Resume():
                    meter = current_meter()
                    above = meter.budgets() if meter else ()
                    async with trigger.bind(lease, action) as agent:
                        mask = ctx.masker()
                        await self._claim(lease, action, agent, mask)
                        if meter:
                            meter.add(session.require_open_run())
                        result = await self._drive(lease, agent, trigger, mask, above)
                    return await self._with_linked_requests(lease.stream.id, session, result)
                case Close(reason):
                    await self._close(lease, reason)
                case Refuse(run_id, reason):
                    masked = ctx.masker()(reason)
                    await ctx.execute(lease.stream, lambda s: commands.refuse(s, run_id, masked))
            if not session.started:
                raise NotFoundError(f"session {session_id!r} has been erased")
            return result_of(ctx.log, session)

    async def _claim(
        self, lease: SessionLease, action: Start | Resume, agent: BoundAgent, mask: Masker
    ) -> None:
        """Stage `RunStarted` or `RunResumed`, which commit with the run's first step."""
        ctx, session = self.ctx, lease.session
        if isinstance(action, Start):
            if reason := stop_reason(session, action.request):
                await self._close(lease, reason)
            if session.deferred:
                await self._expire(lease, tasks=not action.request.follows)
            request, app_name = action.request.masked(mask), ctx.settings.app_name
            request = replace(request, instances=agent.instances)
            events = commands.start(session, request, agent.blueprint, app_name, BEHAVIOUR)
        else:
            count_awaited(ctx.log, session)
            events = commands.resume(session)
        lease.stream.stage(events, await ctx.actor_id())

    async def _expire(self, lease: SessionLease, tasks: bool) -> None:
        """End the deferred calls, and `tasks` too, that no one decided in time."""
        session, now, actor_id = lease.session, datetime.now(UTC), await self.ctx.actor_id()
        lease.stream.stage(decisions.expire(session, now), actor_id)
        for id in expired_tasks(self.ctx.log, session, now) if tasks else ():
            with suppress(ConflictError):  # It has ended already.
                await self.cancel(id)
            lease.stream.stage(commands.cancel_deferred(session, id), actor_id)

    async def _drive(
        self,
        lease: SessionLease,
        agent: BoundAgent,
        trigger: Trigger,
        mask: Masker,
        above: Sequence[ScopedBudget],
    ) -> Result:
        ctx, stream, session = self.ctx, lease.stream, lease.session
        started = session.started
        assert started
        listener = Listener(ctx, session, trigger.on_event, trigger.on_text, trigger.on_partial)
        writer = SessionWriter(
            stream, self.shared_state, await ctx.actor_id(), listener if trigger.on_event else None
        )
        journal = Journal(session, writer)
        environment = LiveEnvironment(
            bound=agent,
            team=agent,
            mask=mask,
            caller=Caller(
                started.app_name,
                started.user_id,
                started.name,
                stream.id,
                session.isolated,
                session.is_guests,
                session.account,
            ),
            days=self._daily_budgets,
            links=LinkedSessions(ctx, self.advance, self.jobs),
            read_scope=partial(self.shared_state.read, session),
            access=partial(CallAccess, ctx, mask, session.consenter, guest=session.is_guests),
            from_source=SourceCalls(ctx.log, stream),
            settle=partial(self.late_results.watch, started.name, agent.instances),
            refusals=session.refusals,
            dependencies=Dependencies(mask, trigger.borrows),
            budgets=(
                *above,
                *(trigger.budgets(session) or await resumed_job_budgets(ctx, session)),
            ),
            on_text=listener.text if trigger.on_text else None,
            on_partial=listener.partial if trigger.on_partial else None,
        )

        async def work() -> None:
            leave_meter()
            async with aclosing(environment.dependencies):
                await finish_or_suspend(lease, journal, writer, environment)
            await self._cancel_abandoned(journal.run)

        with logs.about(started.name, journal.run.id):
            how = "starts" if journal.run.epoch == 1 else "goes on"
            _logger.info("a run of %r %s", agent.name, how)
            await run_shielded(work(), journal)
            result = result_of(ctx.log, session)
            _logger.info("a run of %r has the status %s", agent.name, result.status)
        for value, typed in reversed(environment.outputs if result.status in ANSWERED else []):
            if value == result.answer:
                return replace(result, answer=typed)
        return _typed(result, agent.parse_output)

    async def _close(self, lease: SessionLease, reason: Stop) -> None:
        """End the open run from its record alone, giving each open call an outcome."""
        writer = SessionWriter(lease.stream, self.shared_state, await self.ctx.actor_id())
        journal = Journal(lease.session, writer)
        count_awaited(self.ctx.log, lease.session)
        journal.stop("cancelled" if journal.run.cancel_requested else reason)
        try:
            await drive(journal, lease.digests)
        except Diverged:  # Even a record that does not replay must not block its session.
            error = "the run could not be closed from its record"
            await journal.finish(RunFinished(run_id=journal.run.id, status="error", error=error))
        await self._cancel_abandoned(journal.run, reason == "superseded")

    async def _cancel_abandoned(self, run: Run, superseded: bool = False) -> None:
        """End the linked sessions of stopped calls. Only a person's cancel ends their requests."""
        for session_id in run.abandoned:
            linked = read_session(self.ctx.log, session_id).run
            if run.cancel_requested or (linked and linked.started.above.job):
                with suppress(ConflictError):  # It has ended already.
                    await self.cancel(session_id)
            elif linked and not linked.finished:
                async with self.leases.acquire(session_id) as lease:
                    if lease.session.open_run:
                        await self._close(lease, "superseded" if superseded else "cancelled")


def _typed(result: Result, parse_output: Callable[[Json], Any] | None) -> Result:
    """Parse an answer that another process validated."""
    if parse_output and result.status in ANSWERED and result.run_id:
        with suppress(SerializationError):  # The type has changed since.
            return replace(result, answer=parse_output(result.answer))
    return result
