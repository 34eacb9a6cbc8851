"""Calls that go on waiting for a person after their run has ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from legate.domain.attachments import Attachment, attachments_in
from legate.domain.messages import NOT_FROM_USER, Message, ToolCall
from legate.domain.session.events import (
    LETS_RUN,
    ChildFinished,
    FollowUp,
    PendingDecided,
    PendingOpened,
    ReturnedFiles,
    RunFinished,
    RunStarted,
    ToolDeferred,
    ToolRequested,
    ToolStarted,
)
from legate.domain.session.run import Origin, Run, Step, request_of
from legate.domain.session.state import State
from legate.domain.values import as_text

_MAX_RESULT_CHARS = 2000


def still_current(
    files: tuple[Attachment, ...], run: Run, history: Sequence[Message]
) -> tuple[Attachment, ...]:
    """Those of an input's files that a new call in this run gets.

    A follow-up has an old input. If the user has sent other files since, a new call may be about
    those, so it gets none of the user's as its own, as after a message without files.
    """
    if not (files and run.started.follows):
        return files
    sent = [
        {each.digest for each in message.attachments}
        for message in history[: run.history]
        if message.role == "user" and message.attachments
        if not message.text.startswith(NOT_FROM_USER)
    ]
    old = set().union(*sent) - sent[-1] if sent else set()
    return tuple(each for each in files if each.digest not in old)


@dataclass
class DeferredCall:
    """An identical call joins it. Once it is decided, a follow-up run makes that call."""

    deferred: ToolDeferred
    step: Step
    """Its events, without the outcome that ended it in its run."""
    origin: ToolRequested
    """The request that first asked for it, whose idempotency key it keeps."""
    input: str
    """What its agent had been asked."""
    state: State
    """The state that it was asked for in, with its own tool's changes since."""
    attachments: tuple[Attachment, ...]
    """Those of the `input`."""
    history: int
    """How many of the session's messages came before its turn."""
    started: RunStarted
    blueprint: str
    cancelled: bool = False
    in_doubt: bool = False
    """True for a sleep that may have ended, and been acted on, before the store was restored."""
    returned: dict[str | None, tuple[Attachment, ...]] = field(default_factory=dict)
    """The files that each agent's tools have returned in its turn. None is the run's own agent."""

    @classmethod
    def of(cls, run: Run, deferred: ToolDeferred, history: Sequence[Message]) -> "DeferredCall":
        step = run.steps[deferred.address][:-1]
        request, started = step[0], run.started
        assert isinstance(request, ToolRequested)
        input = deferred.input or (started.follows.input if started.follows else started.input)
        asked = (started.follows or started) if deferred.input is None else deferred
        files = still_current(asked.attachments, run, history)
        own = Origin(request, input, run.state(deferred.address), files, run.history)
        return cls(deferred, step, *run.origins.get(deferred.address, own), started, run.blueprint)

    @property
    def id(self) -> str:
        return self.deferred.id

    @property
    def agent(self) -> str:
        return self.deferred.child or self.started.agent

    @property
    def is_task(self) -> bool:
        """True if it waits for the linked session that has its `id`."""
        return isinstance(self.step[-1], ToolStarted)

    @property
    def pending(self) -> PendingOpened | None:
        """Its request, while that is open."""
        last = self.step[-1]
        return last if isinstance(last, PendingOpened) and not self.cancelled else None

    @property
    def decision(self) -> PendingDecided | None:
        last = self.step[-1]
        return last if isinstance(last, PendingDecided) and not self.cancelled else None

    @property
    def is_approved(self) -> bool:
        """True if a person has let it run."""
        return bool(self.decision and self.decision.decision in LETS_RUN)

    @property
    def is_sleep(self) -> bool:
        request = request_of(self.step)
        return bool(request and request.kind == "sleep")

    @property
    def is_unknown(self) -> bool:
        """True if it may have had its effect."""
        request = request_of(self.step)
        failed = self.decision and self.decision.error is not None
        return bool(request and request.kind == "unknown_outcome" and not failed)

    def has_expired(self, now: datetime) -> bool:
        return bool(self.pending and self.pending.expires_at and self.pending.expires_at <= now)

    def keep_files(self, run: Run, end: ChildFinished | RunFinished) -> None:
        """If this ends the turn of its agent, or of one above it, keep that turn's files."""
        paths, follows = self._paths_in(run), run.started.follows
        if isinstance(end, ChildFinished):
            depth = len(end.path)
            if any(path[:depth] == end.path and end.agent in path[depth:] for path in paths):
                self._keep(end.agent, end.attachments)
        elif paths:
            self._keep(None, follows.files_of(None) if follows else ())
            results = tuple(each for each in run.expand(end.conversation) if each.role == "tool")
            self._keep(None, tuple(attachments_in(results)))

    def _paths_in(self, run: Run) -> list[tuple[int | str, ...]]:
        """Where the run has this call, or follows up another call of the same turn."""
        if run.id == self.deferred.run_id:
            return [self.deferred.path]
        origins = run.origins.items() if run.started.follows else ()
        return [run.steps[at][0].path for at, origin in origins if origin.history == self.history]

    def _keep(self, member: str | None, files: tuple[Attachment, ...]) -> None:
        if files:
            self.returned[member] = tuple(dict.fromkeys((*self.returned.get(member, ()), *files)))

    def follow_up(self) -> FollowUp:
        follows = self.started.follows
        return FollowUp(
            id=self.id,
            call=ToolCall(name=self.origin.tool, arguments=self.origin.arguments),
            input=self.input,
            attachments=self.attachments,
            returned=tuple(
                ReturnedFiles(member=member, attachments=files)
                for member, files in self.returned.items()
            ),
            rewrite=self.deferred.rewrite,
            earlier=self.deferred.earlier,
            member=self.deferred.child,
            above=self.deferred.above,
            later_steps=self.deferred.later_steps,
            transferred=follows.transferred if follows else bool(self.started.transfer_to),
        )

    def ending(self, with_result: bool) -> str | None:
        """How it has ended, in words for the model. None while it may yet run."""
        match self.decision:
            case _ if self.cancelled:
                return "was cancelled"
            case PendingDecided(decision="expired"):
                return "was not approved in time"
            case PendingDecided(decision="denied", reason=reason):
                return f"was denied by a person: {reason}" if reason else "was denied by a person"
            case PendingDecided(decision="resolved" | "settled", error=str(error)):
                return f"failed: {error[:_MAX_RESULT_CHARS]}"
            case PendingDecided(decision="resolved" | "settled", result=result):
                shown = f", with the result: {as_text(result)[:_MAX_RESULT_CHARS]}"
                return f"succeeded{shown}" if with_result else "succeeded"
        if self.pending and self.pending.kind == "question":
            return "is answered by the next message"
        return None
