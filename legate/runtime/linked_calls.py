"""Calls that are carried out in a linked session. Each gives the fields of its outcome."""

import uuid
from typing import Any

from legate.domain.events import ToolRequested
from legate.domain.limits import Above, Safety
from legate.domain.session import Session
from legate.domain.state import State
from legate.domain.values import digest, to_json
from legate.runtime.journal import Parked
from legate.runtime.links import Link, Task, result_of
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
    cast = effects.team.led_by(task.agent)
    link = Link(session_id(turn, request), effects.caller, cast, task.text, above, _kept(turn))

    def opened(session: Session) -> None:
        under_way[request.address] = lambda: session.spent

    run = await effects.links.delegate(link, turn.allowances, opened)
    if not (end := run.finished):
        raise Parked(run.suspended.needs if run.suspended else None)
    return result_of(end, task.agent, run.may_have_written())


async def start_job(turn: Turn, request: ToolRequested, state: State) -> dict[str, Any]:
    effects, job_id = turn.effects, session_id(turn, request)
    cast, arguments = effects.cast.as_job(request.tool), to_json(request.arguments)
    link = Link(job_id, effects.caller, cast, arguments, Above(job=True), {**state, **_kept(turn)})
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
    """The shared keys that have other values in a fork than for everyone else."""
    seen = turn.effects.state({})
    return {each.key: seen[each.key] for each in turn.journal.session.kept if each.key in seen}
