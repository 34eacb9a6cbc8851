"""A task delegated to another agent, and how its end is reported to the caller."""

from dataclasses import dataclass
from typing import Any

from legate.domain.limits import InheritedLimits
from legate.domain.session.events import ANSWERED, ChildFinished, RunFinished
from legate.domain.values import as_text

_PARTLY_DONE = "; its work may be partly done, so check before repeating it"


@dataclass(frozen=True)
class Task:
    """Work for another agent. `here` says that it is done in the caller's own session."""

    agent: str
    text: str
    here: bool
    above: InheritedLimits


def result_of(end: ChildFinished | RunFinished, agent: str, wrote: bool) -> dict[str, Any]:
    """The fields of a delegation call's outcome, from the end of its task."""
    if end.status not in ANSWERED:
        error = failure(f"{agent} failed: {end.error}", wrote)
        return {"status": "unknown" if wrote else "error", "error": error}
    marked = f"{as_text(end.answer)}\n(This is only a best effort: {end.best_effort}.)"
    # Copies, as an event points its attachments at its own session's bytes.
    files = tuple(each.model_copy() for each in end.attachments)
    return {"result": marked if end.best_effort else end.answer, "attachments": files}


def failure(error: str, wrote: bool) -> str:
    """Warn in an error that a write may have happened, so that no one retries it blindly."""
    return f"{error}{_PARTLY_DONE}" if wrote and not error.endswith(_PARTLY_DONE) else error
