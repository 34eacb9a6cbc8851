"""Putting a message in its session's queue, on disk, without waiting for the session."""

import asyncio
import hashlib
from contextlib import suppress
from typing import Literal, NamedTuple

from legate.application.actors import actor_name
from legate.application.core import Core
from legate.application.finding import ExactId, find_session, fold
from legate.application.results import Question, Result
from legate.application.running import Runner
from legate.application.waiting import result_of
from legate.domain import events as e
from legate.domain.bookkeeping import RequestAccepted
from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.messages import NO_USAGE
from legate.domain.session import Session
from legate.domain.state import canonical_state
from legate.domain.values import to_json
from legate.runtime.effects import Cast
from legate.store.log import Log
from legate.store.recorder import Conflict, Name
from legate.store.rows import Recorded
from legate.store.stream import Events, Stream, ensure

Key = tuple[str, ...]
"""An idempotency key, after whatever it is unique within."""

WITHDRAWN = "the message was cancelled before its turn"

_TURNING_POINTS = (e.RunSuspended, e.RunResumed, e.RunFinished, e.SessionForked, e.SessionImported)


class Ticket(NamedTuple):
    """`repeated` says that the key was known, so that nothing was added."""

    session_id: str
    run_id: str
    repeated: bool = False


async def enqueue(runner: Runner, cast: Cast, question: Question, key: Key | None) -> Ticket:
    log, actor_id, mask = runner.core.log, await runner.core.actor_id(), runner.core.masker()
    while True:
        if key and (first := await ticket_for(log, key, cast.name, mask(question.text))):
            return first
        stream = Stream(log, "session", question.session_id, Events(), whole=False)
        state = canonical_state(question.state, mask)
        runner.check(_outline(log, stream), cast, question)
        opening = [] if stream.version else [runner.opening(cast.name, question, state)]
        latest = log.recorder.latest_topic(stream.id, *(kind.topic for kind in _TURNING_POINTS))
        queued = e.RunQueued(
            run_id=question.run_id,
            agent=cast.name,
            input=mask(question.text),
            by=actor_name(),
            state=state,
            transfer_to=question.transfer_to,
            ends_wait=latest == e.RunSuspended.topic,
        )
        stream.stage([*opening, queued], actor_id)
        keys = [Stream(log, "request", _name_of(key), Events())] if key else []
        for each in keys:
            accepted = RequestAccepted(name=each.name.name, stream=stream.id, run_id=queued.run_id)
            each.stage([accepted], actor_id)
        try:
            if not any(each.version for each in keys):
                await stream.commit(True, lambda event: not isinstance(event, e.Erased), keys)
                return Ticket(question.session_id, question.run_id)
        except (Conflict, NotFoundError):
            continue


async def withdraw(core: Core, ticket: Ticket) -> bool:
    """Cancel a message, unless it has left the queue."""
    while True:
        stream = Stream(core.log, "session", ticket.session_id, Session())
        if ticket.run_id not in stream.aggregate.queue:
            return False
        if ticket.run_id not in stream.aggregate.withdrawn:
            stream.stage([e.CancelRequested(run_id=ticket.run_id)], await core.actor_id())
        with suppress(Conflict):
            await stream.commit(True, lambda event: getattr(event, "run_id", "") != ticket.run_id)
            return True


async def ticket_for(log: Log, key: Key, agent: str, text: str | None) -> Ticket | None:
    """The first run of a key. With `text`, that must be what it was asked."""
    if not (name := log.find("request", _name_of(key))):
        return None
    accepted = next(log.read(name)).event
    assert isinstance(accepted, RequestAccepted)
    if not (session := log.recorder.name_of(accepted.stream)):
        raise ConflictError("the idempotency key was used before, for a session that is now erased")
    for recorded in log.read(session) if text is not None else ():
        if isinstance(first := recorded.event, e.RunQueued) and first.run_id == accepted.run_id:
            if (first.agent, first.input) != (agent, text):
                raise ConflictError("the idempotency key was used before, for another request")
            break
    await asyncio.to_thread(log.recorder.sync)  # The process that wrote it may have died too soon.
    return Ticket(session.name, accepted.run_id, repeated=True)


async def note_key(core: Core, key: Key, ticket: Ticket) -> None:
    """For a request that went to a run which had begun already."""
    name, session = _name_of(key), find_session(core.log, ExactId(ticket.session_id))
    accepted = RequestAccepted(name=name, stream=session.stream_id, run_id=ticket.run_id)
    await ensure(core.log, "request", name, lambda: accepted, await core.actor_id())


def standing(log: Log, session: Name, run_id: str) -> Result | Literal["queued", "running"]:
    """A run's result, or else why it has none."""
    return standing_among(log, session, list(log.read(session)), run_id)


def standing_among(
    log: Log, session: Name, events: list[Recorded], run_id: str
) -> Result | Literal["queued", "running"]:
    if not (own := [r for r in events if getattr(r.event, "run_id", None) == run_id]):
        raise NotFoundError(f"session {session.name!r} has no run {run_id!r}")
    kinds = {type(each.event) for each in own}
    match own[0].event, own[-1].event:
        case e.RunQueued(agent=agent), _ if (
            e.CancelRequested in kinds and e.RunStarted not in kinds
        ):
            return Result(None, "cancelled", WITHDRAWN, session.name, run_id, agent, NO_USAGE)
        case _, e.RunQueued():
            return "queued"
        case _, e.RunRefused(error=error, agent=agent):
            return Result(None, "error", error, session.name, run_id, agent, NO_USAGE)
    then = fold(events, own[-1].seq)[0]
    return "running" if then.open_run and not then.open_run.suspended else result_of(log, then)


def _outline(log: Log, stream: Stream[Events]) -> Session:
    """Whose session it is, from its first event alone."""
    session = Session()
    if stream.version:
        first = next(log.read(stream.name, page=1))
        linked = {"parent": None} if first.inherited else {}
        session.evolve(first.event.model_copy(update=linked))
    return session


def _name_of(key: Key) -> str:
    return hashlib.sha256(to_json(key).encode(errors="backslashreplace")).hexdigest()
