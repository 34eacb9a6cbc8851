"""Detect a store that has gone back in time, as it was restored or has lost its last events.

Either way, the log no longer knows what its unfinished runs went on to do. So each is held for a
person, before anything else can read the store.
"""

import logging
import os
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from legate.application.actors import actor_name
from legate.application.sync import run_apart
from legate.domain.errors import IntegrityError
from legate.domain.events import DomainEvent
from legate.domain.schedules import RESTORED, Schedule
from legate.domain.session import commands
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import ToolDoubted
from legate.domain.store_history import (
    NAME,
    LossAccepted,
    LossNoticed,
    Missing,
    StoreHistory,
    StoreRewound,
)
from legate.domain.verification import Problem
from legate.formatting.wording import count
from legate.store.commands import actor_id, execute
from legate.store.log import Log
from legate.store.stream import Stream
from legate.store.watermark import read_lines

_ACTOR = "recovery"
_CURE = "restore a later backup, or run `legate audit accept-loss`"

_logger = logging.getLogger("legate")


def open_history(log: Log) -> Stream[StoreHistory]:
    return Stream(log, "store", NAME, StoreHistory())


def check_for_rewind(log: Log, home: Path) -> list[str]:
    """Record any rewind, start keeping the watermark, and return warnings to show."""
    recorder, file, warnings = log.recorder, log.recorder.watermark_file(home), []
    if _unrecorded(log, file) or recorder.has_moved():
        with recorder.exclusively():
            if (events := _unrecorded(log, file)) and (held := run_apart(_record(log, events))):
                warnings.append(
                    "the store is at an earlier point than it has been, so what was unfinished "
                    f"then is held: {count(held, 'run')}; see `legate pending list`"
                )
            recorder.settle_here()
    history = open_history(log).aggregate
    recorder.keep_watermark(file, history.generation)
    behind = f"the store {recorder.location} is behind"
    return warnings + [f"{behind}: {loss.text}; {_CURE}" for loss in history.losses]


async def accept_losses(log: Log, reason: str) -> list[LossNoticed]:
    """Accept the outstanding losses as the current actor, and return them."""
    losses: list[LossNoticed] = []

    def accept(history: StoreHistory) -> list[DomainEvent]:
        losses[:] = history.losses
        return [LossAccepted(reason=reason)] if losses else []

    await execute(open_history(log), accept, await actor_id(log, actor_name()))
    return losses


async def record_restore(log: Log, reason: str, position: int, replaced_position: int) -> int:
    """Accept the loss of the events after `position`, and return how many they were."""
    known = [each.acknowledged for each in open_history(log).aggregate.losses]
    events: list[DomainEvent] = [LossAccepted(reason=reason)]
    if replaced_position > max([position, *known]):
        events.insert(0, LossNoticed(position=position, acknowledged=replaced_position))
    if not open_history(log).version:  # The backup was empty, so opening it recorded nothing.
        events.insert(0, StoreRewound(name=NAME, position=position, generation=1, restored=True))
    await execute(open_history(log), lambda _: events, await actor_id(log, actor_name()))
    return max([position, replaced_position, *known]) - position


def loss_problems(log: Log, home: Path) -> list[Problem]:
    """The losses that no one has accepted, and any since the store was opened."""
    history = open_history(log).aggregate
    for event in _unrecorded(log, log.recorder.watermark_file(home)):
        history.evolve(event)
    return [
        Problem(kind="store", name=str(log.recorder.location), reason=f"{loss.text}; {_CURE}")
        for loss in history.losses
    ]


def _unrecorded(log: Log, file: Path) -> list[DomainEvent]:
    """The events that would record a rewind or a loss that the log does not know of yet."""
    recorder = log.recorder
    lines = (line for line in read_lines(file) if not recorder.has(line.mark))
    missing = [Missing(line.generation, line.mark.position) for line in lines]
    position = recorder.position()
    restored = position > 0 and recorder.has_moved()
    if not (missing or restored):
        return []
    return open_history(log).aggregate.notice(position, restored, missing)


async def _record(log: Log, events: list[DomainEvent]) -> int:
    """Hold the unfinished runs, then record the rewind, so that a crash here repeats both."""
    unfinished = _unfinished(log) if isinstance(events[0], StoreRewound) else []
    actor, held = await actor_id(log, _ACTOR), 0
    for session_id in unfinished:
        held += await _hold(log, session_id, actor)
    for name in log.names("schedule") if isinstance(events[0], StoreRewound) else []:
        await _skip_ticks(log, name.name, actor)
    await execute(open_history(log), lambda _: events, actor)
    return held


async def _skip_ticks(log: Log, name: str, actor: str) -> None:
    """Pass over a schedule's ticks up to now, whose runs the log may have lost."""
    with suppress(IntegrityError):  # A damaged one cannot tick, and must not keep the store shut.
        stream, now = Stream(log, "schedule", name, Schedule()), datetime.now(UTC)
        if await execute(stream, lambda schedule: schedule.skip(now, RESTORED), actor, sync=False):
            _logger.warning("schedule %r skips a tick: %s", name, RESTORED)


async def _hold(log: Log, session_id: str, actor: str) -> int:
    try:
        stream = Stream(log, "session", session_id, Session())
        session = stream.aggregate
        await execute(
            stream, lambda s: commands.hold(s, lambda: os.urandom(8).hex()), actor, sync=False
        )
        if session.run and session.run.held and session.run.started.above.job:
            await _doubt_job(log, session, actor)
    except IntegrityError:  # A damaged session cannot go on, and must not keep the store shut.
        return 0
    return len(session.holds)


async def _doubt_job(log: Log, job: Session, actor: str) -> None:
    """Make a held job's parent sessions ask before they call its tool again."""
    assert job.run
    doubted = ToolDoubted(tool=job.content(Blueprint, job.run.blueprint).tools[0].name)
    above = job.parent
    while above and (name := log.recorder.name_of(above)):
        stream = Stream(log, "session", name.name, Session())
        await execute(stream, lambda _: [doubted], actor, sync=False)
        above = stream.aggregate.parent


def _unfinished(log: Log) -> list[str]:
    from legate.projections.projector import Projector
    from legate.projections.queries import Queries

    with closing(Projector(log)) as projector:
        if not projector.is_usable():
            projector.rebuild()
        return Queries(projector).unfinished()
