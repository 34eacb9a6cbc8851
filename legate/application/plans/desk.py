"""Holding a plan: its lock, its stream and its sandbox, and mending what a crash left of it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property

from legate.application.actors import acting_as
from legate.application.binding import find_credential, using, values_of
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.finding import read_session
from legate.application.keeping import append, holding
from legate.application.plans.hosting import Host, outcome_of
from legate.application.plans.invariants import covering
from legate.application.plans.reading import find_plan
from legate.application.plans.registry import private_paths, sandboxes
from legate.application.recording import OnEvent
from legate.application.running import Runner
from legate.domain.change_plans import ChangePlan
from legate.domain.errors import ConflictError, LegateError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.invariants import Invariant
from legate.domain.plan_events import PlanCreated, SessionClosed
from legate.plans import applying
from legate.plans.sandboxes.base import Surroundings
from legate.plans.workspace import Workspace
from legate.store.locks import Busy
from legate.store.stream import Stream

_logger = logging.getLogger("legate")


class PlanDesk:
    def __init__(
        self, runner: Runner, stream: Stream[ChangePlan], on_event: OnEvent | None
    ) -> None:
        self.stream = stream
        self.plan = stream.aggregate
        self._runner = runner
        self._core = runner.core
        self._on_event = on_event
        self._hosts: dict[bool, Host] = {}

    @cached_property
    def workspace(self) -> Workspace:
        sandboxes(self._core).mkdir(mode=0o700, parents=True, exist_ok=True)
        return workspace_of(self._core, self.plan.created)

    def record(self, *events: DomainEvent) -> None:
        append(self._core, (self.stream, events))

    def invariants(self) -> list[Invariant]:
        return covering(self._core.log, self.plan.created)

    def converse(self, session_id: str, task: str, may_write: bool) -> None:
        if may_write not in self._hosts:
            self._hosts[may_write] = Host(self._runner, self.plan, self.workspace, may_write)
        run_blocking(self._hosts[may_write].converse(session_id, task, self._on_event))

    def cancel(self, session_id: str) -> None:
        with suppress(ConflictError):
            run_blocking(self._runner.cancel(session_id))

    def outcome(self, session_id: str) -> SessionClosed | None:
        return outcome_of(read_session(self._core.log, session_id), self.plan)

    def holding_resources(self) -> AbstractContextManager[None]:
        places = sorted({each.location for each in self.plan.created.resources})
        return holding(self._core.log, [("resource", place) for place in places])

    @contextmanager
    def unsettled(self) -> Iterator[None]:
        self.workspace  # noqa: B018  Its folder is to be private.
        marker = sandboxes(self._core) / "unsettled" / self.plan.id
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        yield
        marker.unlink()

    def close(self) -> None:
        for host in self._hosts.values():
            run_blocking(host.stop())


@contextmanager
def at_desk(
    runner: Runner, reference: str, on_event: OnEvent | None = None, wait: bool = False
) -> Iterator[PlanDesk]:
    stream = find_plan(runner.core.log, reference)
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(runner.core.log, [("plan", stream.aggregate.id)], wait))
        except Busy:
            raise Locked(
                f"plan {stream.aggregate.id} is locked: another command is at work on it"
            ) from None
        stream.refresh()
        if stream.aggregate.erased:
            raise NotFoundError(f"plan {stream.aggregate.id} has been erased")
        desk = PlanDesk(runner, stream, on_event)
        stack.callback(desk.close)
        yield desk


class Locked(ConflictError):
    pass


def settle_all(runner: Runner) -> None:
    """Complete or undo what a process on this machine died in the middle of."""
    for marker in sandboxes(runner.core).glob("unsettled/*"):
        try:
            with acting_as("recovery"), at_desk(runner, marker.name) as desk:
                before = desk.plan.status
                with desk.holding_resources(), desk.unsettled():
                    applying.settle(desk)
                if desk.plan.status != before:
                    outcome = desk.plan.error or f"it is now {desk.plan.status.replace('_', ' ')}"
                    _logger.warning("plan %s had been cut short: %s", marker.name, outcome)
        except (Locked, NotFoundError):  # It is alive, or of another store that has this home.
            continue
        except (LegateError, OSError) as error:
            _logger.warning("plan %s was cut short, and is not mended: %s", marker.name, error)


def workspace_of(core: Core, plan: PlanCreated) -> Workspace:
    def secrets(name: str) -> Mapping[str, str]:
        mask = core.masker()
        with using(name, mask):
            return values_of(core, find_credential(core.keyring.registry(), name), mask)

    around = Surroundings(plan.name, plan.order.goal, private_paths(core), secrets)
    return Workspace(plan, sandboxes(core) / plan.name, around)
