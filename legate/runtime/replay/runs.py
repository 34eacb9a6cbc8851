"""Running a session again from its log alone, comparing each step with the record."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce

from legate.domain.events import DomainEvent
from legate.domain.limits import Spend
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import RunEvent, RunStarted, SessionCopied
from legate.domain.session.run import Run
from legate.domain.verification import Divergence
from legate.runtime.behaviour import behaviour_of
from legate.runtime.context.encoding import RollingDigest
from legate.runtime.environment import LiveEnvironment
from legate.runtime.journal import Diverged, Journal, RecordEnds
from legate.runtime.replay.differences import explain_difference
from legate.runtime.replay.limits import Limits, Overruled
from legate.runtime.replay.today import TodaysJournal
from legate.runtime.run import drive


@dataclass(frozen=True)
class Today:
    """What a replay uses in place of the recorded agent."""

    blueprint: Callable[[Blueprint], Blueprint]
    environment: Callable[[Blueprint, Session], LiveEnvironment] | None = None
    """For today's blueprint, its approval rules and callbacks, if they are to run."""
    unchecked: set[str] = field(default_factory=set)
    """Gains each of those that could not run, with the reason."""


async def replay(
    session_id: str, events: Iterable[DomainEvent], today: Today | None = None
) -> Divergence | None:
    """Replay each run in turn, an unfinished one as far as it goes."""
    session, digests = Session(), RollingDigest()
    earlier: list[Spend] = []
    seqs: dict[int, tuple[int, DomainEvent]] = {}  # It holds each event, so no id is used twice.

    async def replay_latest() -> Divergence | None:
        if session.run and (
            diverged := await _replay_run(session, session.run, digests, today, earlier)
        ):
            cause, diff = explain_difference(session, diverged)
            cause = diverged.cause if isinstance(diverged, Overruled) else cause
            seq = seqs[id(diverged.recorded)][0]
            return Divergence(session_id=session_id, seq=seq, cause=cause, diff=diff)
        return None

    for seq, event in enumerate(events, 1):
        if isinstance(event, RunStarted):
            if divergence := await replay_latest():
                return divergence
            seqs.clear()
        elif isinstance(event, SessionCopied):
            earlier.clear()  # A copy's budgets start again.
        seqs[id(event)] = seq, event
        session.evolve(event)
    return await replay_latest()


async def _replay_run(
    session: Session, run: Run, digests: RollingDigest, today: Today | None, earlier: list[Spend]
) -> Diverged | None:
    """`earlier` is what the runs before have spent, and gains this one's."""
    journal = Journal(session, writer=None)
    blueprint = environment = None
    if today:
        recorded = session.content(Blueprint, run.blueprint)
        # A job is one call, which no definition changes.
        blueprint = recorded if run.started.above.job else today.blueprint(recorded)
        if today.environment and not recorded.host:
            environment = today.environment(blueprint, session)
        if not behaviour_of(run).plans_after_results:
            blueprint = _with_plan_prompts_of(recorded, blueprint)
        limits = Limits(session, run, blueprint, reduce(Spend.plus, earlier, Spend()))
        journal = TodaysJournal(session, limits, environment is not None, today.unchecked)
        if any(each.definition.budget for each in blueprint.members.values()):
            earlier[:] = [reduce(Spend.plus, earlier, limits.spent())]
    try:
        await drive(journal, digests, environment, blueprint)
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
