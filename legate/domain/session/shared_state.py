"""The aggregate of a `user:` or an `app:` scope: state that sessions share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from legate.domain.events import DomainEvent, Erased
from legate.domain.session import state as states
from legate.domain.session.state import Change, State


class ScopeChanged(DomainEvent):
    """Changes to shared state, committed with their cause in the session of the stream `by`."""

    name: str
    by: str
    changes: tuple[Change, ...]
    clashes: tuple[str, ...] = ()


class UserStateChanged(ScopeChanged):
    topic = "user.state_changed"


class AppStateChanged(ScopeChanged):
    topic = "app.state_changed"


@dataclass
class Scope:
    """Keys keep their prefix. `changed_at` has the version that last changed each."""

    state: State = field(default_factory=dict)
    version: int = 0
    erased: bool = False
    changed_at: dict[str, int] = field(default_factory=dict)

    def evolve(self, event: DomainEvent) -> None:
        self.version += 1
        if isinstance(event, ScopeChanged):
            self.state = states.apply(self.state, event.changes)
            self.changed_at |= {change.key: self.version for change in event.changes}
        self.erased = isinstance(event, Erased)

    def clashes(self, changes: Sequence[Change]) -> tuple[str, ...]:
        """The keys where these would overwrite a change that they never saw."""
        blind = (
            change.key
            for change in changes
            if change.overwrites
            and change.seen is not None
            and change.seen < self.changed_at.get(change.key, 0)
        )
        return tuple(dict.fromkeys(blind))
