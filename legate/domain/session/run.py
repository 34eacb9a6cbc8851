"""One turn of a session, as its events leave it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from legate.domain.attachments import Attachment
from legate.domain.errors import InvalidPrefixError, SerializationError
from legate.domain.limits import Spend
from legate.domain.messages import NO_USAGE, Message, Usage, total_of
from legate.domain.session import state as states
from legate.domain.session.events import (
    LETS_RUN,
    CancelRequested,
    ChildStarted,
    ContextAssembled,
    HistoryCompacted,
    MessageAdded,
    MeteredEvent,
    ModelFailed,
    ModelRequested,
    ModelResponded,
    Path,
    PendingDecided,
    PendingOpened,
    RunEvent,
    RunFinished,
    RunHeld,
    RunReleased,
    RunResumed,
    RunStalled,
    RunStarted,
    RunSuspended,
    StepEvent,
    ToolDeferred,
    ToolFinished,
    ToolJoined,
    ToolRequested,
    ToolStarted,
    changes_in,
)
from legate.domain.session.state import Change, State
from legate.domain.values import Json

Step = list[StepEvent]
"""The events at one address."""

_UNFINISHED = (
    *(ModelRequested, ToolRequested, ToolStarted, ToolJoined, ToolDeferred),
    *(PendingOpened, PendingDecided),
)


class Write(NamedTuple):
    """A write that was made. One in a linked session is known only by its tool."""

    tool: str
    arguments: Json = None


class Origin(NamedTuple):
    """The request that first asked for a call, with the input and the state that it was for."""

    request: ToolRequested
    input: str
    state: State
    attachments: tuple[Attachment, ...]
    history: int
    """How many of the session's messages came before its turn."""


def is_within(address: Path, scope: Path) -> bool:
    return address[: len(scope)] == scope


def comes_before(one: Path, other: Path) -> bool:
    """An address alternates ordinals and branches. No branch comes before its sibling."""
    for index, (key, other_key) in enumerate(zip(one, other, strict=False)):
        if key != other_key:
            return index % 2 == 0 and int(key) < int(other_key)
    return False


def has_outcome(step: Step) -> bool:
    return bool(step) and not isinstance(step[-1], _UNFINISHED)


def may_have_run(step: Step) -> bool:
    """Whether a call's tool was ever let run. One that waits from the start was not."""
    ran = running = False
    for event in step:
        if isinstance(event, PendingOpened):
            ran, running = ran or event.begun or event.kind == "unknown_outcome", False
        running |= isinstance(event, ToolRequested | ToolStarted)
    return ran or running


def request_of(step: Step) -> PendingOpened | None:
    """The latest request that a call has opened."""
    return next((each for each in reversed(step) if isinstance(each, PendingOpened)), None)


def edit_of(step: Step) -> dict[str, Json] | None:
    """The arguments that a person has put in place of the model's, if any."""
    for event in reversed(step):
        match event:
            case PendingDecided(arguments=dict(given)) | ToolFinished(arguments=dict(given)):
                return None if given == getattr(step[0], "arguments", None) else given
            case PendingOpened(arguments=dict(given), original_arguments=dict()):
                return given
            case PendingOpened():
                break
    return None


def write_of(step: Step) -> Write:
    """A call as it was really made."""
    call, edit = step[0], edit_of(step)
    assert isinstance(call, ToolRequested)
    return Write(call.tool, call.arguments if edit is None else edit)


def endorsed(request: PendingOpened, by: str, arguments: dict[str, Json] | None) -> PendingOpened:
    """The request as it stands after one more approval."""
    if arguments is None or arguments == request.arguments:
        return request.model_copy(update={"approved_by": (*request.approved_by, by)})
    first = request.arguments if request.original_arguments is None else request.original_arguments
    changed = {
        "arguments": arguments,
        "original_arguments": None if first == arguments else first,
        "approved_by": (by,),
        "revision": request.revision + 1,
    }
    return request.model_copy(update=changed)


def may_decide(step: Step, decided: PendingDecided) -> bool:
    """False if a decision crossed with the end of its call. A denial overrules an approval."""
    match step:
        case [*_, PendingOpened(id=decided.id)]:
            return True
        case [*_, PendingDecided(id=decided.id, decision=earlier)]:
            return earlier in LETS_RUN and decided.decision == "denied"
    return False


def writes_of(step: Step) -> list[Write]:
    """The writes that a finished call made."""
    match step:
        case [*_, ToolFinished(wrote=[_, *_] as tools)]:
            return [Write(tool) for tool in tools]
        case [
            ToolRequested(effect="write"),
            *_,
            ToolFinished(status="success", given_by=None | "person"),
        ]:
            return [write_of(step)]
        case [ToolRequested(), *_, ToolFinished(status="success", keyed=True)]:
            return [write_of(step)]
        case [ToolRequested(effect="write" | "idempotent"), *_, end] if is_unstored(end):
            return [write_of(step)]
    return []


def is_unstored(end: StepEvent) -> bool:
    """True for a call whose tool ran, and failed only on a value that the log cannot take."""
    if not (isinstance(end, ToolFinished) and end.status == "error" and not end.given_by):
        return False
    return end.error_class in (SerializationError.__name__, InvalidPrefixError.__name__)


def _may_have_written(step: Step) -> bool:
    match step:
        case [*_, ToolFinished(status="refused") | ToolFinished(given_by="callback" | "source")]:
            return False
        case [
            *_,
            PendingOpened() | PendingDecided(),
            ToolDeferred(),
            ToolFinished(status="deferred"),
        ]:
            return False
        case [ToolRequested(effect="write" | "idempotent"), *_]:
            return True
    return any(isinstance(event, ToolStarted) and event.session for event in step)


@dataclass
class Run:
    """Its messages are the first `history` of the session's `earlier`, then its `own` in log order.

    `summaries` are each agent's as the run began. `inherited` has, for each copy that the run has
    been through, the addresses that it held then and the blueprint behind them. `under_way`
    has, in a live run only, what calls are using that their events may not show.

    A run that is `in_doubt` may have made writes that a rewound log has lost. `retried` has the
    calls that a person has since said to make.
    """

    started: RunStarted
    history: int
    earlier: list[Message]
    own: list[Message]
    initial_state: State
    blueprint: str
    summaries: Mapping[tuple[str, str], HistoryCompacted]
    """By agent, and by the fallback model that a summary is for, if any."""
    steps: dict[Path, Step] = field(default_factory=dict)
    changes: dict[Path, tuple[Change, ...]] = field(default_factory=dict)
    inherited: list[tuple[frozenset[Path], str]] = field(default_factory=list)
    usages: list[Usage] = field(default_factory=list)
    under_way: dict[Path, Callable[[], Spend]] = field(default_factory=dict)
    origins: dict[Path, Origin] = field(default_factory=dict)
    """For each call that joined a deferred one, where it was first asked for."""
    copied_edits: dict[Path, dict[str, Json]] = field(default_factory=dict)
    """In a copy, the edited arguments of the calls that were running."""
    stalls: dict[str, RunStalled] = field(default_factory=dict)
    epoch: int = 1
    claimed: bool = True
    active_ms: int = 0
    children_ms: dict[Path, int] = field(default_factory=dict)
    cancel_requested: bool = False
    held: RunHeld | None = None
    released: bool = False
    in_doubt: bool = False
    retried: set[Path] = field(default_factory=set)
    suspended: RunSuspended | None = None
    finished: RunFinished | None = None

    @property
    def id(self) -> str:
        return self.started.run_id

    @property
    def stands_alone(self) -> bool:
        """True if, in a linked session, no call of the parent's waits for it."""
        return self.started.above.job or self.started.follows is not None

    @property
    def is_writing(self) -> bool:
        """True if a call that changes the world has begun, and has no outcome."""
        return any(
            isinstance(step[-1], ToolRequested | ToolStarted) and _may_have_written(step)
            for step in self.steps.values()
        )

    @property
    def begun_writes(self) -> list[str]:
        """The tools of its own writes that have begun, and have no outcome."""
        return [
            call.tool
            for call, *rest in self.steps.values()
            if isinstance(call, ToolRequested) and call.effect == "write"
            if not rest or (isinstance(rest[-1], ToolStarted) and not rest[-1].session)
        ]

    @property
    def messages(self) -> list[Message]:
        return self.expand([(0, self.history + len(self.own))])

    @property
    def usage(self) -> Usage:
        return total_of(self.usages)

    @property
    def pending(self) -> list[PendingOpened]:
        last = (step[-1] for _, step in sorted(self.steps.items()))
        return [event for event in last if isinstance(event, PendingOpened)]

    @property
    def requests(self) -> list[PendingOpened]:
        """Those of its `pending` waits that are for a person."""
        return [each for each in self.pending if each.kind != "sleep"]

    @property
    def is_asleep(self) -> bool:
        """True if it waits only for its own sleeps to end."""
        return bool(self.pending) and not (self.requests or self.awaited)

    @property
    def decided(self) -> list[PendingOpened]:
        """The requests whose calls were let run or found to have succeeded, and have not ended."""
        requests = (
            request_of(step)
            for step in self.steps.values()
            if isinstance(last := step[-1], PendingDecided) and last.error is None
            if last.decision in (*LETS_RUN, "resolved", "settled")
        )
        return list(filter(None, requests))

    @property
    def awaited(self) -> dict[str, Path]:
        """The linked sessions whose answers the run waits for, and their calls."""
        last = (step[-1] for _, step in sorted(self.steps.items()))
        return {e.session: e.address for e in last if isinstance(e, ToolStarted) and e.session}

    @property
    def abandoned(self) -> list[str]:
        """The linked sessions whose calls were stopped, and not deferred."""
        return [
            event.session
            for address, step in self.steps.items()
            if isinstance(end := step[-1], ToolFinished)
            and end.stopped
            and end.status != "deferred"
            for event in step
            if isinstance(event, ToolStarted) and event.session and not self.is_inherited(address)
        ]

    @property
    def has_decisions(self) -> bool:
        """Whether a person has decided something that the run has yet to act on."""
        decided = (isinstance(step[-1], PendingDecided) for step in self.steps.values())
        return self.released or any(decided)

    def evolve(self, event: RunEvent) -> None:
        match event:
            case RunFinished():
                self.finished, self.suspended, self.held, self.stalls = event, None, None, {}
            case RunStalled():
                self.stalls[event.id] = event
            case RunSuspended():
                self.suspended, self.active_ms = event, event.active_ms
                self.children_ms = dict(event.children_ms)
            case RunResumed():
                self.suspended, self.epoch, self.claimed = None, event.epoch, True
                self.released, self.stalls = False, {}
            case CancelRequested():
                self.cancel_requested, self.held = True, None
            case RunHeld():
                self.held, self.in_doubt, self.retried = event, True, set()
            case RunReleased():
                self.held, self.released = None, True
                self.in_doubt = event.decision != "retried"

    def copied(self, blueprint: str | None) -> None:
        """In a copy, claims and requests lapse. Only a call that may have run stays open."""
        for address, step in list(self.steps.items()):
            if not has_outcome(step):
                edit = self.edit_at(address)
                del self.steps[address]
                if isinstance(step[0], ToolRequested) and may_have_run(step):
                    self.steps[address] = step[:1]
                    if edit is not None:
                        self.copied_edits[address] = edit
        self.inherited.append((frozenset(self.steps), self.blueprint))
        self.blueprint = blueprint or self.blueprint
        self.usages, self.active_ms, self.children_ms = [], 0, {}
        self.cancel_requested, self.suspended, self.claimed = False, None, False
        self.held, self.released, self.in_doubt, self.stalls = None, False, False, {}

    def edit_at(self, address: Path) -> dict[str, Json] | None:
        """The arguments that a person has given the call at an address, if any."""
        step = self.steps.get(address, [])
        return edit_of(step) if request_of(step) else self.copied_edits.get(address)

    def blueprint_at(self, address: Path) -> str:
        return next((old for held, old in self.inherited if address in held), self.blueprint)

    def is_inherited(self, address: Path) -> bool:
        return any(address in held for held, _ in self.inherited)

    def state(self, before: Path | None = None) -> State:
        """The state at an address, or now. Branches merge in the order they were declared."""
        if not (addresses := self.changed_at(before)):
            return self.initial_state
        return states.apply(self.initial_state, (c for a in addresses for c in self.changes[a]))

    def changed_at(self, before: Path | None) -> list[Path]:
        """Where the run has changed state, in any scope."""
        return sorted(a for a in self.changes if before is None or comes_before(a, before))

    def may_have_written(self, scope: Path = ()) -> bool:
        """Whether a call within the scope may have changed the world, itself or by a linked one."""
        return any(_may_have_written(step) for a, step in self.steps.items() if is_within(a, scope))

    def writes(self, scope: Path = ()) -> list[Write]:
        """The writes that calls within the scope have made, themselves or in linked sessions."""
        steps = (step for address, step in self.steps.items() if is_within(address, scope))
        return [write for step in steps for write in writes_of(step)]

    def hidden_writes(self) -> list[Write]:
        """The writes of children and tasks whose work no successful call has reported."""
        ends = {a: end for a, s in self.steps.items() if isinstance(end := s[-1], ToolFinished)}
        reports = [a for a, end in ends.items() if end.status == "success" and not end.child]
        return [
            write
            for address, end in ends.items()
            if (end.child or end.stopped) and not any(is_within(address, a) for a in reports)
            for write in writes_of(self.steps[address])
        ]

    def call_before(self, event: StepEvent) -> Step:
        """The latest call on an event's path, which for an `after_tool` callback is its own."""
        steps = (self.steps.get((*event.path, n), []) for n in range(event.ordinal - 1, 0, -1))
        return next((step for step in steps if step and isinstance(step[0], ToolRequested)), [])

    def outcomes(self, scope: Path = ()) -> list[ToolFinished]:
        """The outcomes of the calls within the scope, in order."""
        ends = (
            step[-1] for address, step in sorted(self.steps.items()) if is_within(address, scope)
        )
        return [end for end in ends if isinstance(end, ToolFinished)]

    def edited_tools(self, scope: Path = ()) -> tuple[str, ...]:
        """The tools that ran with a person's arguments within the scope, or in its tasks."""
        ends = self.outcomes(scope)
        own = {end.tool for end in ends if end.arguments is not None}
        return tuple(sorted(own.union(*(end.edited for end in ends))))

    def deferred(self, scope: Path = ()) -> list[ToolFinished]:
        """The outcomes of the calls within the scope that go on waiting."""
        return [end for end in self.outcomes(scope) if end.status == "deferred"]

    def clashes(self, split: Path) -> tuple[str, ...]:
        """The keys that a branch of a split overwrites, and that an earlier branch changed."""
        first_branch: dict[str, int | str] = {}
        keys = []
        for address in sorted(a for a in self.changes if is_within(a, split)):
            branch = address[len(split)]
            for change in self.changes[address]:
                if first_branch.setdefault(change.key, branch) != branch and change.overwrites:
                    keys.append(change.key)
        return tuple(dict.fromkeys(keys))

    def overwritten(self, call: Path, changes: Iterable[Change]) -> tuple[str, ...]:
        """The session's keys that a call overwrites, and that changed while it waited."""
        if call not in self.origins:
            return ()
        then, now = self.origins[call].state, self.state(call)
        keys = (each.key for each in changes if each.overwrites)
        return tuple(dict.fromkeys(key for key in keys if then.get(key) != now.get(key)))

    def spent(self, scope: Path = ()) -> Spend:
        """What the paths within a scope have used, their linked sessions and nested runs too."""
        calls, usages, others = 0, [], []
        under_way = self.under_way.copy()  # A nested run may read this from another thread.
        for address in self.steps | under_way:
            if not is_within(address, scope) or self.is_inherited(address):
                continue
            match self.steps.get(address):
                # An approval rule's. A request that comes after a join was counted in its own run.
                case [_, PendingOpened(spent=Spend() as by_rule), *_]:
                    others.append(by_rule)
            if address in under_way:
                others.append(under_way[address]())
                continue
            for event in self.steps[address]:
                match event:
                    case ModelRequested():
                        calls += 1
                    case ModelResponded() | ModelFailed():
                        usages.append(event.usage)
                    case PendingOpened():
                        pass
                    case (
                        ToolFinished(spent=Spend() as linked)
                        | MeteredEvent(spent=Spend() as linked)
                    ):
                        others.append(linked)
        return reduce(Spend.plus, others, Spend.of(calls, total_of(usages)))

    def expand(self, parts: Iterable[tuple[int, int] | Message]) -> list[Message]:
        """A long history, which comes first, is copied only once."""
        messages: list[Message] = []
        for part in parts:
            if isinstance(part, Message):
                messages.append(part)
                continue
            start, stop = part
            if messages:
                messages += self.earlier[start : min(stop, self.history)]
            else:
                messages = self.earlier[start : min(stop, self.history)]
            messages += self.own[max(start - self.history, 0) : max(stop - self.history, 0)]
        return messages

    def take_step(self, event: StepEvent) -> Step:
        """Gives all that is at the event's address."""
        (step := self.steps.setdefault(event.address, [])).append(event)
        if changes := changes_in(event):
            self.changes[event.address] = states.unshared(changes)
        match event:
            case ModelResponded():
                self.own.append(event.message)
                self.usages.append(event.reply.usage)
            case ModelRequested() | ToolRequested():
                pass
            case ToolFinished():
                self.own.append(event.message)
                if event.usage is not NO_USAGE:
                    self.usages.append(event.usage)
            case MessageAdded() | ChildStarted(input=str()):
                self.own.append(event.message)
            case PendingDecided(decision="retried"):
                self.retried.add(event.address)
            case PendingOpened(spent=Spend()):
                self.usages.append(event.usage)
                self.under_way.pop(event.address, None)  # The tool's own count starts from nothing.
            case ModelFailed() | MeteredEvent(spent=Spend()):
                self.usages.append(event.usage)
            case ContextAssembled(fragments=[_, *_]):
                self.own.append(event.message)
        return step
