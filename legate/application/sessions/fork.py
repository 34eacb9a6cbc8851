"""Forks and imports: new, self-contained sessions that begin with another's events."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from legate.application.binding.recorded import bind_recorded
from legate.application.context import AppContext
from legate.application.repositories.sessions import fold
from legate.application.results import OnEvent, Result, latest_result, new_request
from legate.application.runs.approvals import NOTHING
from legate.application.runs.leases import SessionLease
from legate.application.runs.runner import Runner
from legate.application.runs.triggers import Binding, Trigger
from legate.application.sync import in_clean_context
from legate.domain.attachments import without_files
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.session import commands
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import (
    Path,
    RunQueued,
    RunStarted,
    SessionCopied,
    SessionForked,
    SessionImported,
    ToolFinished,
    ToolRequested,
)
from legate.domain.session.lifecycle import Action, Resume, Start
from legate.domain.session.requests import RunRequest
from legate.domain.session.run import has_outcome, is_within
from legate.domain.values import canonical
from legate.models.base import Model
from legate.runtime.environment import BoundAgent
from legate.store.commands import actor_id
from legate.store.exports import Export
from legate.store.recorder import StreamRef
from legate.store.rows import Recorded


@dataclass(frozen=True)
class Fork:
    source: StreamRef
    at: int
    session_id: str
    input: str | None
    result: Any
    model: str | Model | None
    allow_writes: bool
    recorded_tools: bool


async def fork_session(runner: Runner, asked: Fork, on_event: OnEvent | None) -> Result:
    ctx, log = runner.ctx, runner.ctx.log
    if asked.input is not None and asked.result is not NOTHING:
        raise ConfigurationError("a fork takes another input or another result, not both")
    request = None if asked.input is None else new_request(asked.input, asked.session_id)
    opened = list(islice(log.open(asked.source), asked.at if 0 < asked.at < 2**48 else None))
    session, last = fold((each.recorded for each in opened), asked.at)
    edit: dict[str, Any] = {}
    if asked.result is not NOTHING:
        edit["result"] = without_files(asked.result, "a fork's result", ctx.masker())
        edit["result_for"] = _call_at(session, last)
        if isinstance(last.event, ToolFinished):
            opened.pop()  # That outcome is the one to replace.
    prefix = [each.recorded for each in opened]
    session = fold(prefix)[0]
    whole = fold(log.read(asked.source))[0]  # A copy is marked only after what it inherited.

    async def copy(lease: SessionLease, blueprint: Blueprint | None = None) -> None:
        if not log.recorder.name_of(asked.source.stream_id):  # As while it waited for a slot.
            raise NotFoundError(f"session {asked.source.name!r} has been erased")
        forked = SessionForked(
            source=asked.source.name,
            source_hash=opened[-1].row.hash.hex(),
            ancestors=_lineage(whole, asked.source.stream_id),
            at=len(prefix),
            allow_writes=asked.allow_writes,
            recorded_tools=asked.recorded_tools,
            blueprint=blueprint.digest if blueprint else None,
            imported=whole.imported,
            **edit,
        )
        await _copy(ctx, lease, prefix, forked, blueprint)

    queued = last.event if isinstance(last.event, RunQueued) and not session.open_run else None
    if queued and not request:
        request = replace(
            new_request(queued.input, asked.session_id, attachments=queued.attachments),
            state=queued.state,
            transfer_to=queued.transfer_to,
            guest=queued.guest,
            account=queued.account,
        )
    if not (request or session.open_run):
        if asked.model:
            raise ConfigurationError(
                f"the run has finished by event {asked.at}, so another model has nothing to do; "
                "fork earlier, or give an input"
            )
        async with runner.leases.acquire(asked.session_id) as lease:
            await copy(lease)
            return latest_result(lease.session)

    events = log.read(asked.source)
    started, recorded = _made_for(queued, events) if queued else _made_of(session, events)
    if request:
        transfer_to = (
            session.open_run.started.transfer_to if session.open_run else request.transfer_to
        )
        request = replace(request, limits=started.above, transfer_to=transfer_to, replaces=True)
        if session.open_run:  # Only the words of its input are replaced.
            old = session.open_run.started
            request = replace(
                request, attachments=old.attachments, task_attachments=old.task_attachments
            )

    @asynccontextmanager
    async def bind_copy(lease: SessionLease) -> AsyncIterator[BoundAgent]:
        """Bind first, so that a fork that cannot run leaves no session behind."""
        async with bind_recorded(
            ctx, recorded, started, whole.imported, model=asked.model
        ) as agent:
            await copy(lease, agent.blueprint if asked.model else None)
            yield agent

    trigger = _RunCopy(request, bind_copy, on_event=on_event)
    return await in_clean_context(runner.advance(asked.session_id, trigger))


@dataclass
class _RunCopy(Trigger):
    """Go on with the run that a fork inherits, or start another in its place."""

    request: RunRequest | None
    bind_copy: Callable[[SessionLease], Binding]

    def next_action(self, session: Session, blocked: bool) -> Action:
        commands.check_unused(session)
        return Start(self.request) if self.request else Resume()

    def bind(self, lease: SessionLease, action: Action) -> Binding:
        return self.bind_copy(lease)


async def import_session(
    runner: Runner, export: Export, events: Sequence[Recorded], session_id: str
) -> None:
    ctx = runner.ctx
    imported = SessionImported(
        source=export.session_id,
        source_hash=export.events[-1].hash,
        ancestors=_lineage(fold(events)[0], export.stream_id),
        signer=export.public_key,
    )
    async with runner.leases.acquire(session_id) as lease:
        commands.check_unused(lease.session)
        here = {
            there: await actor_id(ctx.log, canonical(export.actors.get(there, there)))
            for there in {recorded.actor_id for recorded in events}
        }
        await _copy(ctx, lease, [r._replace(actor_id=here[r.actor_id]) for r in events], imported)


async def _copy(
    ctx: AppContext,
    lease: SessionLease,
    events: Sequence[Recorded],
    copied: SessionCopied,
    blueprint: Blueprint | None = None,
) -> None:
    """Commit the inherited events as a new session. Only the first changes, as it has the id."""
    commands.check_unused(lease.session)
    stream, first = lease.stream, events[0]
    renamed = first._replace(event=first.event.model_copy(update={"name": stream.name.name}))
    stream.inherit([renamed, *events[1:]])
    stored = lease.session.store(blueprint) if blueprint else []
    stream.stage([*stored, copied], await ctx.actor_id())
    await stream.commit(sync=True)


def _lineage(session: Session, stream_id: str) -> tuple[str, ...]:
    return (*(session.copied.ancestors if session.copied else ()), stream_id)


def _made_of(session: Session, whole: Iterable[Recorded]) -> tuple[RunStarted, Blueprint]:
    """The start and blueprint of the latest run at the fork's event, or of the first after it."""
    if not session.run:
        session = Session()
        for recorded in whole:
            session.evolve(recorded.event)
            if session.run:
                break
    if not session.run:
        raise ConflictError("the session has had no run, so there is no agent to go on with")
    return session.run.started, session.content(Blueprint, session.run.blueprint)


def _made_for(queued: RunQueued, whole: Iterable[Recorded]) -> tuple[RunStarted, Blueprint]:
    """The start and blueprint of a queued message's run, or else of its agent's latest."""
    session, found = Session(), None
    for recorded in whole:
        session.evolve(event := recorded.event)
        if isinstance(event, RunStarted) and event.agent == queued.agent:
            found = event, session.content(Blueprint, event.blueprint)
            if event.run_id == queued.run_id:
                break
    if not found:
        raise ConflictError(
            f"agent {queued.agent!r} has had no run in the session, so there is no record of it "
            "to go on with; send it the message instead"
        )
    return found


def _call_at(session: Session, last: Recorded) -> Path:
    """The address of the call that the event belongs to, or else of the one open call."""
    if isinstance(last.event, ToolRequested | ToolFinished):
        return last.event.address
    steps = session.run.steps.values() if session.run else ()
    calls = [s[0].address for s in steps if isinstance(s[0], ToolRequested) and not has_outcome(s)]
    # A transfer is open too, for as long as a call beneath it is.
    calls = [call for call in calls if sum(is_within(other, call) for other in calls) == 1]
    if len(calls) != 1:
        raise ConfigurationError(
            f"event {last.seq} is {last.event.topic}; another result needs a fork at a "
            "tool.requested or a tool.finished"
        )
    return calls[0]
