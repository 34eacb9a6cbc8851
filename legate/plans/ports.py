"""The interface through which a plan's steps use the log and the agent."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Concatenate, ParamSpec, Protocol

from legate.domain.change_plan.aggregate import ChangePlan
from legate.domain.change_plan.events import PlanEvent, SessionClosed
from legate.domain.change_plan.invariants import Invariant
from legate.domain.limits import Spend
from legate.plans.workspace import Workspace

P = ParamSpec("P")
Command = Callable[Concatenate[ChangePlan, P], Sequence[PlanEvent]]


class UnitOfWork(Protocol):
    """A plan that this process has locked, with its sandboxes."""

    @property
    def plan(self) -> ChangePlan: ...

    @property
    def workspace(self) -> Workspace: ...

    def execute(self, command: Command[P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Run a domain command on the plan. Its events are masked, and synced to the disk."""

    def invariants(self) -> list[Invariant]:
        """Return the invariants of every scope that covers the plan."""

    def converse(self, session_id: str, task: str, may_write: bool) -> None:
        """Start or resume a session, and run it until it ends or waits for a person."""

    def outcome(self, session_id: str) -> SessionClosed | None:
        """Return how a session ended, or None if it has not."""

    def cancel_session(self) -> Spend:
        """Cancel the plan's open session, if it has one, and return what that has spent."""

    def stoppable(self) -> AbstractContextManager[None]:
        """Within the block, a request to stop cancels the open session and kills commands."""

    def raise_if_stopped(self) -> None:
        """Raise ConflictError if a stop has been requested since this command began."""

    def lock_resources(self) -> AbstractContextManager[None]:
        """Keep other plans from applying to the plan's resources, or rolling them back."""

    def recoverable(self) -> AbstractContextManager[None]:
        """Mark the plan for recovery until the block has ended without an error."""
