"""Find an agent by its name: in the program, in the project's files, or in the store."""

from __future__ import annotations

from collections.abc import Collection

from legate.application.binding.state import may_be_personal, stateful_part
from legate.application.context import AppContext
from legate.application.definitions.registry import (
    defined_for,
    is_made_at_import,
    is_made_while_serving,
    may_stand_in,
    only_user,
    registered,
    trusted,
)
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.agents import open_agent
from legate.application.settings import load_settings
from legate.domain.errors import ConflictError
from legate.domain.session.aggregate import Session

BY_NAME = ("*",)
"""The `instances` of a run that was given to whichever agent had the name."""

_RESUME = "call `agent.resume(session_id)`"


def saved_spec(ctx: AppContext, name: str) -> AgentSpec | None:
    agent = open_agent(ctx, name).aggregate
    return AgentSpec.of(agent.current.definition, saved=agent.current) if agent.exists else None


def program_specs(ctx: AppContext) -> list[AgentSpec]:
    """The program's agents of this store, oldest first."""
    default = load_settings().database
    return [each for each in registered() if (each.store or default) == ctx.settings.database]


def specs_named(ctx: AppContext, name: str) -> list[AgentSpec]:
    """The agent that the program has registered, its agents of this name, or the project's."""
    if chosen := trusted(ctx.settings.database, name):
        return [chosen]
    found = [spec for spec in program_specs(ctx) if spec.name == name]
    if not found and name in ctx.project.agents:
        return [ctx.project.agents[name]]
    return found


def is_ambiguous(ctx: AppContext, name: str) -> bool:
    """True if agents of this name have different code.

    They may be bound to different customers, so a guess could act for the wrong one.
    """
    return _differ(specs_named(ctx, name))


def spec_for_run(
    ctx: AppContext, name: str, instances: Collection[str]
) -> tuple[AgentSpec | None, str]:
    """The agent whose code may go on with a run, and what to say of a part that it lacks.

    A tool may close over a user, so an agent of the same name is not the same agent.
    """
    named = [spec for spec in program_specs(ctx) if spec.name == name]
    plain = [spec for spec in named if not stateful_part(spec)]
    for found in (
        [spec for spec in named if spec.instance in instances],
        [trusted(ctx.settings.database, name)],
        [spec for spec in named if tuple(instances) == BY_NAME and not is_personal(ctx, spec)],
        [spec for spec in named if may_stand_in(spec, instances)],
        [ctx.project.agents.get(name)],
        plain,
    ):
        if specs := [spec for spec in found if spec]:
            if _differ(specs):
                return None, f"several agents named {name!r} have different tools; {_RESUME} on one"
            return specs[-1], "this agent does not have it"
    if named:
        return None, (
            f"the {stateful_part(named[-1])} of the agent {name!r} here holds state, which may be "
            f"another user's; {_RESUME} on an agent for this user, or `app.register(agent)` if "
            "one serves everyone"
        )
    saved = open_agent(ctx, name).aggregate
    program = (saved.exists and saved.current.owner) or "the program that defines the agent"
    return None, f"it cannot be imported here; {_RESUME} in {program}"


def is_shared(ctx: AppContext, spec: AgentSpec) -> bool:
    """True for an agent that is meant to serve every user."""
    return is_made_at_import(spec) or _is_chosen(ctx, spec)


def speaks_for(ctx: AppContext, spec: AgentSpec, instances: Collection[str]) -> bool:
    """True for a run's own agent or a shared one, and not for one that merely stands in."""
    if spec.instance in instances or _is_chosen(ctx, spec):
        return True
    is_by_name = tuple(instances) == BY_NAME and not is_personal(ctx, spec)
    return is_by_name or may_stand_in(spec, instances)


def is_personal(ctx: AppContext, spec: AgentSpec) -> bool:
    """True for an agent that seems to be one user's own."""
    is_suspect = only_user(spec) or is_made_while_serving(ctx.settings.database, spec)
    return bool(is_suspect) and not is_shared(ctx, spec) and may_be_personal(spec)


def check_serves(ctx: AppContext, spec: AgentSpec, session: Session, user_id: str | None) -> None:
    """Raise if an agent that was found by its name may be for another user than the session's."""
    user_id = user_id or (session.started.user_id if session.started else None)
    is_foreign = is_personal(ctx, spec) and not (user_id and user_id == only_user(spec))
    is_defined_for_other = defined_for(ctx.settings.database, spec) not in (None, user_id)
    is_foreign |= is_defined_for_other and not is_shared(ctx, spec)
    waiting = [call.started for call in session.deferred.values()]
    waiting += [session.open_run.started] if session.open_run else []
    others = [run for run in waiting if run.agent == spec.name and run.instances]
    if is_foreign or (
        spec.instance
        and not all(speaks_for(ctx, spec, run.instances) for run in others)
        and may_be_personal(spec)
    ):
        raise ConflictError(
            f"the agent {spec.name!r} here may have been made for another user; call "
            "`agent.ask` on an agent for this user, or `app.register(agent)` if one serves everyone"
        )


def _is_chosen(ctx: AppContext, spec: AgentSpec) -> bool:
    """True for the registered agent of its name, or the project's."""
    chosen = trusted(ctx.settings.database, spec.name), ctx.project.agents.get(spec.name)
    return any(spec is each for each in chosen)


def _differ(specs: list[AgentSpec]) -> bool:
    return any(_objects(spec) != _objects(specs[0]) for spec in specs[1:])


def _objects(spec: AgentSpec) -> object:
    related = {name: _objects(other) for name, other in spec.related.items()}
    return spec.tools, spec.callbacks, spec.deps, related
