"""The interface of a queue backend."""

from typing import Protocol

from legate.application.queue.notifications import RunEventBus
from legate.application.results import Result, Ticket
from legate.domain.errors import StoreError


class QueueBackend(Protocol):
    """Brings a worker to each session that has work in the log, and waits for results.

    Its async methods run on the pool's loop.
    """

    @property
    def events(self) -> RunEventBus: ...

    @property
    def works(self) -> bool:
        """True if this process runs queued messages itself."""

    @property
    def room(self) -> int:
        """How many more messages it takes."""

    @property
    def failure(self) -> StoreError | None:
        """Why this process can take no more work, and must be started again."""

    def wake(self, ticket: Ticket) -> None:
        """A message has been queued."""

    async def resume(self, ticket: Ticket) -> None:
        """A suspended run can go on, so `result` is to wait for it again."""

    def attend(self, session_id: str) -> None:
        """A timer has given the session work, for which no client waits."""

    def withdraw(self, ticket: Ticket) -> None:
        """A queued message has been cancelled."""

    async def result(self, ticket: Ticket) -> Result | None:
        """Wait for the run to finish or be suspended. None means that it is still queued."""

    def sweep(self) -> None:
        """Look for work that nothing has announced. It blocks, and is called again and again."""

    def look_again(self) -> None:
        """Have the next sweep try the runs that could not go on before."""

    async def stop(self) -> None:
        """Take no more work."""
