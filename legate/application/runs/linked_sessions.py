"""Run the linked sessions of delegated tasks and background jobs."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from legate.application import logs
from legate.application.binding.models import activated
from legate.application.context import AppContext
from legate.application.repositories.sessions import open_session, parent_of, user_of
from legate.application.results import Result, new_run_id
from legate.application.runs.jobs import Jobs, awaiting_slot
from legate.application.runs.pool import current_pool
from legate.application.runs.suspension import leader_of
from legate.application.runs.triggers import SingleRun, Trigger
from legate.application.sync import uninterrupted
from legate.domain.errors import Overloaded
from legate.domain.session import commands
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.requests import Parent, RunRequest
from legate.domain.session.run import Run
from legate.domain.values import Json
from legate.formatting.wording import HELD
from legate.runtime.behaviour import BEHAVIOUR
from legate.runtime.environment import BoundAgent, Caller, Link, LinkedRequest, ScopedBudget
from legate.store.locks import Busy
from legate.tools.tool import spec_of

Advance = Callable[[str, Trigger], Awaitable[Result]]

_POLL_S = 0.05
_logger = logging.getLogger("legate")


class LinkedSessions:
    """Implements the runtime's `Links`."""

    def __init__(self, ctx: AppContext, advance: Advance, jobs: Jobs) -> None:
        self._ctx = ctx
        self._advance = advance
        self._jobs = jobs

    async def delegate(
        self, link: Link, budgets: Sequence[ScopedBudget], opened: Callable[[Session], None]
    ) -> Run:
        session = Session()

        def on_open(found: Session) -> None:
            nonlocal session
            opened(session := found)

        await self._follow_user(link)
        trigger = SingleRun(
            _request_for(link), link.bound, budgets, on_open, borrows=link.dependencies
        )
        await self._advance(link.session_id, trigger)
        assert session.run
        return session.run

    async def requests(self, stream_id: str) -> Sequence[LinkedRequest]:
        log = self._ctx.log
        own = root = log.recorder.name_of(stream_id)
        while root and (parent := parent_of(log, root)) and (above := log.recorder.name_of(parent)):
            root = above
        if not (own and root):
            return ()
        found = await asyncio.to_thread(self._ctx.queries.pending, root.stream_id, None, None, None)
        opened = [LinkedRequest(r.session_id, r.kind, r.tool) for r in found]
        due = await asyncio.to_thread(self._unsettled, root.stream_id)
        return [each for each in opened + due if each.session_id != own.name]

    async def start_job(
        self, link: Link, budgets: Sequence[ScopedBudget], opened: Callable[[Session], None]
    ) -> None:
        trigger = SingleRun(None, link.bound, budgets, opened, wait=False)
        # A job can be cancelled only once it is there.
        await uninterrupted(self._start_job(link, trigger))

    async def job_status(
        self, job_id: str, wait_s: float, asker: Caller, bound: BoundAgent
    ) -> tuple[dict[str, Json], Session | None]:
        """Wait up to `wait_s` for a job, and resume it if its process has died."""
        deadline = time.monotonic() + wait_s
        stream = open_session(self._ctx.log, job_id)
        session = stream.aggregate
        if not (run := _job_of(session, asker)):
            return {"job_id": job_id, "job_status": "unknown"}, None
        own = _agent_for(session.content(Blueprint, run.blueprint), bound)
        # A fork may look at its source's job, but not set it going.
        own = own if asker.isolated <= session.isolated else None
        if own and not (self._jobs.hand_over or run.finished or self._is_live(job_id)):
            self._jobs.start(job_id, self._run_job(job_id, SingleRun(None, own, wait=False)))
        while not (run.finished or session.erased or (run.suspended and job_id not in self._jobs)):
            if own and self._may_borrow_slot(job_id):
                trigger = SingleRun(None, own, wait=False)
                self._jobs.start(job_id, self._run_job(job_id, trigger), awaited=True)
                own = None
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(_POLL_S)
            stream.refresh()
        return {"job_id": job_id} | self._status(job_id, run), session

    def _unsettled(self, stream_id: str) -> list[LinkedRequest]:
        """The calls of idle linked sessions that have no open request, and are not reported yet."""
        abandoned = self._ctx.queries.abandoned_writes(stream_id)
        calls = [LinkedRequest(row.session_id, "unknown_outcome", row.tool) for row in abandoned]
        for id in self._ctx.queries.unfinished_below(stream_id):
            run = None if self._is_live(id) else open_session(self._ctx.log, id).aggregate.open_run
            if run and not self._is_live(id):
                made = [write.tool for write in run.writes()]
                tools = run.begun_writes + (made if made and self._is_deferred(id, run) else [])
                calls += [LinkedRequest(id, "unknown_outcome", tool) for tool in tools]
                calls += [LinkedRequest(id, each.kind, each.tool) for each in run.decided]
        return calls

    def _is_deferred(self, session_id: str, run: Run) -> bool:
        """True for a task that an earlier run gave, and that the present one does not wait for."""
        if run.stands_alone or not (leader := leader_of(self._ctx.log, session_id)):
            return False
        present = open_session(self._ctx.log, leader[0]).aggregate.open_run
        return not present or present.id != leader[1]

    def _status(self, job_id: str, run: Run) -> dict[str, Json]:
        if not (end := run.finished):
            reasons = [HELD] if run.held else [request.why for request in run.pending]
            why = f"it waits for a person: {reasons[0]}" if reasons else None
            if not (why or self._jobs.hand_over or self._is_live(job_id)):
                why = f"it is not running; `legate session resume {job_id}` goes on with it"
            return {"job_status": "pending"} | ({"message": why} if why else {})
        if end.status == "success":
            return {"job_status": "completed", "result": end.answer}
        return {"job_status": "error", "error_message": end.error}

    def _is_live(self, job_id: str) -> bool:
        return job_id in self._jobs or self._ctx.log.locks.is_held(job_id)

    def _may_borrow_slot(self, job_id: str) -> bool:
        """True if the job has no slot, as when runs that wait for their jobs have them all."""
        if not ((pool := current_pool()) and pool.is_full and pool.may_lend):
            return False
        return not self._ctx.log.locks.is_held(job_id)

    async def _follow_user(self, link: Link) -> None:
        """Hand a guest's task to the user who has since taken its caller's session over."""
        log, user_id = self._ctx.log, link.parent.user_id
        if user_id and log.find("session", link.session_id) and not user_of(log, link.session_id):
            assign = partial(commands.assign, user_id=user_id, follows_parent=True)
            await self._ctx.execute(open_session(log, link.session_id), assign)

    async def _start_job(self, link: Link, trigger: SingleRun) -> None:
        ctx, job_id = self._ctx, link.session_id
        request = _request_for(link).masked(ctx.masker())
        given = request, link.bound.blueprint, ctx.settings.app_name, BEHAVIOUR
        await ctx.execute(
            open_session(ctx.log, job_id),
            lambda session: [] if session.started else commands.start(session, *given),
        )
        if self._jobs.hand_over and not trigger.inherited_budgets:  # A worker cannot share those.
            self._jobs.hand_over(job_id)
        else:
            self._jobs.start(job_id, self._run_job(job_id, trigger))

    async def _run_job(self, job_id: str, trigger: SingleRun) -> None:
        try:
            # It activates its tool too, as the agent that started it may stop first.
            async with (
                awaiting_slot(self._ctx.log, job_id),
                await activated(self._ctx, trigger.agent.tools.values()),
            ):
                await self._advance(job_id, trigger)
        except (Busy, Overloaded):  # Another process has it, or the server's next start will.
            pass
        except Exception as error:
            with logs.about(job_id):
                _logger.error("the job broke off: %s", error)


def _request_for(link: Link) -> RunRequest:
    caller = link.parent
    return RunRequest(
        link.input,
        link.session_id,
        new_run_id(),
        caller.user_id,
        dict(link.state),
        limits=link.above,
        parent=Parent(caller.stream_id, caller.app_name, caller.isolated),
        guest=caller.guest,
        account=caller.account,
        history=link.history,
        attachments=link.attachments,
        earlier_attachments=link.earlier_attachments,
        task_attachments=link.task_attachments,
        instances=link.bound.instances,
    )


def _job_of(session: Session, asker: Caller) -> Run | None:
    """Its run, if the session is a job of the asker, or of its application and user."""
    started, run = session.started, session.run
    if not (started and run and session.parent and run.started.above.job):
        return None
    is_same_user = (started.app_name, started.user_id) == (asker.app_name, asker.user_id)
    # Guests, and the callers of one protocol, share a user id and are not one person.
    is_own = is_same_user and not asker.guest and session.account in (None, asker.account)
    return run if is_own or session.parent == asker.stream_id else None


def _agent_for(recorded: Blueprint, team: BoundAgent) -> BoundAgent | None:
    """The asker's own objects for a job, if it has the job's callbacks, and its tool as it was."""
    agent, tool = team.members.get(recorded.definition.name), recorded.tools[0].name
    if not (agent and tool in agent.tools):
        return None
    now, then = spec_of(agent.tools[tool]), recorded.tools[0]
    same = (now.parameters, now.effect) == (then.parameters, then.effect)
    screeners = [name for name, member in recorded.members.items() if member.callbacks]
    at_hand = {name for name, each in team.members.items() if "after_tool" in each.callbacks}
    providers = [name for name, member in recorded.members.items() if member.has_deps]
    has_deps = all(name in team.members and team.members[name].deps for name in providers)
    if not (same and has_deps and at_hand >= {*screeners}):
        return None
    return team.as_job(agent.name, tool, screeners, list(recorded.members))
