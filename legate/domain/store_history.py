"""What has happened to the store itself: going back to an earlier point, and losing events."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from legate.domain.events import DomainEvent
from legate.domain.values import Count

NAME = "store"


class StoreRewound(DomainEvent):
    """The store was found at an earlier `position`, and what was unfinished there was held.

    It was `restored` from a backup or failed over, or else its log has lost its end. Each rewind
    begins a higher `generation`.
    """

    topic = "store.rewound"
    name: str
    position: Count
    generation: Count
    restored: bool = False


class LossNoticed(DomainEvent):
    """The store had `acknowledged` so many events before it was rewound to `position`."""

    topic = "store.loss_noticed"
    position: Count
    acknowledged: Count

    @property
    def text(self) -> str:
        lost = self.acknowledged - self.position
        if lost <= 0:
            return f"its event {self.acknowledged:,} is not the one that it had acknowledged"
        events = "1 event" if lost == 1 else f"{lost:,} events"
        return f"it lacks {events} that it had acknowledged, after its event {self.position:,}"


class LossAccepted(DomainEvent):
    """The event's actor accepts every loss that was noticed before, or that a restore made."""

    topic = "store.loss_accepted"
    reason: str = ""


class Missing(NamedTuple):
    """An event that was acknowledged in a generation, and is not in the log."""

    generation: int
    position: int


@dataclass
class StoreHistory:
    """`losses` are those that no one has accepted."""

    rewinds: list[StoreRewound] = field(default_factory=list)
    losses: list[LossNoticed] = field(default_factory=list)
    _noticed: list[Missing] = field(default_factory=list)

    @property
    def generation(self) -> int:
        return self.rewinds[-1].generation if self.rewinds else 0

    def evolve(self, event: DomainEvent) -> None:
        match event:
            case StoreRewound():
                self.rewinds.append(event)
            case LossNoticed():
                self.losses.append(event)
                self._noticed.append(Missing(self.generation, event.acknowledged))
            case LossAccepted():
                self.losses = []

    def notice(
        self, position: int, restored: bool, missing: Sequence[Missing]
    ) -> list[DomainEvent]:
        """What to record of a store that is found at `position`.

        Each machine knows only what it has acknowledged itself, so one that comes late may find
        the rewind recorded, but not the loss.
        """
        news = [each for each in missing if not self._has_noticed(each)]
        events: list[DomainEvent] = []
        if restored or any(each.generation >= self.generation for each in news):
            generation = max([self.generation, *(each.generation for each in news)]) + 1
            events.append(
                StoreRewound(name=NAME, position=position, generation=generation, restored=restored)
            )
        elif news:
            oldest = min(each.generation for each in news)
            position = next(each.position for each in self.rewinds if each.generation > oldest)
        if news:
            acknowledged = max(each.position for each in news)
            events.append(LossNoticed(position=position, acknowledged=acknowledged))
        return events

    def _has_noticed(self, missing: Missing) -> bool:
        return any(
            known.generation > missing.generation and known.position >= missing.position
            for known in self._noticed
        )
