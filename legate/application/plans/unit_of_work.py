"""Lock a plan for one command, and recover plans whose command was interrupted."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property

from legate.application.actors import acting_as
from legate.application.context import AppContext
from legate.application.credentials.resolver import using, values_of
from legate.application.plans import receipts
from legate.application.plans.agent_runner import Host, is_namesake, outcome_of
from legate.application.plans.invariants import covering
from legate.application.plans.markers import markers
from legate.application.plans.queries import find_plan, plan_ref
from legate.application.plans.stopping import StopSignal
from legate.application.repositories.resources import private_paths, sandboxes
from legate.application.repositories.sessions import read_outline, read_session
from legate.application.results import OnEvent
from legate.application.runs.runner import Runner
from legate.application.sync import entered, run_blocking
from legate.domain.change_plan import commands
from legate.domain.change_plan.aggregate import ChangePlan
from legate.domain.change_plan.events import PlanCreated, SessionClosed
from legate.domain.change_plan.invariants import Invariant
from legate.domain.errors import ConflictError, LegateError, NotFoundError
from legate.domain.limits import Spend
from legate.plans import apply
from legate.plans.ports import Command, P
from legate.plans.sandboxes.base import Surroundings
from legate.plans.workspace import Workspace
from legate.store.locks import Busy
from legate.store.stream import Stream

_logger = logging.getLogger("legate")


class PlanLocked(ConflictError):
    """Another command is working on the plan."""


class PlanUnitOfWork:
    """Implements `legate.plans.ports.UnitOfWork` with the log and the runner."""

    def __init__(
        self,
        ctx: AppContext,
        runner: Runner,
        stream: Stream[ChangePlan],
        stop: StopSignal,
        on_event: OnEvent | None,
    ) -> None:
        self.stream = stream
        self.plan = stream.aggregate
        self._ctx = ctx
        self._runner = runner
        self._stop = stop
        self._on_event = on_event
        self._hosts: dict[bool, Host] = {}

    @cached_property
    def workspace(self) -> Workspace:
        sandboxes(self._ctx).mkdir(mode=0o700, parents=True, exist_ok=True)
        return workspace_of(self._ctx, self.plan.created)

    def execute(self, command: Command[P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._ctx.execute_masked(self.stream, lambda plan: command(plan, *args, **kwargs))

    def invariants(self) -> list[Invariant]:
        return covering(self._ctx.log, self.plan.created)

    def converse(self, session_id: str, task: str, may_write: bool) -> None:
        if may_write not in self._hosts:
            self._hosts[may_write] = Host(self._runner, self.plan, self.workspace, may_write)
        run_blocking(self._hosts[may_write].converse(session_id, task, self._on_event))

    def outcome(self, session_id: str) -> SessionClosed | None:
        return outcome_of(read_session(self._ctx.log, session_id), self.plan)

    def cancel_session(self) -> Spend:
        log, attempt = self._ctx.log, self.plan.under_way
        if not attempt or is_namesake(read_outline(log, attempt.opened.session), self.plan):
            return Spend()
        with suppress(ConflictError):
            run_blocking(self._runner.cancel(attempt.opened.session))
        return (self.outcome(attempt.opened.session) or SessionClosed()).spent

    def stoppable(self) -> AbstractContextManager[None]:
        workspace = self.workspace

        def interrupt() -> None:
            self.cancel_session()  # First, or the agent would go on from its killed command.
            workspace.stop_calls()

        return self._stop.watching(interrupt)

    def raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise ConflictError("the step was stopped on request")

    def lost_ending(self) -> str | None:
        """Say how the plan ended, if the log has lost that in a restore."""
        return receipts.lost_ending(self._ctx.settings, self.plan.id, self.plan.status)

    @contextmanager
    def lock_resources(self) -> Iterator[None]:
        with ExitStack() as stack:
            for place in sorted({each.location for each in self.plan.created.resources}):
                stack.enter_context(entered(self._ctx.log.locks.hold(("resource", place))))
            yield

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        marker = markers(self._ctx.settings) / self.plan.id
        sandboxes(self._ctx).mkdir(mode=0o700, parents=True, exist_ok=True)
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        yield
        receipts.write(self._ctx.settings, self.plan.id, self.plan.status)
        marker.unlink()

    def close(self) -> None:
        for host in self._hosts.values():
            run_blocking(host.stop())


@contextmanager
def lock_plan(
    ctx: AppContext,
    runner: Runner,
    reference: str,
    on_event: OnEvent | None = None,
    wait: bool = False,
) -> Iterator[PlanUnitOfWork]:
    """Lock a plan and load it. Unless told to `wait`, raises PlanLocked if it is in use."""
    stream = find_plan(ctx.log, reference)
    id, stop = stream.aggregate.id, StopSignal(ctx.log, stream)
    with ExitStack() as stack:
        try:
            stack.enter_context(entered(ctx.log.locks.hold(("plan", id), wait)))
        except Busy:
            raise PlanLocked(f"plan {id} is locked: another command is at work on it") from None
        stream.refresh()
        if stream.aggregate.erased:
            raise NotFoundError(f"plan {id} has been erased")
        uow = PlanUnitOfWork(ctx, runner, stream, stop, on_event)
        stack.callback(uow.close)
        yield uow


def recover_plans(ctx: AppContext, runner: Runner, others: Iterable[str] = ()) -> list[str]:
    """Complete what dead processes on this machine left of plans, and these `others`.

    Returns the ids of the plans that it found.
    """
    found = []
    for id in sorted({*others, *(marker.name for marker in markers(ctx.settings).glob("*"))}):
        try:
            with acting_as("recovery"), lock_plan(ctx, runner, id) as uow:
                before = uow.plan.status
                with uow.lock_resources(), uow.recoverable():
                    if uow.lost_ending():  # The work is done, and must not be done again.
                        uow.execute(commands.finish_apply)
                        uow.execute(commands.finish_rollback)
                    apply.complete(uow)
                if uow.plan.status != before:
                    outcome = uow.plan.error or f"it is now {uow.plan.status.replace('_', ' ')}"
                    _logger.warning("plan %s had been interrupted: %s", id, outcome)
        except (PlanLocked, NotFoundError):  # Its process lives, or it is another store's plan.
            continue
        except (LegateError, OSError) as error:
            _logger.warning("plan %s cannot be recovered: %s", id, error)
        found.append(id)
    return found


def workspace_of(ctx: AppContext, plan: PlanCreated) -> Workspace:
    def secrets(name: str) -> Mapping[str, str]:
        mask = ctx.masker()
        with using(name, mask):
            return values_of(ctx, ctx.keyring.registry().credential(name), mask)

    def key() -> bytes:
        return ctx.log.key(plan_ref(ctx.log, plan.name)).for_files()

    around = Surroundings(plan.name, plan.order.goal, private_paths(ctx), secrets, key, ctx.masker)
    return Workspace(plan, sandboxes(ctx) / plan.name, around)
