"""Recognise a saved agent that has been removed from the project whose file defined it."""

import shlex
from pathlib import Path

from legate.application.binding.lookup import specs_named
from legate.application.context import AppContext
from legate.application.definitions.registry import is_made_at_import
from legate.application.definitions.spec import AgentSpec
from legate.domain.agent.aggregate import AgentDefined
from legate.domain.errors import ConflictError
from legate.domain.values import digest

_HOLDS_STORE = "."
_FOLDER = Path("agents")


def project_of(ctx: AppContext, spec: AgentSpec) -> str | None:
    """The id of this project, if loading its `agents/` folder is what makes the agent."""
    if not (spec.file and Path(ctx.project.label(spec.file)).parent == _FOLDER):
        return None
    return (
        _project_id(ctx) if spec.file.suffix.lower() != ".py" or is_made_at_import(spec) else None
    )


def is_removed(ctx: AppContext, saved: AgentDefined) -> bool:
    """True if this project's files defined the agent, and no longer do."""
    here, project = _project_id(ctx), ctx.project
    if not (here and saved.owner and Path(saved.owner).parent == _FOLDER):
        return False
    if (saved.project or _HOLDS_STORE) != here or specs_named(ctx, saved.name):
        return False
    if project.has_file(saved.owner):
        return bool(saved.project) and project.autoloads and _predates_load(ctx, saved)
    return here == _HOLDS_STORE or _predates_load(ctx, saved)


def refuse_if_removed(ctx: AppContext, saved: AgentDefined) -> None:
    if is_removed(ctx, saved):
        name = shlex.quote(saved.name)
        raise ConflictError(
            f"agent {saved.name!r} was removed from {saved.owner}, so it takes no new runs; put it "
            f"back, or keep its last version with `legate agent save {name}`, or run "
            f"`legate agent delete {name}`"
        )


def _project_id(ctx: AppContext) -> str | None:
    """Tells apart the projects that share a store. One that holds its store may be moved."""
    root, store = ctx.project.root, ctx.settings.database
    if root and isinstance(store, Path) and root in store.parents:
        return _HOLDS_STORE
    return digest([ctx.settings.app_name, str(root)])[:16] if root else None


def _predates_load(ctx: AppContext, saved: AgentDefined) -> bool:
    """False if it was saved since this process read the files, as by a newer release of them."""
    stream = ctx.log.find("agent", saved.name)
    events = ctx.log.read(stream) if stream else ()
    times = [each.time for each in events if isinstance(each.event, AgentDefined)]
    return bool(times) and times[-1] < ctx.project.read_at * 1_000_000
