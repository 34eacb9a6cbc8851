"""The requests that runs wait on, and people's decisions. A decision continues its run."""

import builtins
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, Unpack

from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.finding import ExactId, find_session, fold
from legate.application.recording import OnEvent
from legate.application.results import Result
from legate.application.running import Runner
from legate.application.waiting import result_of
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError, ToolError
from legate.domain.events import (
    Decision,
    DomainEvent,
    PendingDecided,
    PendingKind,
    PendingOpened,
    RunFinished,
    SessionErased,
    StepEvent,
)
from legate.domain.session import Session
from legate.domain.values import canonical
from legate.projections.records import Page, Pending
from legate.runtime.journal import at_of
from legate.runtime.tool_call import has_expired
from legate.store.recorder import Conflict
from legate.store.stream import Stream

NOTHING: Any = object()
"""The default of a `result`, for which None is a value."""

_FITTING: dict[PendingKind, tuple[tuple[Decision, ...], str]] = {
    "approval": (("approved", "denied"), "approve or deny it"),
    "unknown_outcome": (("retried", "resolved"), "retry or resolve it"),
    "question": (("resolved", "denied"), "answer or deny it"),
    "consent": (("granted", "denied"), "open its URL, or deny it"),
}


class Options(TypedDict, total=False):
    """`reason` is recorded with who decided. With `resume=False` the run is left as it is."""

    reason: str
    resume: bool
    on_event: OnEvent | None


@type_checked
class PendingRequests:
    """An id may be a unique prefix."""

    def __init__(self, core: Core, runner: Runner) -> None:
        self._core = core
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
        stream_id = find_session(self._core.log, session_id).stream_id if session_id else None
        return self._core.queries.pending(stream_id, canonical(agent), limit, cursor)

    def approve(self, id: str, **options: Unpack[Options]) -> Result:
        """Let the call run, with exactly the arguments shown."""
        return self._decide(id, "approved", {}, **options)

    def deny(self, id: str, **options: Unpack[Options]) -> Result:
        """Refuse a call or a question. The model is told so, with the reason."""
        return self._decide(id, "denied", {}, **options)

    def retry(self, id: str, **options: Unpack[Options]) -> Result:
        """Run again a call whose outcome is unknown."""
        return self._decide(id, "retried", {}, **options)

    def resolve(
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
        return self._decide(id, "resolved", outcome, **options)

    def _decide(
        self,
        id: str,
        decision: Decision,
        outcome: dict[str, Any],
        *,
        reason: str = "",
        resume: bool = True,
        on_event: OnEvent | None = None,
    ) -> Result:
        mask, given = self._core.masker(), outcome | {"reason": reason}
        given = {key: canonical(value, f"the {key}", mask) for key, value in given.items()}
        found: builtins.list[Any] = self._core.queries.requests_like(canonical(id)) if id else []
        if len(found) != 1:
            fault = "more than one request starts with" if found else "unknown request"
            raise NotFoundError(f"{fault} {id!r}; `legate pending list` shows them")
        session_id, above = run_blocking(self._runner.leader_of(found[0].session_id))
        result = run_blocking(self._record(found[0].session_id, found[0].id, decision, given))
        if above:
            result = self._latest(session_id, above)
        if not resume:
            return result
        try:
            return run_blocking(self._runner.resume(session_id, on_event, decided_in=result.run_id))
        except (ConfigurationError, ConflictError, ToolError) as error:
            result = self._latest(session_id, result.run_id)
            if result.status != "suspended":
                return result
            return replace(result, error_message=f"the decision is recorded, but {error}")

    def _latest(self, session_id: str, run_id: str) -> Result:
        """How a run stands, though its session may have gone on to another."""
        log = self._core.log
        events = builtins.list(log.read(find_session(log, ExactId(session_id))))
        if not (own := [r.seq for r in events if getattr(r.event, "run_id", None) == run_id]):
            raise NotFoundError(f"session {session_id!r} has been erased")
        return result_of(log, fold(events, own[-1])[0])

    async def _record(self, session_id: str, id: str, decision: Decision, given: Any) -> Result:
        """Without owning the session, since other branches of the run may still be going."""
        while True:
            stream = Stream(self._core.log, "session", session_id, Session())
            run = stream.aggregate.open_run
            request = next((each for each in run.pending if each.id == id), None) if run else None
            if not request:
                raise ConflictError(f"request {id} is closed: it was {self._fate(id)}")
            _check_fits(request, decision, session_id)
            decided = PendingDecided(**at_of(request), id=id, decision=decision, **given)
            stream.stage([decided], await self._core.actor_id())
            try:
                await stream.commit(sync=True, may_follow=partial(_leaves_open, request))
            except Conflict:
                continue
            return result_of(self._core.log, stream.aggregate)

    def _fate(self, id: str) -> str:
        for request in self._core.queries.requests_like(id):
            closed = request.status == "closed"
            return "ended with its run" if closed else f"already {request.status}"
        return "erased with its session"


def record_consent(requests: PendingRequests, id: str, refusal: str | None) -> Result:
    """Record that a consent was given, or else why not. Its run is left as it is."""
    decision: Decision = "denied" if refusal else "granted"
    return requests._decide(id, decision, {}, reason=refusal or "", resume=False)


def _check_fits(request: PendingOpened, decision: Decision, session_id: str) -> None:
    decisions, advice = _FITTING[request.kind]
    if decision not in decisions:
        raise ConflictError(f"request {request.id} is of the kind {request.kind}: {advice}")
    if has_expired(request):
        raise ConflictError(
            f"request {request.id} expired at {request.expires_at:%Y-%m-%d %H:%M:%S} UTC; "
            f"resuming session {session_id!r} tells the model so"
        )


def _leaves_open(request: PendingOpened, event: DomainEvent) -> bool:
    if isinstance(event, StepEvent):
        return event.address != request.address
    return not isinstance(event, RunFinished | SessionErased)
