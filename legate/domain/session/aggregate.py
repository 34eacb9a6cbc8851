"""The Session aggregate: a conversation, its state, and its latest run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from legate.domain.agent.definition import CHECK_JOB_STATUS
from legate.domain.attachments import Attachment, attachments_in
from legate.domain.errors import ConflictError, IntegrityError
from legate.domain.events import DomainEvent, SessionErased
from legate.domain.limits import Spend
from legate.domain.messages import Message, Request, Usage
from legate.domain.session import state as states
from legate.domain.session.accounts import MIXED
from legate.domain.session.contents import Content, Frame
from legate.domain.session.context import tokens_of
from legate.domain.session.deferred import DeferredCall
from legate.domain.session.events import (
    CancelRequested,
    ChildFinished,
    ContentStored,
    HistoryCompacted,
    ModelFailed,
    ModelRequested,
    ModelResponded,
    Path,
    PendingDecided,
    PendingEndorsed,
    PendingOpened,
    RunEvent,
    RunFinished,
    RunHeld,
    RunQueued,
    RunRefused,
    RunReleased,
    RunStarted,
    SessionAssigned,
    SessionCopied,
    SessionForked,
    SessionStarted,
    StateChanged,
    StepEvent,
    ToolCancelled,
    ToolDeferred,
    ToolDoubted,
    ToolFinished,
    ToolJoined,
    ToolRequested,
    ToolStarted,
    changes_in,
)
from legate.domain.session.refusals import Refusals
from legate.domain.session.run import Origin, Run, endorsed, may_decide, write_of
from legate.domain.session.state import Change, State, shared_scope
from legate.domain.session.unreported import UnreportedWrites
from legate.domain.values import Json

C = TypeVar("C", bound=Content)


class LastReply(NamedTuple):
    """The latest call of a model that had its tokens counted."""

    run: Run
    request: ModelRequested
    usage: Usage


class UncountedJob(NamedTuple):
    """A job that this process runs under the budgets at `scopes` of a `run`.

    `spent` gives what it has used that the run does not hold yet, and the same for the session.
    """

    run: Run
    scopes: list[Path]
    spent: Callable[[], tuple[Spend, Spend]]


@dataclass
class Session:
    """A session as its events leave it. Its commands are in `commands.py`."""

    started: SessionStarted | None = None
    copied: SessionCopied | None = None
    imported: bool = False
    erased: bool = False
    history: list[Message] = field(default_factory=list)
    contents: dict[str, Json] = field(default_factory=dict)
    run: Run | None = None
    last_reply: LastReply | None = None
    kept: list[Change] = field(default_factory=list)
    """An isolated session's changes to shared scopes, which only it sees."""
    queue: dict[str, RunQueued] = field(default_factory=dict)
    """The messages that wait their turn, oldest first."""
    withdrawn: set[str] = field(default_factory=set)
    doubted_tools: set[str] = field(default_factory=set)
    edited_tools: set[str] = field(default_factory=set)
    """The tools with a call that a person has changed: here, in a caller or in a task."""
    deferred: dict[str, DeferredCall] = field(default_factory=dict)
    """The calls of ended runs that still wait, or whose end the model has yet to learn."""
    unreported: UnreportedWrites = field(default_factory=UnreportedWrites)
    refusals: Refusals = field(default_factory=Refusals)
    since_resent: set[str] | None = None
    """The tools that have written since a message that may be a second copy of one that wrote."""
    has_links: bool = False
    """True once it has had a delegated task or a job."""
    tasks: dict[Path, "Session"] = field(default_factory=dict)
    """In a live run only, the linked sessions of its unfinished calls."""
    connections: dict[str, set[str]] = field(default_factory=dict)
    """For each MCP server, the connections that its calls were sent on."""
    _had_guest: bool = False
    _accounts: frozenset[str | None] = frozenset()
    jobs: dict[str, UncountedJob] = field(default_factory=dict)
    """In a live process only, the jobs that spend from its budgets."""
    screened: dict[int, dict[str, str]] = field(default_factory=dict)
    """For a message of the history, the text that each of these agents sees instead."""
    withheld: list[tuple[int, dict[str, tuple[str, ...]]]] = field(default_factory=list)
    """Where a turn began, and the earlier files that its tasks kept from each agent."""
    counted_jobs: dict[str, str] = field(default_factory=dict)
    """The jobs whose spend a check has recorded, each with the run that made the check."""
    _held_messages: dict[str, RunHeld] = field(default_factory=dict)
    _messages_in_doubt: set[str] = field(default_factory=set)
    _summaries: dict[tuple[str, str], HistoryCompacted] = field(default_factory=dict)
    _history_tokens: list[int] = field(default_factory=lambda: [0])
    _changed_since: list[Change] = field(default_factory=list)
    _spent_before: Spend = field(default_factory=Spend)
    _parsed: dict[str, Content] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The id that users know it by. Empty until it has started."""
        return self.started.name if self.started else ""

    @property
    def state(self) -> State:
        initial = self.started.state if self.started else {}
        return states.apply(self.run.state() if self.run else initial, self._changed_since)

    @property
    def spent(self) -> Spend:
        waiting = (call.deferred.spent for call in self.deferred.values())
        return reduce(Spend.plus, filter(None, waiting), self._spent_in_runs)

    @property
    def _spent_in_runs(self) -> Spend:
        return self._spent_before.plus(self.run.spent()) if self.run else self._spent_before

    @property
    def parent(self) -> str | None:
        """The stream id of the session that it is linked to. A copy has no parent."""
        return self.started.parent if self.started and not self.copied else None

    @property
    def is_guests(self) -> bool:
        """True if it has no user, and a guest began it or has written to it."""
        started = self.started
        return bool(started and started.user_id is None and (started.guest or self._had_guest))

    @property
    def account(self) -> str | None:
        """Whose consents its calls use, if not its user's. A call may outlive its sender's run."""
        return MIXED if len(self._accounts) > 1 else next(iter(self._accounts), None)

    @property
    def consenter(self) -> str | None:
        """The id under which its consents are kept. None is the operator."""
        return self.account or (self.started.user_id if self.started else None)

    @property
    def isolated(self) -> bool:
        return bool(self.copied or (self.started and self.started.isolated))

    @property
    def host(self) -> str | None:
        """What alone can run the session, as "plan ID". A copy has no host."""
        held = self.contents.get(self.run.blueprint) if self.run and not self.copied else None
        return held.get("host") if isinstance(held, dict) else None

    @property
    def open_run(self) -> Run | None:
        return self.run if self.run and not self.run.finished else None

    @property
    def guards_writes(self) -> bool:
        """A copy may be about to repeat what its source did, so its writes need approval."""
        allowed = isinstance(self.copied, SessionForked) and self.copied.allow_writes
        return self.copied is not None and not allowed

    @property
    def holds(self) -> list[RunHeld]:
        """What a restore has held: its run and queued messages. No run starts while any is."""
        own = [self.run.held] if self.run and self.run.held else []
        return [*own, *self._held_messages.values()]

    @property
    def pending(self) -> list[PendingOpened]:
        """The open requests of its calls: the open run's, and then the deferred ones."""
        return (self.open_run.pending if self.open_run else []) + self.earlier_pending

    @property
    def earlier_pending(self) -> list[PendingOpened]:
        return [each.pending for each in self.deferred.values() if each.pending]

    def require_open_run(self, run_id: str | None = None) -> Run:
        """The unfinished run. Raises if there is none, or if it is not the one with `run_id`."""
        if not (run := self.open_run) or run_id not in (None, run.id):
            raise ConflictError(f"session {self.name!r} has no unfinished run")
        return run

    def evolve(self, event: DomainEvent) -> None:
        if (changes := changes_in(event)) and self.isolated:
            self.kept += [change for change in changes if shared_scope(change.key)]
        match event:
            case PendingDecided():
                self._take_decision(event)
            case PendingEndorsed():
                self._take_endorsement(event)
            case StepEvent() if self.run and self.run.started.run_id == event.run_id:
                self._take_step(self.run, event)
            case RunQueued():
                self.queue[event.run_id] = event
            case RunRefused():
                self.queue.pop(event.run_id, None)
            case RunStarted():
                self.queue.pop(event.run_id, None)
                self._had_guest |= event.guest
                if not event.follows:
                    self._accounts |= {event.account}
                if event.above.is_resent:
                    self.since_resent = set(event.above.since_resent)
                self._take_notice(event)
                self.refusals.add(event.attachments)
                asked = Message(role="user", text=event.input, attachments=event.attachments)
                messages = self.history, [asked]
                state = states.apply(self.state, states.unshared(event.changes))
                self._spent_before, self._changed_since = self._spent_in_runs, []
                in_doubt = self._is_in_doubt(event)
                self.run = Run(
                    event, len(self.history), *messages, state, event.blueprint, self._summaries
                )
                self.run.cancel_requested = event.run_id in self.withdrawn
                self.run.in_doubt = in_doubt
                self.doubted_tools.update(event.above.doubted_tools)
                self.edited_tools.update(event.above.edited_tools)
            case CancelRequested() if event.run_id in self.queue:
                self.withdrawn.add(event.run_id)
                self._held_messages.pop(event.run_id, None)
            case RunHeld() if event.run_id in self.queue:
                self._held_messages[event.run_id] = event
            case RunReleased() if event.run_id in self.queue:
                self._held_messages.pop(event.run_id, None)
                self._messages_in_doubt.discard(event.run_id)
                if event.decision == "approved":
                    self._messages_in_doubt.add(event.run_id)
            case ToolCancelled() if event.id in self.deferred:
                self.deferred[event.id].cancelled = True
            case RunEvent() if self.run and self.run.id == event.run_id:
                self.run.evolve(event)
                if isinstance(event, RunFinished):
                    if event.screened:
                        self.screened[len(self.history)] = event.screened
                    self.history += self.run.expand(event.conversation)
                    self._keep_files(self.run, event)
                    self.unreported.end_run(self.run, event)
                    self.refusals.end_run()
                    if self.since_resent is not None:
                        self.since_resent |= {write.tool for write in self.run.writes()}
            case ContentStored():
                self.contents[event.digest] = event.value
            case SessionStarted():
                self.started, self.history = event, list(event.history)
                self.refusals.add(attachments_in(event.history))
            case SessionAssigned() if self.started:
                self.started = self.started.model_copy(update={"user_id": event.user_id})
                self._accounts = frozenset()
            case ToolDoubted():
                self.doubted_tools.add(event.tool)
                for call in self.deferred.values():
                    call.in_doubt |= call.is_sleep and call.origin.tool == event.tool
            case StateChanged():
                self._changed_since += states.unshared(event.changes)
            case SessionCopied():
                self.copied, self._spent_before, self.queue = event, Spend(), {}
                self._held_messages, self.doubted_tools = {}, set()
                self.deferred, self.unreported = {}, UnreportedWrites()
                self.imported |= not isinstance(event, SessionForked) or event.imported
                if self.run:
                    self.run.copied(event.blueprint if isinstance(event, SessionForked) else None)
            case SessionErased():
                self.erased = True

    def _is_in_doubt(self, started: RunStarted) -> bool:
        """True if the run may repeat lost writes, as by taking up a doubted run that failed."""
        last = self.run
        if started.follows and (call := self.deferred.get(started.follows.id)) and call.in_doubt:
            return True
        if last and last.in_doubt and not (last.finished and last.finished.status == "success"):
            return True
        return started.above.in_doubt or started.run_id in self._messages_in_doubt

    def _take_step(self, run: Run, event: StepEvent) -> None:
        step = run.take_step(event)
        self.unreported.take_step(run, step, event)
        if isinstance(event, ToolFinished) and event.spent and event.tool == CHECK_JOB_STATUS:
            self._count_job(event)
        if self.deferred and isinstance(event, ToolFinished):
            self._pass_on_changes(event)
        match step[0], event:
            case ToolRequested(server=str(server)), ToolFinished(connection=str(connection)):
                self.connections.setdefault(server, set()).add(connection)
        match event:
            case ModelRequested() | ToolRequested():
                pass
            case ModelResponded(reply=reply):
                if reply.usage.total_tokens and isinstance(step[0], ModelRequested):
                    self.last_reply = LastReply(run, step[0], reply.usage)
                if isinstance(step[0], ModelRequested):
                    self.refusals.take_reply(run, step[0])
            case ToolFinished():
                self.refusals.add(event.attachments)
                self.refusals.refused_in_tasks.update(event.refused)
                self.edited_tools.update(event.edited)
                if event.withheld:
                    self.withheld.append((run.history, event.withheld))
            case ModelFailed():
                self.refusals.take_failure(event)
            case ToolStarted(session=str()):
                self.has_links = True
            case ToolDeferred():
                self.deferred[event.id] = DeferredCall.of(run, event, self.history)
            case ChildFinished():
                self._keep_files(run, event)
            case ToolJoined() if joined := self.deferred.pop(event.id, None):
                step += (_moved(each, event) for each in joined.step[1:])
                asked = joined.input, joined.state, joined.attachments, joined.history
                run.origins[event.address] = Origin(joined.origin, *asked)
            case HistoryCompacted():
                self._summaries = self._summaries | {(event.agent, event.fallback): event}

    def _keep_files(self, run: Run, end: ChildFinished | RunFinished) -> None:
        for call in self.deferred.values():
            call.keep_files(run, end)

    def _pass_on_changes(self, finished: ToolFinished) -> None:
        """Let waiting calls see what their tool has noted since, such as that it has paid."""
        for call in self.deferred.values():
            if call.origin.tool == finished.tool:
                call.state = states.apply(call.state, states.unshared(finished.changes))

    def _count_job(self, check: ToolFinished) -> None:
        if isinstance(check.result, dict) and isinstance(job := check.result.get("job_id"), str):
            self.counted_jobs[job] = check.run_id

    def _take_decision(self, event: PendingDecided) -> None:
        """Find the call by its request's id, as another may have joined it meanwhile."""
        run, deferred = self.open_run, self.deferred.get(event.id)
        if deferred and may_decide(step := deferred.step, event):
            step.append(event)
        elif run and (step := next((s for s in run.steps.values() if may_decide(s, event)), [])):
            run.take_step(_moved(event, step[0]))
            run.stalls.pop(event.id, None)
        else:
            return
        if event.decision == "retried" and isinstance(step[0], ToolRequested):
            self.doubted_tools.discard(step[0].tool)
        if event.arguments is not None:
            self.edited_tools.add(write_of(step).tool)

    def _take_endorsement(self, event: PendingEndorsed) -> None:
        """Update the request in its step, which goes on waiting."""
        steps = [call.step for call in self.deferred.values()]
        for step in (*steps, *(self.open_run.steps.values() if self.open_run else ())):
            if isinstance(request := step[-1], PendingOpened) and request.id == event.id:
                step[-1] = endorsed(request, event.by, event.arguments)
                if event.arguments is not None:
                    self.edited_tools.add(request.tool)

    def _take_notice(self, started: RunStarted) -> None:
        files: list[Attachment] = []
        for id in started.reported:
            if not (call := self.deferred.pop(id, None)):
                continue
            if call.decision and "after_tool" not in started.screens:
                files += call.decision.attachments
            if call.is_unknown:
                self.unreported.add([write_of(call.step)], "answer", started.run_id)
            if call.deferred.spent:
                self._spent_before = self._spent_before.plus(call.deferred.spent)
        if started.notice:
            self.refusals.add(files)
            self.history.append(Message(role="user", text=started.notice, attachments=tuple(files)))

    def history_tokens(self) -> list[int]:
        """Running totals of tokens: item n is the size of the history's first n messages."""
        totals = self._history_tokens
        for message in self.history[len(totals) - 1 :]:
            totals.append(totals[-1] + tokens_of([message]))
        return totals

    def store(self, content: Content) -> list[DomainEvent]:
        self._parsed.setdefault(content.digest, content)
        if content.digest in self.contents:
            return []
        return [ContentStored(digest=content.digest, value=content.value)]

    def content(self, kind: type[C], digest: str) -> C:
        if not isinstance(parsed := self._parsed.get(digest), kind):
            try:
                parsed = self._parsed[digest] = kind.model_validate(self.contents[digest])
            except (KeyError, ValidationError):
                raise IntegrityError(
                    f"the session cites a {kind.__name__.lower()} that it does not hold, or that "
                    "a newer release wrote"
                ) from None
        return parsed

    def request(self, event: ModelRequested) -> Request:
        """The request behind an event of the latest run."""
        assert self.run
        return make_request(self.content(Frame, event.frame), self.run, event.messages)


def _moved(event: StepEvent, to: StepEvent) -> StepEvent:
    if (event.run_id, event.address) == (to.run_id, to.address):
        return event
    return event.model_copy(update={"run_id": to.run_id, "path": to.path, "ordinal": to.ordinal})


def make_request(frame: Frame, run: Run, parts: Iterable[tuple[int, int] | Message]) -> Request:
    return Request(
        model=frame.model,
        system=frame.system,
        messages=run.expand([*frame.examples, *parts]),
        tools=frame.tools,
        output_schema=frame.output_schema,
        temperature=frame.temperature,
        settings=frame.settings,
    )
