"""Calls that are carried out in a linked session. Each gives the fields of its outcome."""

import uuid
from typing import Any

from legate.domain.attachments import attachments_in
from legate.domain.limits import InheritedLimits, Safety
from legate.domain.session import repeats
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ANSWERED, ToolRequested
from legate.domain.session.run import Run
from legate.domain.session.state import State
from legate.domain.values import digest, to_json
from legate.runtime import guardrails
from legate.runtime.budgets import budget_stop
from legate.runtime.environment import Link
from legate.runtime.job_budgets import left_for_job, share_budgets
from legate.runtime.journal import Parked
from legate.runtime.links import Task, result_of
from legate.runtime.turn import Turn
from legate.tools.builtin import check_job_status
from legate.tools.tool import parameters_of


def session_id(turn: Turn, request: ToolRequested) -> str:
    origin = turn.origin(request).request
    place = [turn.effects.caller.stream_id, origin.run_id, origin.address, "linked"]
    return str(uuid.UUID(digest(place)))


async def unknown_tools(turn: Turn) -> set[str]:
    """The tools that have a call with an unknown outcome in a linked session, or in a caller."""
    session = turn.journal.session
    if not (session.has_links or session.parent):
        return set()
    await turn.journal.commit()  # A task that calls no model may not be in the log yet.
    requests = await turn.effects.links.requests(turn.effects.caller.stream_id)
    return {each.tool for each in requests if each.kind == "unknown_outcome"}


async def waiting_tools(turn: Turn) -> set[str]:
    """The tools with a call of an earlier run that waits for approval, also in a delegated task."""
    session = turn.journal.session
    tools = repeats.waiting_tools(session)
    if tasks := {id for id, call in session.deferred.items() if call.is_task}:
        requests = await turn.effects.links.requests(turn.effects.caller.stream_id)
        tools |= {r.tool for r in requests if r.session_id in tasks and r.kind != "question"}
    return tools


async def delegate(turn: Turn, request: ToolRequested, task: Task) -> dict[str, Any]:
    effects, above, under_way = turn.effects, task.above, turn.journal.run.under_way
    if turn.journal.session.guards_writes:
        above = above.model_copy(update={"safety": (*above.safety, Safety(approve_writes=True))})
    doubted = tuple(sorted(turn.journal.session.doubted_tools))
    own = turn.journal.session
    unknown = repeats.unknown_tools(own) | {write.tool for write in own.unreported}
    doubts = {"doubted_tools": doubted, "unknown_tools": tuple(sorted(unknown))}
    doubts["waiting_tools"] = tuple(sorted(await waiting_tools(turn)))
    flags = {"in_doubt": turn.journal.run.in_doubt, "is_resent": own.since_resent is not None}
    doubts["since_resent"] = tuple(sorted(own.since_resent or ()))
    above = above.model_copy(update=flags | doubts)
    bound = effects.team.led_by(task.agent)
    id, files = session_id(turn, request), turn.shown_input(turn.branch).attachments
    link = Link(id, effects.caller, bound, task.text, above, _kept(turn), files)

    def opened(session: Session) -> None:
        under_way[request.address], own.tasks[request.address] = lambda: session.spent, session

    run = await effects.links.delegate(link, turn.budgets, opened)
    if not (end := run.finished):
        raise Parked(run.suspended.needs, run.suspended.barred) if run.suspended else Parked()
    fields = result_of(end, task.agent, run.may_have_written())
    if "error" in fields and (stop := budget_stop(turn)):
        fields |= {"error": stop.detail, "stopped": stop.reason, "depth": stop.depth}
    return fields


def report_of(task: Session, run: Run) -> dict[str, Any]:
    """What the caller's session must know of a task, whichever way its call ends."""
    wrote = tuple(dict.fromkeys(write.tool for write in run.writes()))
    has_failed = run.finished and run.finished.status not in ANSWERED
    return {
        "usage": run.usage,
        "wrote": wrote,
        "unreported": tuple(
            sorted(task.unreported.hidden_tools.union(wrote if has_failed else ()))
        ),
        "screened": guardrails.screened_in_task(task, run),
    }


async def start_job(turn: Turn, request: ToolRequested, state: State) -> dict[str, Any]:
    effects, job_id = turn.effects, session_id(turn, request)
    name, screeners = turn.definition.name, turn.hooks.get("after_tool", [])[::-1]
    bound = effects.team.as_job(name, request.tool, screeners)
    workflows = tuple(each for each in screeners if each != name)
    above = InheritedLimits(job=True, workflows=workflows, budgets=left_for_job(turn))
    arguments = to_json(request.arguments)
    link = Link(
        job_id,
        effects.caller,
        bound,
        arguments,
        above,
        {**state, **_kept(turn)},
        turn.origin(request).attachments,
    )
    await effects.links.start_job(link, turn.budgets, share_budgets(turn, job_id))
    message = f"{request.tool} runs in the background; {check_job_status.name} says how it went."
    return {"result": {"status": "pending", "job_id": job_id, "message": message}}


async def job_status(turn: Turn, request: ToolRequested) -> dict[str, Any]:
    assert isinstance(request.arguments, dict)
    _, given = parameters_of(check_job_status).bind(request.arguments, None)
    effects = turn.effects
    status, job = await effects.links.job_status(
        given["job_id"], given["wait_seconds"], effects.caller, effects.team
    )
    fields: dict[str, Any] = {"result": status}
    if not (job and job.run and job.run.finished):
        return fields
    if job.run.finished.status != "success":
        fields["wrote"] = tuple(write.tool for write in job.run.writes())
    else:  # Its conversation has the result as the callbacks left it.
        results = (m for m in job.run.expand(job.run.finished.conversation) if m.role == "tool")
        fields["attachments"] = tuple(attachments_in(tuple(results)))
    is_new = job.name not in turn.journal.session.counted_jobs
    if is_new and job.parent == effects.caller.stream_id and job.spent.steps:
        fields |= {"spent": job.spent, "usage": job.run.usage}
    return fields


def _kept(turn: Turn) -> State:
    """The shared state that a fork has changed for itself only."""
    seen = turn.effects.state({})
    return {each.key: seen[each.key] for each in turn.journal.session.kept if each.key in seen}
