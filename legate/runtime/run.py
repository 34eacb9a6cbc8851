"""One run, from the top, whether it is new, resumed, being closed or being replayed."""

from legate.domain.errors import StoreError
from legate.domain.events import Blueprint, RunFinished
from legate.runtime.effects import Effects
from legate.runtime.journal import Journal, Stopped
from legate.runtime.planning import plan_and_execute
from legate.runtime.react import react
from legate.runtime.requests import RollingDigest, as_parts
from legate.runtime.tool_call import STOPS
from legate.runtime.turn import Answer, RunFailed, Turn

BEHAVIOUR = 1
"""The version of the strategies' code. A change to what they ask of the journal needs a new one,
and the old must go on working for the runs that recorded it."""


async def drive(
    journal: Journal,
    digests: RollingDigest,
    effects: Effects | None = None,
    instead: Blueprint | None = None,
) -> None:
    """Take the run to its end, or raise Parked."""
    run = journal.run
    if run.started.behaviour > BEHAVIOUR:
        raise StoreError(f"run {run.id} was made by a newer release; upgrade Legate")
    turn = Turn(journal, digests, effects, instead)
    outcome: dict[str, object]
    try:
        answer = await _strategy(turn)
        outcome = {"status": "success", "answer": answer.value, "best_effort": answer.best_effort}
    except RunFailed as failure:
        outcome = {"status": "error", "error": str(failure)}
    except Stopped as stopped:
        failed = stopped.reason in ("timeout", "budget", "interrupted")
        error = stopped.detail or STOPS[stopped.reason]
        outcome = {"status": "error" if failed else "cancelled", "error": error}
        if stopped.reason == "replaced" and len(turn.conversation) == 1:
            turn.conversation.clear()  # Nothing came of the old input, so no model need see it.
    conversation = as_parts(turn.conversation, run.messages)
    await journal.finish(
        RunFinished.model_validate({"run_id": run.id, "conversation": conversation, **outcome})
    )


async def _strategy(turn: Turn) -> Answer:
    """With no tools there is nothing to plan, and ReAct is one plain request."""
    if turn.blueprint().planner or (turn.tools and turn.definition.planning_strategy == "plan"):
        return await plan_and_execute(turn)
    return await react(turn)
