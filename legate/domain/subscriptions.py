"""The Subscription aggregate, and how far its deliveries have come."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import TOPICS, DomainEvent
from legate.domain.session import events as e
from legate.domain.validation import check_name, listed, unknown
from legate.domain.values import Count

_OF_A_SESSION = (e.SessionStarted, *e.WITHIN_A_SESSION)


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
    """How far deliveries have come: past the event at `stream` and `seq`.

    `name` is the subscription's id. Each event has the whole state, so only the latest is read.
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

    def add(
        self, name: str, id: str, url: str, events: Sequence[str], secret: str, agent: str | None
    ) -> list[DomainEvent]:
        """Subscribe a URL to event types. The name of a removed subscription may be used again."""
        check_name("subscription", name)
        if not (types := tuple(dict.fromkeys(listed(events)))):
            raise ConfigurationError("give at least one event type, such as run.finished")
        if wrong := [each for each in types if each not in event_types()]:
            raise ConfigurationError(unknown("event type", wrong[0], event_types()))
        if agent == "":
            raise ConfigurationError("a subscription's agent cannot be empty; leave it out for all")
        if self.active:
            raise ConflictError(f"there is already a subscription {name!r}")
        return [
            SubscriptionAdded(name=name, id=id, url=url, events=types, secret=secret, agent=agent)
        ]

    def remove(self, name: str, others: Iterable[str]) -> list[DomainEvent]:
        """End the subscription. If there is none, the error suggests a name from `others`."""
        if not self.active:
            raise NotFoundError(unknown("subscription", name, others))
        return [SubscriptionRemoved()]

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
        """Record why a delivery fails, unless that error is already the latest."""
        stalled = OutboxStalled(**self.progress.model_dump() | {"error": error})
        return [] if error == self.progress.error else [stalled]


def event_types() -> list[str]:
    """Return the event types that can be subscribed to. Other streams hold keys and secrets."""
    return [topic for topic, kind in TOPICS.items() if issubclass(kind, _OF_A_SESSION)]
