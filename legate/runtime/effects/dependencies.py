"""When a turn opens its dependencies, and what becomes of the run if it cannot."""

from contextlib import suppress
from functools import partial
from typing import Any

from legate.domain.session.events import Path, RunStopped
from legate.runtime.effects.factories import FactoryFailed
from legate.runtime.journal import At, Parked, Stopped
from legate.runtime.turn import Turn
from legate.runtime.turn_files import files_for_code
from legate.tools.context import ToolContext


async def open_for_turn(turn: Turn) -> None:
    """Call the factory as a turn begins. Only its failure in a new run is recorded.

    A run that goes on may hold an approved call, so it waits instead, once it needs them.
    """
    journal, branch = turn.journal, turn.branch
    match step := journal.run.steps.get(branch.address):
        case [RunStopped(reason="deps") as recorded]:
            await _stop(turn, recorded.detail)
    if not turn.run_context.effects or (step and turn.member):
        return
    try:
        with suppress(Parked, Stopped):  # The turn's next effect meets these again.
            await _open(turn, _down_to(turn, None), branch.address)
    except FactoryFailed as failure:
        if not (step or _may_hold_approval(turn)):
            await _stop(turn, str(failure))


async def require(turn: Turn, address: Path, owner: str | None = None) -> None:
    """Open the dependencies for the code of this agent, or of an `owner` above it, or else park."""
    try:
        await _open(turn, _down_to(turn, owner), address)
    except FactoryFailed as failure:
        raise Parked(str(failure)) from None


def opened(turn: Turn, owner: str | None = None) -> Any:
    """What `require` has opened. None if no agent from here up has a factory."""
    provider = turn.effects.team.provider(_down_to(turn, owner))
    return turn.effects.dependencies[provider] if provider else None


def _may_hold_approval(turn: Turn) -> bool:
    """True for a run that goes on, and for the job of a call that a person may have approved."""
    if turn.chain.job:
        return any(tool.approval for tool in turn.effects.bound.tools.values())
    return turn.effects.team.goes_on


def _down_to(turn: Turn, owner: str | None) -> tuple[str, ...]:
    """The agents from the top down to this one, or to `owner`. A job's team has those above it."""
    agents = turn.chain.agents
    if turn.chain.job:
        agents = (*turn.effects.team.team, *agents)
    return agents[: agents.index(owner) + 1] if owner in agents else agents


async def _open(turn: Turn, agents: tuple[str, ...], address: Path) -> None:
    dependencies, provider = turn.effects.dependencies, turn.effects.team.provider(agents)
    if not provider or provider in dependencies:
        return
    effects, run, asked = turn.effects.of(provider), turn.journal.run, turn.agent_input
    effects.require("deps factory")
    assert effects.bound.deps

    def context() -> ToolContext:
        files = files_for_code(turn, asked.attachments, run.history)
        at = At(run_id=run.id, path=(provider,), ordinal=0)
        return effects.context(at, asked.request, *files, run.state(address))

    await turn.journal.commit()  # A factory is users' code, and may bring the process down.
    opening = partial(dependencies.open, provider, effects.bound.deps, context)
    await turn.journal.unless_stopped(address, opening)


async def _stop(turn: Turn, why: str) -> None:
    """Record the end of this agent's turn, or find it recorded, and raise Stopped."""

    async def fail() -> RunStopped:
        raise Stopped("deps", why, len(turn.branch.path))

    await turn.journal.decide(turn.branch.next(), fail)
