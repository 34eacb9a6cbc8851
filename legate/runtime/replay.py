"""Running a session again from its log alone, comparing each step with the record."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import asdict

from pydantic_core import to_jsonable_python

from legate.domain.events import DomainEvent, ModelRequested, RunEvent, RunFinished, RunStarted
from legate.domain.session import Run, Session
from legate.domain.values import Frozen, Json
from legate.runtime.journal import Diverged, Journal, RecordEnds
from legate.runtime.requests import RollingDigest
from legate.runtime.run import drive

_MAX_DIFF_LINES = 200


class Divergence(Frozen):
    """The first event of a session that its replay does not repeat."""

    session_id: str
    seq: int
    diff: str


async def replay(session_id: str, events: Iterable[DomainEvent]) -> Divergence | None:
    """Replay each run in turn. One that has not finished is replayed as far as it goes."""
    session, digests = Session(), RollingDigest()
    seqs: dict[int, int] = {}

    async def replay_latest() -> Divergence | None:
        if session.run and (diverged := await _replay_run(session, session.run, digests)):
            recorded = _spell(session, diverged.recorded)
            diff = _diff(recorded, _spell(session, diverged.wanted))
            return Divergence(session_id=session_id, seq=seqs[id(diverged.recorded)], diff=diff)
        return None

    for seq, event in enumerate(events, 1):
        if isinstance(event, RunStarted):
            if divergence := await replay_latest():
                return divergence
            seqs.clear()
        seqs[id(event)] = seq
        session.evolve(event)
    return await replay_latest()


async def _replay_run(session: Session, run: Run, digests: RollingDigest) -> Diverged | None:
    journal = Journal(session, pen=None)
    try:
        await drive(journal, session.blueprint(run), digests)
    except Diverged as diverged:
        return diverged
    except RecordEnds as end:
        if not run.finished:
            return None
        return Diverged(_first_unvisited(journal) or run.finished, end.wanted)
    unvisited = _first_unvisited(journal)
    return Diverged(unvisited, None) if unvisited else None


def _first_unvisited(journal: Journal) -> RunEvent | None:
    steps = journal.run.steps
    return next((steps[address][0] for address in steps if address not in journal.visited), None)


def _spell(session: Session, event: RunEvent | None) -> Json:
    """An event with its references written out."""
    if event is None:
        return None
    assert session.run
    data = event.model_dump(mode="json", exclude={"run_id"})
    if isinstance(event, ModelRequested):
        data = to_jsonable_python(asdict(session.request(event)))
    if isinstance(event, RunFinished):
        data["conversation"] = to_jsonable_python(session.run.expand(event.conversation))
    return {event.topic: data}


def _diff(recorded: Json, replayed: Json) -> str:
    def lines(value: Json) -> list[str]:
        return json.dumps(value, indent=1, ensure_ascii=False).replace("\\n", "\n").splitlines()

    diff = difflib.unified_diff(
        lines(recorded), lines(replayed), "recorded", "replayed", lineterm=""
    )
    return "\n".join(list(diff)[:_MAX_DIFF_LINES]) or "the request's digest is not the recorded one"
