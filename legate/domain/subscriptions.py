"""The Subscription aggregate, and how far its deliveries have come."""

from dataclasses import dataclass

from legate.domain import events as e
from legate.domain.events import DomainEvent
from legate.domain.values import Count

_OF_A_SESSION = (e.RunEvent, e.SessionStarted, e.SessionCopied, e.StateChanged, e.ScopeClashed)


class SubscriptionAdded(DomainEvent):
    """`secret` is `ENV:NAME` or a credential's name. `id` differs when a name is used again."""

    topic = "subscription.added"
    name: str
    id: str
    url: str
    events: tuple[str, ...]
    secret: str
    agent: str | None = None


class SubscriptionRemoved(DomainEvent):
    topic = "subscription.removed"


class Progress(DomainEvent):
    """The event at `stream` and `seq` is the last that the subscription of the id `name` is past.

    Each has the whole state, so only the latest of a long stream need be read.
    """

    name: str
    stream: str
    seq: Count
    delivered: Count = 0
    error: str | None = None


class OutboxAdvanced(Progress):
    topic = "outbox.advanced"


class OutboxStalled(Progress):
    topic = "outbox.stalled"


@dataclass
class Subscription:
    active: SubscriptionAdded | None = None

    def evolve(self, event: DomainEvent) -> None:
        self.active = event if isinstance(event, SubscriptionAdded) else None


@dataclass
class Outbox:
    progress: Progress

    def evolve(self, event: DomainEvent) -> None:
        assert isinstance(event, Progress)
        self.progress = event

    def advance(self, stream: str, seq: int, delivered: bool = True) -> OutboxAdvanced:
        count = self.progress.delivered + delivered
        return OutboxAdvanced(name=self.progress.name, stream=stream, seq=seq, delivered=count)

    def stall(self, error: str) -> list[DomainEvent]:
        """A receiver that goes on failing in one way adds nothing more to the log."""
        stalled = OutboxStalled(**self.progress.model_dump() | {"error": error})
        return [] if error == self.progress.error else [stalled]


def event_types() -> list[str]:
    """Those that can be subscribed to. Other streams hold keys and secrets."""
    return [topic for topic, kind in e.TOPICS.items() if issubclass(kind, _OF_A_SESSION)]
