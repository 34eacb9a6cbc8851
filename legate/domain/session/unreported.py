"""Writes that were made, and that a model may ask for again because nothing told it of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from legate.domain.agent.definition import CHECK_JOB_STATUS
from legate.domain.errors import PartlyDone
from legate.domain.session.events import (
    ANSWERED,
    CallbackFinished,
    ChildFinished,
    PendingOpened,
    RunFinished,
    StepEvent,
    ToolFinished,
    ToolJoined,
    ToolRequested,
    ToolStarted,
)
from legate.domain.session.run import Run, Step, Write, is_unstored, write_of, writes_of

Hold = Literal["answer", "tool", "repeat"]
"""What ends a hold: a run's answer, any later write of the tool, or the same write again."""


class _Entry(NamedTuple):
    write: Write
    until: Hold
    run_id: str


@dataclass
class UnreportedWrites:
    """A session's unreported writes.

    One that the history shows is held with its arguments, until a run has answered. One that no
    history shows holds its whole tool, as the model would ask for it in other words.
    """

    _entries: list[_Entry] = field(default_factory=list)
    jobs: dict[str, Write] = field(default_factory=dict)
    """The writes of the jobs that no check has found ended."""

    def __iter__(self) -> Iterator[Write]:
        return (each.write for each in self._entries)

    @property
    def tools(self) -> set[str]:
        """The tools that are held with any arguments."""
        return self.hidden_tools | {write.tool for write in self if write.arguments is None}

    @property
    def hidden_tools(self) -> set[str]:
        """The tools of the writes that no history shows."""
        return {each.write.tool for each in self._entries if each.until == "tool"}

    def add(self, writes: Iterable[Write], until: Hold, run_id: str) -> None:
        self._entries += (_Entry(write, until, run_id) for write in writes)

    def take_step(self, run: Run, step: Step, event: StepEvent) -> None:
        match event:
            case ToolFinished():
                self._follow_job(step, event)
                self.add(map(Write, event.unreported), "tool", run.id)
                if event.error_class == PartlyDone.__name__:
                    self.add([Write(event.tool)], "tool", run.id)
                elif is_unstored(event):
                    self._add_failed(step, run.id)
                elif _invites_repeat(step, event):
                    self.add(writes_of(step), "answer", run.id)
            case CallbackFinished(hook="after_tool", error=str()):
                self._add_failed(run.call_before(event), run.id)
            case ChildFinished() if event.status != "success":
                self.add(run.writes((*event.path, event.ordinal - 1)), "tool", run.id)

    def end_run(self, run: Run, end: RunFinished) -> None:
        is_answered = end.status in ANSWERED
        if self._entries:
            self._release(run, is_answered)
        if not is_answered:
            self.add(run.writes(), "answer", run.id)
            self.add(run.hidden_writes(), "tool", run.id)
        elif end.best_effort == "call_only":
            self.add(run.writes(), "tool", run.id)

    def _follow_job(self, step: Step, end: ToolFinished) -> None:
        match step[0], end.result:
            case ToolRequested(effect="write"), {"status": "pending", "job_id": str(id)}:
                if any(isinstance(each, ToolStarted) and each.session == id for each in step):
                    self.jobs[id] = write_of(step)
            case _, {"job_status": "completed" | "error", "job_id": str(id)}:
                self.jobs.pop(id, None)

    def _add_failed(self, step: Step, run_id: str) -> None:
        """Hold the tool of a write that was made, and that the model was shown as an error."""
        self.add((Write(each.tool) for each in writes_of(step)), "answer", run_id)

    def _release(self, run: Run, is_answered: bool) -> None:
        """A run that writes with a held tool had a person's leave, which ends the earlier hold.

        A call that has waited since an earlier run may be another order, and ends none.
        """
        asked_anew = (step for address, step in run.steps.items() if address not in run.origins)
        made, kept = [write for step in asked_anew for write in writes_of(step)], []
        tools = {write.tool for write in made}
        for each in self._entries:
            if each.until == "answer":
                kept += [] if is_answered else [each]
            elif each.run_id == run.id or each.write.tool not in tools:
                kept.append(each)
            elif each.write.arguments is not None and each.write not in made:
                kept.append(each._replace(until="repeat"))
        self._entries = kept


def _invites_repeat(step: Step, end: ToolFinished) -> bool:
    """True if the model has seen this call go unanswered, or fail after it had written."""
    if end.wrote:
        return end.status != "success" or end.tool == CHECK_JOB_STATUS
    return any(
        isinstance(each, ToolJoined)
        or (isinstance(each, PendingOpened) and each.kind == "unknown_outcome")
        for each in step
    )
