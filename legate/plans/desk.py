"""What the lifecycle needs of the application, which provides it."""

from contextlib import AbstractContextManager
from typing import Protocol

from legate.domain.change_plans import ChangePlan
from legate.domain.events import DomainEvent
from legate.domain.invariants import Invariant
from legate.domain.plan_events import SessionClosed
from legate.plans.workspace import Workspace


class Desk(Protocol):
    """One plan, in the hands of the only process that may change it."""

    @property
    def plan(self) -> ChangePlan: ...

    @property
    def workspace(self) -> Workspace: ...

    def record(self, *events: DomainEvent) -> None:
        """Masked, and on the disk when it returns."""
        ...

    def invariants(self) -> list[Invariant]:
        """Those of every scope that covers the plan."""
        ...

    def converse(self, session_id: str, task: str, may_write: bool) -> None:
        """Start the session or go on with it, until it ends or waits for a person."""
        ...

    def cancel(self, session_id: str) -> None: ...

    def outcome(self, session_id: str) -> SessionClosed | None:
        """None unless it has ended."""
        ...

    def holding_resources(self) -> AbstractContextManager[None]:
        """No other plan is applied to them, or rolled back, meanwhile."""
        ...

    def unsettled(self) -> AbstractContextManager[None]:
        """If the block does not end well, the next command calls `settle`."""
        ...
