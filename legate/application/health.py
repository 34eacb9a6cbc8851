"""Checking all that a run needs."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from legate.application import lifecycle
from legate.application.agent import source_of
from legate.application.app import Legate, core_of
from legate.application.blocking import run_blocking
from legate.application.catalog import open_agent
from legate.application.core import Core
from legate.application.settings import with_dotenv_hint
from legate.application.teams import team_of
from legate.application.upkeep import store_status
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError, LegateError, StoreError
from legate.domain.values import Frozen
from legate.extras import missing_extra
from legate.models.registry import resolve_model


class Check(Frozen):
    name: str
    ok: bool
    detail: str


def diagnose() -> list[Check]:
    """Check the settings as they are now. No store is made, and no model fetched or asked."""
    try:
        app = Legate()
    except LegateError as error:
        return [Check(name="settings", ok=False, detail=str(error))]
    with app:
        core, settings = core_of(app), core_of(app).settings
        summary = f"application {settings.app_name}, environment {settings.env}"
        project = _check("project", partial(_project, core))
        store = _check("store", partial(_store, app))
        checks = [Check(name="settings", ok=True, detail=summary), project, store]
        models: dict[str, str | None] = {}
        if store.ok and store_status(app).state == "current":
            checks.append(key := _check("master key", partial(_master_key, core)))
            models |= _saved_models(core) if key.ok else {}
        models |= _project_models(core) if project.ok else {}
        # The default model matters if it was chosen, or if an agent has or would get it.
        names = {name or settings.default_model for name in models.values() or [None]}
        names |= {settings.model} if settings.model else set()
        return checks + [_check("model", partial(_model, core, name)) for name in sorted(names)]


def _check(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name=name, ok=True, detail=look())
    except (LegateError, OSError) as error:
        return Check(name=name, ok=False, detail=str(error))


def _project(core: Core) -> str:
    project = core.project
    if not project.root:
        return "none: no legate.toml here or above, so no .env, agents/ or tools/ is loaded"
    for agent in project.agents.values():
        for member in team_of(core, source_of(agent)).values():
            member.check_names(core)
    return f"{project.root} (agents: {len(project.agents)}, tools: {len(project.tools)})"


def _store(app: Legate) -> str:
    status = store_status(app)
    if isinstance(path := core_of(app).settings.database, Path):
        _check_writable(path)
    return {
        "missing": f"{path} will be made on first use",
        "behind": f"{path} will be upgraded from schema {status.revision} on first use",
        "current": f"{path} (schema {status.revision})",
    }[status.state]


def _check_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not (os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir())):
        raise StoreError(f"the store {path} cannot be written; check {nearest}, or set LEGATE_HOME")


def _master_key(core: Core) -> str:
    core.log  # noqa: B018  Opening the store checks the key.
    if core.settings.master_key:
        return "LEGATE_MASTER_KEY opens the store"
    file = core.settings.key_file
    if file.stat().st_mode & 0o077:
        raise ConfigurationError(f"other users have access to the key; run `chmod 600 {file}`")
    return f"{file} opens the store"


def _saved_models(core: Core) -> dict[str, str | None]:
    saved = (open_agent(core, each.name).aggregate for each in core.log.names("agent"))
    return {
        agent.name: agent.current.definition.model
        for agent in saved
        if agent.exists
        and "model" not in agent.current.code
        and _has_model(agent.current.definition)
    }


def _project_models(core: Core) -> dict[str, str | None]:
    sources = {name: source_of(agent) for name, agent in core.project.agents.items()}
    return {
        name: each.definition.model
        for name, each in sources.items()
        if not each.model and _has_model(each.definition)
    }


def _has_model(definition: Definition) -> bool:
    return definition.type == "llm" or definition.model is not None


def _model(core: Core, name: str) -> str:
    model = resolve_model(name)
    if name.startswith("local/"):
        return f"{name} {_local_model(name.removeprefix('local/'))}"

    async def activate() -> None:
        await (await lifecycle.activate([model])).aclose()

    try:
        run_blocking(activate())
    except ConfigurationError as error:
        raise with_dotenv_hint(error, core.settings) from None
    return f"{model.name} is set up (it was sent no prompt)"


def _local_model(source: str) -> str:
    """Activating a local model may download gigabytes, so only a file is looked at."""
    try:
        from legate.models.local import engine, sources  # noqa: F401
    except ModuleNotFoundError as error:
        raise missing_extra("local") from error
    if source == "default" or sources.HUB_SOURCE.fullmatch(source):
        return "runs in this process; its first use downloads it"
    return f"runs in this process, from {sources.gguf_file(source)}"
