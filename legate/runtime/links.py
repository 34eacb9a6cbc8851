"""Linked sessions: where delegated tasks and background jobs run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from legate.domain.events import ChildFinished, RunFinished
from legate.domain.limits import Above
from legate.domain.run import Run
from legate.domain.session import Session
from legate.domain.state import State
from legate.domain.values import Json, as_text

if TYPE_CHECKING:
    from legate.runtime.effects import Allowance, Caller, Cast

_PARTLY_DONE = "; its work may be partly done, so check before repeating it"


@dataclass(frozen=True)
class Task:
    """Work for another agent. `here` says that it is done in the caller's own session."""

    agent: str
    text: str
    here: bool
    above: Above


@dataclass(frozen=True)
class Link:
    """Its session's id comes from the call's address, so that a resumed call finds it again."""

    session_id: str
    parent: Caller
    cast: Cast
    input: str
    above: Above
    state: State


class Links(Protocol):
    async def delegate(
        self, link: Link, allowances: Sequence[Allowance], opened: Callable[[Session], None]
    ) -> Run:
        """Begin the session's run or go on with it, until it has finished or waits."""
        ...

    async def start_job(self, link: Link) -> None:
        """Return once the job is on disk. It runs on by itself."""
        ...

    async def job_status(
        self, job_id: str, wait_s: float, asker: Caller, cast: Cast
    ) -> dict[str, Json]: ...


def result_of(end: ChildFinished | RunFinished, agent: str, wrote: bool) -> dict[str, Any]:
    """How a delegated task's end reads as the outcome of its call."""
    if end.status != "success":
        error = failure(f"{agent} failed: {end.error}", wrote)
        return {"status": "unknown" if wrote else "error", "error": error}
    marked = f"{as_text(end.answer)}\n(This is only a best effort: {end.best_effort}.)"
    return {"result": marked if end.best_effort else end.answer}


def failure(error: str, wrote: bool) -> str:
    """No one should try again in the belief that nothing was done."""
    return f"{error}{_PARTLY_DONE}" if wrote and not error.endswith(_PARTLY_DONE) else error
