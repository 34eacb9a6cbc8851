"""Forks and imports: new, self-contained sessions that begin with another's events."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from legate.application.casting import recast
from legate.application.catalog import open_agent, refuse_if_stopped
from legate.application.finding import fold
from legate.application.owning import Owned
from legate.application.pending import NOTHING
from legate.application.recording import OnEvent
from legate.application.results import Question, Result, latest_result
from legate.application.running import Runner
from legate.domain.contents import Blueprint
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.events import (
    Path,
    RunStarted,
    SessionForked,
    SessionImported,
    ToolFinished,
    ToolRequested,
)
from legate.domain.run import has_outcome, is_within
from legate.domain.session import Session
from legate.domain.values import canonical
from legate.models.base import Model
from legate.store.exports import Export
from legate.store.recorder import Name
from legate.store.rows import Recorded
from legate.store.stream import actor_id


@dataclass(frozen=True)
class Fork:
    source: Name
    at: int
    session_id: str
    input: str | None
    result: Any
    model: str | Model | None
    allow_writes: bool
    recorded_tools: bool


async def fork(runner: Runner, asked: Fork, on_event: OnEvent | None) -> Result:
    core, log = runner.core, runner.core.log
    if asked.input is not None and asked.result is not NOTHING:
        raise ConfigurationError("a fork takes another input or another result, not both")
    question = None if asked.input is None else Question.checked(asked.input, asked.session_id)
    opened = list(islice(log.open(asked.source), asked.at if 0 < asked.at < 2**48 else None))
    session, last = fold((each.recorded for each in opened), asked.at)
    edit: dict[str, Any] = {}
    if asked.result is not NOTHING:
        edit["result"] = canonical(asked.result, "the result", core.masker())
        edit["result_for"] = _call_at(session, last)
        if isinstance(last.event, ToolFinished):
            opened.pop()  # That outcome is the one to replace.
    prefix = [each.recorded for each in opened]
    session = fold(prefix)[0]
    whole = fold(log.read(asked.source))[0]  # A copy is marked only after what it inherited.
    imported = whole.imported

    async def begin(owned: Owned, blueprint: Blueprint | None = None) -> None:
        forked = SessionForked(
            source=asked.source.name,
            source_hash=opened[-1].row.hash.hex(),
            ancestors=_lineage(whole, asked.source.stream_id),
            at=len(prefix),
            allow_writes=asked.allow_writes,
            recorded_tools=asked.recorded_tools,
            blueprint=blueprint.digest if blueprint else None,
            imported=imported,
            **edit,
        )
        _inherit(owned, prefix, asked.session_id)
        stored = owned.session.store(blueprint) if blueprint else []
        owned.stream.stage([*stored, forked], await core.actor_id())
        await owned.stream.commit(sync=True)

    if not (question or session.open_run):
        if asked.model:
            raise ConfigurationError(
                f"the run has finished by event {asked.at}, so another model has nothing to do; "
                "fork earlier, or give an input"
            )
        async with runner.owners.own(asked.session_id) as owned:
            await begin(owned)
            return latest_result(owned.session)

    started, recorded = _made_of(session, log.read(asked.source))
    for name in recorded.members:
        refuse_if_stopped(open_agent(core, name).aggregate)
    async with (
        recast(core, recorded, imported, model=asked.model) as cast,
        runner.owners.own(asked.session_id) as owned,
    ):
        await begin(owned, cast.blueprint if asked.model else None)
        run = owned.session.open_run
        if not question:
            assert run
            await runner.claim(owned, run)
            return await runner.run(owned, cast, on_event)
        if run:
            await runner.close(owned, "replaced")
        transfer_to = run.started.transfer_to if run else None
        await runner.begin(
            owned, cast, replace(question, above=started.above, transfer_to=transfer_to)
        )
        return await runner.run(owned, cast, on_event)


async def import_session(
    runner: Runner, export: Export, events: Sequence[Recorded], session_id: str
) -> None:
    core = runner.core
    imported = SessionImported(
        source=export.session_id,
        source_hash=export.events[-1].hash,
        ancestors=_lineage(fold(events)[0], export.stream_id),
        signer=export.public_key,
    )
    async with runner.owners.own(session_id) as owned:
        _check_free(owned)
        here = {
            there: await actor_id(core.log, canonical(export.actors.get(there, there)))
            for there in {recorded.actor_id for recorded in events}
        }
        _inherit(owned, [r._replace(actor_id=here[r.actor_id]) for r in events], session_id)
        owned.stream.stage([imported], await core.actor_id())
        await owned.stream.commit(sync=True)


def _inherit(owned: Owned, events: Sequence[Recorded], session_id: str) -> None:
    """Only the first event changes, as it names its stream."""
    _check_free(owned)
    first = events[0]._replace(event=events[0].event.model_copy(update={"name": session_id}))
    owned.stream.inherit([first, *events[1:]])


def _check_free(owned: Owned) -> None:
    if owned.session.started:
        raise ConflictError(
            f"there is already a session {owned.stream.name.name!r}; "
            "give another id, with --as or new_id"
        )


def _lineage(session: Session, stream_id: str) -> tuple[str, ...]:
    return (*(session.copied.ancestors if session.copied else ()), stream_id)


def _made_of(session: Session, whole: Iterable[Recorded]) -> tuple[RunStarted, Blueprint]:
    """The latest run at the fork's event, or the first run after it."""
    if not session.run:
        session = Session()
        for recorded in whole:
            session.evolve(recorded.event)
            if session.run:
                break
    if not session.run:
        raise ConflictError("the session has had no run, so there is no agent to go on with")
    return session.run.started, session.content(Blueprint, session.run.blueprint)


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
