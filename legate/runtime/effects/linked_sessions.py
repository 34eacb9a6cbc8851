"""Calls that are carried out in a linked session. Each gives the fields of its outcome."""

import uuid
from typing import Any

from legate.domain.attachments import Attachment, attachments_in, fits_a_message
from legate.domain.limits import InheritedLimits, Safety
from legate.domain.messages import NOT_FROM_USER, Message
from legate.domain.session import repeats
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ANSWERED, ModelRequested, ToolRequested
from legate.domain.session.run import Run, is_within
from legate.domain.session.state import State
from legate.domain.values import digest, to_json
from legate.runtime import guardrails
from legate.runtime.attachments import notes_on_missing
from legate.runtime.budgets import budget_stop
from legate.runtime.environment import Link
from legate.runtime.job_budgets import left_for_job, share_budgets
from legate.runtime.journal import Parked
from legate.runtime.links import Task, result_of
from legate.runtime.turn import Turn
from legate.runtime.turn_files import files_for_code, files_for_task, files_that_fit
from legate.tools.builtin import check_job_status
from legate.tools.tool import parameters_of, reads_state

_EARLIER = (
    f"{NOT_FROM_USER} The task's files are oldest first. {{}} of the {{}} came with the user's "
    "earlier messages, and may be about something else."
)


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
    doubts["edited_tools"] = tuple(sorted(own.edited_tools))
    above = above.model_copy(update=flags | doubts)
    bound = effects.team.led_by(task.agent)
    offered, for_tools = files_for_task(turn, request), tuple[Attachment, ...]()
    files, earlier = _files_for(turn, task.agent, offered)
    notes = [_EARLIER.format(len(earlier), len(files))] if earlier else []
    if missing := notes_on_missing(offered, files):
        notes.append(" ".join([NOT_FROM_USER, "Only your tools can read these files:", *missing]))
        for_tools = (*(each for each in files if each not in offered), *offered)
    history = (Message(role="user", text="\n".join(notes)),) if notes else ()
    given = task.text, above, _kept(turn), files, earlier, history, for_tools
    link = Link(session_id(turn, request), effects.caller, bound, *given, effects.dependencies)

    def opened(session: Session) -> None:
        under_way[request.address], own.tasks[request.address] = lambda: session.spent, session

    run = await effects.links.delegate(link, turn.budgets, opened)
    if not (end := run.finished):
        raise Parked(run.suspended.needs, run.suspended.barred) if run.suspended else Parked()
    fields = result_of(end, task.agent, run.may_have_written())
    if "error" in fields and (stop := budget_stop(turn)):
        fields |= {"error": stop.detail, "stopped": stop.reason, "depth": stop.depth}
    return fields


def _files_for(
    turn: Turn, agent: str, offered: tuple[Attachment, ...]
) -> tuple[tuple[Attachment, ...], tuple[Attachment, ...]]:
    """The files of a task, and those of them that are from earlier messages.

    All go in the task's message, which is the one that the agent's guardrails screen.
    """
    run, refusals = turn.journal.run, turn.journal.session.refusals
    given = files_that_fit(turn, agent, offered)
    own, _ = files_for_code(turn, given, run.history)
    left_out = {each.digest for each in given} | refusals.refused | refusals.refused_in_tasks
    sent = [each for each in turn.files_sent(run.history, agent) if each.digest not in left_out]
    if sent and (in_view := _last_requested(turn)) is not None:
        sent = [each for each in sent if each in in_view]
    files = (*sent, *given)
    while len(files) > len(given) and not fits_a_message(files):
        files = files[1:]
    return files, tuple(each for each in files if each not in own)


def _last_requested(turn: Turn) -> set[Attachment] | None:
    """The files in the agent's latest request, after callbacks and summaries. None without one."""
    run = turn.journal.run
    for address, (first, *_) in sorted(run.steps.items(), reverse=True):
        is_own = is_within(address, turn.branch.path) and first.child == turn.member
        if is_own and isinstance(first, ModelRequested):
            return set(attachments_in(tuple(run.expand(first.messages))))
    return None


def report_of(task: Session, run: Run) -> dict[str, Any]:
    """What the caller's session must know of a task, whichever way its call ends."""
    wrote = tuple(dict.fromkeys(write.tool for write in run.writes()))
    has_failed = run.finished and run.finished.status not in ANSWERED
    return {
        "usage": run.usage,
        "wrote": wrote,
        "edited": run.edited_tools(),
        "unreported": tuple(
            sorted(task.unreported.hidden_tools.union(wrote if has_failed else ()))
        ),
        "screened": guardrails.screened_in_task(task, run),
        "withheld": guardrails.withheld_in_task(task, run),
        "refused": tuple(sorted(task.refusals.refused)),
    }


async def start_job(turn: Turn, request: ToolRequested, state: State) -> dict[str, Any]:
    effects, job_id = turn.effects, session_id(turn, request)
    name, screeners = turn.definition.name, turn.hooks.get("after_tool", [])[::-1]
    bound = effects.team.as_job(name, request.tool, screeners, turn.chain.agents)
    workflows = tuple(each for each in screeners if each != name)
    above = InheritedLimits(job=True, workflows=workflows, budgets=left_for_job(turn))
    arguments = to_json(request.arguments)
    origin = turn.origin(request)
    files, earlier = files_for_code(turn, origin.attachments, origin.history)
    link = Link(
        job_id,
        effects.caller,
        bound,
        arguments,
        above,
        {**state, **_kept(turn)},
        files,
        earlier if reads_state(effects.tool(request.tool)) else (),  # Its session stores copies.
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
