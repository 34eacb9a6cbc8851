"""One agent's turn inside another's."""

from dataclasses import dataclass

from legate.domain.attachments import Attachment
from legate.domain.limits import InheritedLimits
from legate.domain.session.events import ChildFinished, ChildStarted
from legate.domain.session.run import comes_before
from legate.domain.values import as_text
from legate.runtime.attachments import notes_on_missing
from legate.runtime.context.frames import prompt
from legate.runtime.edit_notices import edit_notices
from legate.runtime.journal import Branch, RunFailed, Stopped, at_of
from legate.runtime.links import failure
from legate.runtime.turn import AgentInput, Answer, Turn
from legate.runtime.turn_files import files_returned, files_that_fit


@dataclass(frozen=True)
class Child:
    """A child agent to run. `label` names its place in the parent, such as a round or a node."""

    agent: str
    agent_input: AgentInput
    label: str = ""
    above: InheritedLimits | None = None
    reports: bool = False
    """True in a follow-up run, whose own input it reads."""


def reporter(parent: Turn, agent: str, above: InheritedLimits) -> Child:
    """The next agent on a follow-up's way down to the one whose call it makes."""
    follows = parent.journal.run.started.follows
    assert follows
    limits = follows.above if agent == follows.member else above
    return Child(agent, parent.agent_input, above=limits, reports=True)


async def run_child(parent: Turn, child: Child, branch: Branch) -> ChildFinished:
    """Run a child's turn. Its failure, or a stop of it alone, is returned; wider stops raise."""
    journal, name = parent.journal, child.agent
    run, definition = journal.run, parent.run_context.blueprint(branch, name).definition
    reads = definition.type in ("llm", "a2a") and not child.reports
    text, files = run.started.input, run.started.attachments
    started = ChildStarted(**branch.next(), agent=name, label=child.label)
    if reads:
        files = files_that_fit(parent, name, child.agent_input.attachments)
        earlier = (end for end in run.outcomes() if comes_before(end.address, started.address))
        written = _written(parent, child.agent_input, files)
        text = "\n\n".join([written, *edit_notices(run, earlier)])
    if (text, files) != (run.started.input, run.started.attachments):
        started = started.model_copy(update={"input": text, "attachments": files})
    started = journal.note(started)
    message = run.own[0] if started.input is None else started.message
    path = branch.below(at_of(started), name)
    above = child.above or parent.chain
    turn = Turn(parent.run_context, path, name, child.agent_input, message, above, parent.budgets)
    turn.follows_up = child.reports
    seconds = min(filter(None, [definition.timeout, parent.definition.child_timeout]), default=None)

    def finished(**fields: object) -> ChildFinished:
        return journal.note(ChildFinished.model_validate({**branch.next(), "agent": name} | fields))

    try:
        with journal.time_limit(path.path, seconds):
            answer = await parent.run_context.play(turn)
    except RunFailed as failed:
        error = str(failed)
    except Stopped as stop:
        if stop.depth < len(path.path):
            finished(status="cancelled", attachments=files_returned(turn))  # For a follow-up.
            raise
        error = stop.detail or "it ran out of time"
    else:
        return finished(**answer.fields)
    return finished(status="error", error=failure(error, run.may_have_written(path.path)))


def answer_of(outcome: ChildFinished) -> Answer:
    if outcome.status != "success":
        raise RunFailed(failure_of(outcome))
    return Answer(outcome.answer, outcome.best_effort, outcome.error, outcome.attachments)


def failure_of(outcome: ChildFinished) -> str:
    return f"{outcome.agent} failed: {outcome.error}"


def _written(parent: Turn, agent_input: AgentInput, files: tuple[Attachment, ...]) -> str:
    answers = (
        prompt(parent.blueprint(), "earlier", agent=agent, answer=as_text(answer))
        for agent, answer in agent_input.earlier.items()
    )
    notes = notes_on_missing(agent_input.attachments, files)
    return "\n\n".join([agent_input.request, *answers, *notes])
