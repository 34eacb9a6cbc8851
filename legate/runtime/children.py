"""One agent's turn inside another's."""

from dataclasses import dataclass

from legate.domain.events import ChildFinished, ChildStarted
from legate.domain.limits import Above
from legate.domain.values import as_text
from legate.runtime.frames import prompt
from legate.runtime.journal import Branch, RunFailed, Stopped
from legate.runtime.links import failure
from legate.runtime.turn import Answer, Brief, Turn


@dataclass(frozen=True)
class Child:
    """`label` is what it is called in its parent, such as its round or its node."""

    agent: str
    brief: Brief
    label: str = ""
    above: Above | None = None


async def run_child(parent: Turn, child: Child, branch: Branch) -> ChildFinished:
    """Its failure, and a stop that covers it alone, end in a result. A wider stop is raised."""
    journal, name = parent.journal, child.agent
    run, definition = journal.run, parent.stage.blueprint(branch, name).definition
    reads = definition.type in ("llm", "a2a")
    text = _written(parent, child.brief) if reads else run.started.input
    at, own_text = branch.next(), None if text == run.started.input else text
    started = journal.note(ChildStarted(**at, agent=name, input=own_text, label=child.label))
    message = run.own[0] if own_text is None else started.message
    path = branch.below(at, name)
    above = child.above or parent.chain
    turn = Turn(parent.stage, path, name, child.brief, message, above, parent.allowances)
    seconds = min(filter(None, [definition.timeout, parent.definition.child_timeout]), default=None)

    def finished(**fields: object) -> ChildFinished:
        return journal.note(ChildFinished.model_validate({**branch.next(), "agent": name} | fields))

    try:
        with journal.time_limit(path.path, seconds):
            answer = await parent.stage.play(turn)
    except RunFailed as failed:
        error = str(failed)
    except Stopped as stop:
        if stop.depth < len(path.path):
            finished(status="cancelled")
            raise
        error = stop.detail or "it ran out of time"
    else:
        return finished(answer=answer.value, best_effort=answer.best_effort, error=answer.error)
    return finished(status="error", error=failure(error, run.may_have_written(path.path)))


def answer_of(outcome: ChildFinished) -> Answer:
    if outcome.status != "success":
        raise RunFailed(failure_of(outcome))
    return Answer(outcome.answer, outcome.best_effort, outcome.error)


def failure_of(outcome: ChildFinished) -> str:
    return f"{outcome.agent} failed: {outcome.error}"


def _written(parent: Turn, brief: Brief) -> str:
    answers = (
        prompt(parent.blueprint(), "earlier", agent=agent, answer=as_text(answer))
        for agent, answer in brief.earlier.items()
    )
    return "\n\n".join([brief.request, *answers])
