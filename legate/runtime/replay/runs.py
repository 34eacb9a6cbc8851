"""Running a session again from its log alone, comparing each step with the record."""

from collections.abc import Callable, Iterable

from legate.domain.events import DomainEvent
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import RunEvent, RunStarted
from legate.domain.session.run import Run
from legate.domain.verification import Divergence
from legate.runtime.behaviour import behaviour_of
from legate.runtime.context.encoding import RollingDigest
from legate.runtime.journal import Diverged, Journal, RecordEnds
from legate.runtime.replay.differences import explain_difference
from legate.runtime.run import drive

Instead = Callable[[Blueprint], Blueprint]


async def replay(
    session_id: str, events: Iterable[DomainEvent], instead: Instead | None = None
) -> Divergence | None:
    """Replay each run in turn, an unfinished one as far as it goes.

    `instead` gives the blueprint to use in place of a recorded one.
    """
    session, digests = Session(), RollingDigest()
    seqs: dict[int, tuple[int, DomainEvent]] = {}  # It holds each event, so no id is used twice.

    async def replay_latest() -> Divergence | None:
        if session.run and (diverged := await _replay_run(session, session.run, digests, instead)):
            cause, diff = explain_difference(session, diverged)
            seq = seqs[id(diverged.recorded)][0]
            return Divergence(session_id=session_id, seq=seq, cause=cause, diff=diff)
        return None

    for seq, event in enumerate(events, 1):
        if isinstance(event, RunStarted):
            if divergence := await replay_latest():
                return divergence
            seqs.clear()
        seqs[id(event)] = seq, event
        session.evolve(event)
    return await replay_latest()


async def _replay_run(
    session: Session, run: Run, digests: RollingDigest, instead: Instead | None
) -> Diverged | None:
    journal = Journal(session, writer=None)
    blueprint = None
    if instead and not run.started.above.job:  # A job is one call, which no definition changes.
        blueprint = instead(recorded := session.content(Blueprint, run.blueprint))
        if not behaviour_of(run).plans_after_results:
            blueprint = _with_plan_prompts_of(recorded, blueprint)
    try:
        await drive(journal, digests, instead=blueprint)
    except Diverged as diverged:
        return diverged
    except RecordEnds as end:
        if not run.finished:
            return None
        return Diverged(_first_unvisited(journal) or run.finished, end.wanted)
    unvisited = _first_unvisited(journal)
    return Diverged(unvisited, None) if unvisited else None


def _with_plan_prompts_of(recorded: Blueprint, today: Blueprint) -> Blueprint:
    """Keep the recorded prompts of the plan strategy, as today's describe a later version of it."""
    old = recorded.members.get(today.definition.name, recorded)
    prompts = old.prompts if "plan" in old.prompts and "plan" in today.prompts else today.prompts
    team = tuple(_with_plan_prompts_of(recorded, member) for member in today.team)
    return today.but(prompts=prompts, team=team)


def _first_unvisited(journal: Journal) -> RunEvent | None:
    steps = journal.run.steps
    return next((steps[address][0] for address in steps if address not in journal.visited), None)
