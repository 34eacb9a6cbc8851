"""One run, from the top, whether it is live, being closed or being replayed."""

from legate.domain.errors import StoreError
from legate.domain.events import Blueprint, RunFinished
from legate.runtime.effects import Effects
from legate.runtime.journal import Journal, Stopped
from legate.runtime.planning import plan_and_execute
from legate.runtime.react import react
from legate.runtime.requests import RollingDigest, as_parts
from legate.runtime.turn import Answer, RunFailed, Turn

BEHAVIOUR = 1
"""The version of the strategies' code. A change to what they ask of the journal needs a new one,
and the old must go on working for the runs that recorded it."""


async def drive(
    journal: Journal, blueprint: Blueprint, digests: RollingDigest, effects: Effects | None = None
) -> RunFinished:
    started = journal.run.started
    if started.behaviour > BEHAVIOUR:
        raise StoreError(f"run {started.run_id} was made by a newer release; upgrade Legate")
    turn = Turn(journal, blueprint, digests, effects)
    outcome: dict[str, object]
    try:
        answer = await _strategy(turn)
        outcome = {"status": "success", "answer": answer.value, "best_effort": answer.best_effort}
    except RunFailed as failure:
        outcome = {"status": "error", "error": str(failure)}
    except Stopped as stopped:
        status = "cancelled" if stopped.reason == "cancelled" else "error"
        outcome = {"status": status, "error": f"the run was {stopped.reason}"}
    conversation = as_parts(turn.conversation, journal.run.messages)
    return await journal.finish(
        RunFinished.model_validate(
            {"run_id": started.run_id, "conversation": conversation, **outcome}
        )
    )


async def close_interrupted(journal: Journal, digests: RollingDigest) -> None:
    """Finish a run whose process died. Each open call gets an outcome, and nothing is performed."""
    journal.stop("interrupted")
    await drive(journal, journal.session.blueprint(journal.run), digests)


async def _strategy(turn: Turn) -> Answer:
    """With no tools there is nothing to plan, and ReAct is one plain request."""
    if turn.blueprint.planner or (turn.tools and turn.definition.planning_strategy == "plan"):
        return await plan_and_execute(turn)
    return await react(turn)
