"""The requests that runs wait on, and people's decisions. A decision continues its run."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from legate.application.actors import acting_as, actor_name, on_behalf_of
from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.repositories.sessions import find_session, open_session, read_session
from legate.application.results import OnEvent, Result
from legate.application.runs.edits import check_edit, edited_arguments
from legate.application.runs.runner import Runner
from legate.application.runs.suspension import due_follow_up, result_of, result_of_run
from legate.application.sync import blocking, threaded
from legate.domain.attachments import without_files
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError, ToolError
from legate.domain.messages import NO_USAGE
from legate.domain.session import commands, decisions
from legate.domain.session.aggregate import Session
from legate.domain.session.approvals import Approval, checked_name
from legate.domain.session.events import (
    Decision,
    PendingEndorsed,
    RunEvent,
)
from legate.domain.values import canonical
from legate.projections.records import Page, Pending

NOTHING: Any = object()
"""The default of a `result`, for which None is a value."""

_QUEUED_AGAIN = "the message is back in its queue, which a server resumes"


class Options(TypedDict, total=False):
    """`reason` is recorded with who decided. With `resume=False` the run is left as it is.

    `actor` names the person who decides, in place of the operating system's user.
    """

    actor: str | None
    reason: str
    resume: bool
    on_event: OnEvent | None


@type_checked
class PendingRequests:
    """List and decide pending requests. An id may be a unique prefix."""

    def __init__(self, ctx: AppContext, runner: Runner) -> None:
        self._ctx = ctx
        self._runner = runner

    def list(
        self,
        *,
        session_id: str | None = None,
        agent: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Pending]:
        """The open requests, oldest first. A session's include those of its linked sessions."""
        stream_id = find_session(self._ctx.log, session_id).stream_id if session_id else None
        return self._ctx.queries.pending(stream_id, canonical(agent), limit, cursor)

    def count(self) -> int:
        """How many requests are open."""
        self._ctx.projector.catch_up()
        return self._ctx.queries.open_requests()

    async def resume_async(self, decided: Result, *, on_event: OnEvent | None = None) -> Result:
        """Go on with the run that a decision with `resume=False` returned."""
        return await self._runner.resume(decided.session_id, on_event, decided_in=decided.run_id)

    async def approve_async(
        self,
        id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        revision: int | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Let the call run, with exactly the arguments shown or with `arguments` in their place.

        If it needs more approvers, it goes on waiting. Once one of them has changed it, the others
        give the `revision` of the request that they saw.
        A run that was held after a restore goes on, and asks before each write.
        """
        return await self._decide(id, "approved", {}, arguments, revision, **options)

    async def deny_async(self, id: str, **options: Unpack[Options]) -> Result:
        """Refuse a call or a question, and tell the model the reason. Cancel a held run."""
        return await self._decide(id, "denied", {}, **options)

    async def retry_async(self, id: str, **options: Unpack[Options]) -> Result:
        """Run again a call whose outcome is unknown, or try a stalled run in this process.

        A held run goes on, writes included.
        """
        return await self._decide(id, "retried", {}, **options)

    async def resolve_async(
        self,
        id: str,
        *,
        result: Any = NOTHING,
        error: str | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Say how a call with an unknown outcome went, or answer a question with `result`."""
        if (result is NOTHING) == (error is None):
            raise ConfigurationError("give either a result or an error")
        outcome = {"error": error} if result is NOTHING else {"result": result}
        return await self._decide(id, "resolved", outcome, **options)

    list_async = threaded(list)
    count_async = threaded(count)
    resume = blocking(resume_async)
    approve = blocking(approve_async)
    deny = blocking(deny_async)
    retry = blocking(retry_async)
    resolve = blocking(resolve_async)

    async def _decide(
        self,
        id: str,
        decision: Decision,
        outcome: dict[str, Any],
        arguments: Mapping[str, Any] | None = None,
        revision: int | None = None,
        *,
        actor: str | None = None,
        reason: str = "",
        resume: bool = True,
        on_event: OnEvent | None = None,
    ) -> Result:
        mask, given = self._ctx.masker(), outcome | {"reason": reason}
        given = {key: without_files(value, f"the {key}", mask) for key, value in given.items()}
        request = await asyncio.to_thread(self._find, id)
        session_id, leading_run = await self._runner.leader_of(request.session_id)
        person = actor_name() if actor is None else mask(checked_name(actor))
        edit = None if arguments is None else edited_arguments(request, arguments, mask)
        approval = Approval(person, edit, revision) if decision in ("approved", "retried") else None
        try:
            with acting_as(on_behalf_of(person)):
                if request.kind == "stalled":
                    session = await self._decide_stalled(request, decision, given["reason"])
                    run_id = request.run_id
                else:
                    session, event = await self._record(request, decision, given, approval)
                    run_id = event.run_id
                    if isinstance(event, PendingEndorsed):  # There is nothing to go on with.
                        leader = read_session(self._ctx.log, session_id)
                        return _waiting(result_of(self._ctx.log, leader))
        except decisions.RequestClosed as error:
            fate = await asyncio.to_thread(self._fate, request.id)
            raise ConflictError(f"{error}: it was {fate}") from None
        if message := session.queue.get(run_id):
            ids = session_id, message.run_id, message.agent, NO_USAGE
            if decision == "denied":
                return Result(None, "cancelled", commands.WITHDRAWN, *ids)
            return Result(None, "suspended", _QUEUED_AGAIN, *ids)
        if session.open_run and session.open_run.cancel_requested and request.kind == "stalled":
            return await self._runner.cancel(request.session_id, run_id)  # It needs no code.
        if resume:
            return await resume_decided(self._runner, session_id, leading_run or run_id, on_event)
        if leading_run:
            return _waiting(result_of_run(self._ctx.log, session_id, leading_run))
        result = result_of(self._ctx.log, session)
        return (
            _waiting(replace(result, run_id=run_id)) if request.id in session.deferred else result
        )

    async def _record(
        self, request: Any, decision: Decision, given: dict[str, Any], approval: Approval | None
    ) -> tuple[Session, RunEvent]:
        """Append the decision without the lease, since other branches may still be going."""
        stream = open_session(self._ctx.log, request.session_id)
        if approval and approval.arguments is not None:
            await check_edit(self._ctx, stream.aggregate, request.id, approval.arguments)
        asked = request.id, decision, given
        event, *_ = await self._ctx.execute(
            stream, lambda s: decisions.decide(s, *asked, datetime.now(UTC), approval)
        )
        assert isinstance(event, RunEvent)
        return stream.aggregate, event

    async def _decide_stalled(self, request: Any, decision: Decision, reason: str) -> Session:
        """Take the lease, so that no call is denied while another process is starting it."""
        async with self._runner.leases.lock(request.session_id):
            stream = open_session(self._ctx.log, request.session_id)
            await self._ctx.execute(
                stream, lambda s: decisions.decide_stalled(s, request.id, decision, reason)
            )
        return stream.aggregate

    def _find(self, id: str) -> Any:
        found = self._ctx.queries.requests_like(canonical(id)) if id else []
        if len(found) != 1:
            fault = "more than one request starts with" if found else "unknown request"
            raise NotFoundError(f"{fault} {id!r}; `legate pending list` shows them")
        return found[0]

    def _fate(self, id: str) -> str:
        for request in self._ctx.queries.requests_like(id):
            if request.status == "closed":
                return "ended with its run"
            return f"already {request.decision or request.status}"
        return "erased with its session"


async def resume_decided(
    runner: Runner, session_id: str, run_id: str, on_event: OnEvent | None
) -> Result:
    """Go on after a decision. If this process cannot, the suspended result says why."""
    try:
        return await runner.resume(session_id, on_event, decided_in=run_id)
    except (ConfigurationError, ConflictError, ToolError) as error:
        result = result_of_run(runner.ctx.log, session_id, run_id)
        is_due = due_follow_up(runner.ctx.log, session := read_session(runner.ctx.log, session_id))
        if result.status != "suspended" and not (is_due or _is_stalled(session)):
            return result
        return replace(_waiting(result), error_message=f"the decision is recorded, but {error}")


def _is_stalled(session: Session) -> bool:
    return bool(session.open_run and session.open_run.stalls)


def _waiting(result: Result) -> Result:
    """The result of a run that has ended, and whose deferred call has yet to be followed up."""
    if result.status == "suspended":
        return result
    return replace(result, answer=None, status="suspended", error_message=None, best_effort=None)


async def record_consent(requests: PendingRequests, id: str, refusal: str | None) -> Result:
    """Record that a consent was given, or else why not. Its run is not resumed."""
    decision: Decision = "denied" if refusal else "granted"
    return await requests._decide(id, decision, {}, reason=refusal or "", resume=False)
