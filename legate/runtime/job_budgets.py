"""The budgets of a background job, whose code may ask agents after its caller's run has ended."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from legate.domain.limits import Budget, Spend
from legate.domain.session.aggregate import Session, UncountedJob
from legate.runtime.environment import ScopedBudget
from legate.runtime.turn import Turn


def left_for_job(turn: Turn) -> tuple[tuple[str, Budget], ...]:
    """What a job records of the budgets above it, for a process that lacks its caller's run."""
    return tuple((each.agent, each.budget.left(*each.spent())) for each in turn.budgets)


def recorded_budgets(job: Session, beside: Sequence[Session]) -> list[ScopedBudget]:
    """A job's share of the budgets that it recorded, for a process that lacks its caller's run.

    The jobs `beside` it may go on in other processes, so the unfinished ones split what is left.
    """
    run, spent = job.require_open_run(), job.spent
    jobs = [each for each in beside if each.run and each.run.started.above.job]
    total = reduce(Spend.plus, (each.spent for each in jobs), spent)
    ways = 1 + sum(each.open_run is not None for each in jobs)
    return [
        ScopedBudget(
            agent, budget.share(total, ways, spent), job, run, (), partial(_explain, agent)
        )
        for agent, budget in run.started.above.budgets
    ]


def share_budgets(turn: Turn, job_id: str) -> Callable[[Session], None]:
    """Count a job in the turn's budgets until a check records it. Returns its `on_open`."""
    caller, run_id, job = turn.journal.session, turn.journal.run.id, Session()

    def opened(session: Session) -> None:
        nonlocal job
        job = session

    def spent() -> tuple[Spend, Spend]:
        counted_in, used = caller.counted_jobs.get(job_id), job.spent
        return Spend() if counted_in == run_id else used, Spend() if counted_in else used

    for each in turn.budgets:
        scopes = [other.scope for other in turn.budgets if other.run is each.run]
        each.session.jobs[job_id] = UncountedJob(each.run, scopes, spent)
    return opened


def _explain(agent: str, measure: str) -> str:
    return f"the budget of {agent} has too little left for this job, in {measure}"
