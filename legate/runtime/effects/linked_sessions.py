"""Calls that are carried out in a linked session. Each gives the fields of its outcome."""

import uuid
from typing import Any

from legate.domain.limits import InheritedLimits, Safety
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ToolRequested
from legate.domain.session.state import State
from legate.domain.values import digest, to_json
from legate.runtime.environment import Link
from legate.runtime.journal import Parked
from legate.runtime.links import Task, result_of
from legate.runtime.turn import Turn
from legate.tools.builtin import check_job_status
from legate.tools.tool import parameters_of


def session_id(turn: Turn, request: ToolRequested) -> str:
    place = [turn.effects.caller.stream_id, request.run_id, request.address, "linked"]
    return str(uuid.UUID(digest(place)))


async def delegate(turn: Turn, request: ToolRequested, task: Task) -> dict[str, Any]:
    effects, above, under_way = turn.effects, task.above, turn.journal.run.under_way
    if turn.journal.session.guards_writes:
        above = above.model_copy(update={"safety": (*above.safety, Safety(approve_writes=True))})
    doubted = tuple(sorted(turn.journal.session.doubted_tools))
    above = above.model_copy(
        update={"in_doubt": turn.journal.run.in_doubt, "doubted_tools": doubted}
    )
    bound = effects.team.led_by(task.agent)
    link = Link(session_id(turn, request), effects.caller, bound, task.text, above, _kept(turn))

    def opened(session: Session) -> None:
        under_way[request.address] = lambda: session.spent

    run = await effects.links.delegate(link, turn.budgets, opened)
    if not (end := run.finished):
        raise Parked(run.suspended.needs if run.suspended else None)
    return result_of(end, task.agent, run.may_have_written())


async def start_job(turn: Turn, request: ToolRequested, state: State) -> dict[str, Any]:
    effects, job_id = turn.effects, session_id(turn, request)
    bound, arguments = effects.bound.as_job(request.tool), to_json(request.arguments)
    link = Link(
        job_id,
        effects.caller,
        bound,
        arguments,
        InheritedLimits(job=True),
        {**state, **_kept(turn)},
    )
    await effects.links.start_job(link)
    message = f"{request.tool} runs in the background; {check_job_status.name} says how it went."
    return {"result": {"status": "pending", "job_id": job_id, "message": message}}


async def job_status(turn: Turn, request: ToolRequested) -> dict[str, Any]:
    assert isinstance(request.arguments, dict)
    _, given = parameters_of(check_job_status).bind(request.arguments, None)
    effects = turn.effects
    asked = effects.links.job_status(
        given["job_id"], given["wait_seconds"], effects.caller, effects.team
    )
    return {"result": await asked}


def _kept(turn: Turn) -> State:
    """The shared state that a fork has changed for itself only."""
    seen = turn.effects.state({})
    return {each.key: seen[each.key] for each in turn.journal.session.kept if each.key in seen}
