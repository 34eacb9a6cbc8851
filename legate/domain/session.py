"""The Session aggregate: a conversation, its state, and its latest run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from legate.domain import state as states
from legate.domain.events import (
    Blueprint,
    Content,
    ContentStored,
    DomainEvent,
    Frame,
    MessageAdded,
    ModelFailed,
    ModelRequested,
    ModelResponded,
    Parts,
    Path,
    RunFinished,
    RunStarted,
    SessionStarted,
    StepEvent,
    ToolFinished,
)
from legate.domain.messages import NO_USAGE, Message, Request, Usage
from legate.domain.state import Change, State
from legate.domain.values import Json

C = TypeVar("C", bound=Content)


@dataclass
class Run:
    """One turn. `messages` are the `history` earlier ones, then the run's own in log order."""

    started: RunStarted
    history: int
    messages: list[Message]
    initial_state: State
    steps: dict[Path, list[StepEvent]] = field(default_factory=dict)
    changes: dict[Path, tuple[Change, ...]] = field(default_factory=dict)
    usage: Usage = NO_USAGE
    finished: RunFinished | None = None

    def evolve(self, event: StepEvent) -> None:
        self.steps.setdefault(event.address, []).append(event)
        match event:
            case ModelResponded():
                self.messages.append(event.message)
                self.usage += event.reply.usage
            case ModelFailed():
                self.usage += event.usage
            case MessageAdded():
                self.messages.append(event.message)
            case ToolFinished():
                self.messages.append(event.message)
                if event.changes:
                    self.changes[event.address] = event.changes

    def state(self, before: Path | None = None) -> State:
        """The state at an address, or now. Branches merge in the order they were declared."""
        addresses = sorted(a for a in self.changes if before is None or a < before)
        if not addresses:
            return self.initial_state
        return states.apply(self.initial_state, (c for a in addresses for c in self.changes[a]))

    def expand(self, parts: Parts) -> list[Message]:
        messages: list[Message] = []
        for part in parts:
            messages += [part] if isinstance(part, Message) else self.messages[slice(*part)]
        return messages


@dataclass
class Session:
    started: SessionStarted | None = None
    history: list[Message] = field(default_factory=list)
    contents: dict[str, Json] = field(default_factory=dict)
    run: Run | None = None

    @property
    def state(self) -> State:
        if self.run:
            return self.run.state()
        return self.started.state if self.started else {}

    def evolve(self, event: DomainEvent) -> None:
        match event:
            case StepEvent() if self.run:
                self.run.evolve(event)
            case RunFinished() if self.run:
                self.run.finished = event
                self.history += self.run.expand(event.conversation)
            case RunStarted():
                messages = [*self.history, Message(role="user", text=event.input)]
                state = states.apply(self.state, event.changes)
                self.run = Run(event, len(self.history), messages, state)
            case ContentStored():
                self.contents[event.digest] = event.value
            case SessionStarted():
                self.started = event

    def store(self, content: Content) -> list[DomainEvent]:
        if content.digest in self.contents:
            return []
        return [ContentStored(digest=content.digest, value=content.value)]

    def content(self, kind: type[C], digest: str) -> C:
        return kind.model_validate(self.contents[digest])

    def blueprint(self, run: Run) -> Blueprint:
        return self.content(Blueprint, run.started.blueprint)

    def request(self, event: ModelRequested) -> Request:
        """The request behind an event of the latest run."""
        assert self.run
        return make_request(self.content(Frame, event.frame), self.run.expand(event.messages))


def make_request(frame: Frame, messages: Sequence[Message]) -> Request:
    return Request(
        model=frame.model,
        system=frame.system,
        messages=[*frame.examples, *messages],
        tools=frame.tools,
        output_schema=frame.output_schema,
        temperature=frame.temperature,
    )
