"""Check the settings, the project, the store, its master key and the agents' models."""

import os
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from legate.application.admin.database import Database
from legate.application.admin.probe import probe
from legate.application.binding import activation
from legate.application.binding.parts import check_names
from legate.application.binding.team import team_of
from legate.application.context import AppContext
from legate.application.repositories.agents import open_agent
from legate.application.rewinds import loss_problems
from legate.application.settings import with_dotenv_hint
from legate.application.sync import run_blocking
from legate.domain.agent.definition import Definition
from legate.domain.errors import ConfigurationError, LegateError, StoreError
from legate.domain.messages import NO_SETTINGS, ModelError, ModelSettings
from legate.domain.values import Frozen, as_text
from legate.extras import missing_extra
from legate.formatting.wording import utc
from legate.models.registry import resolve_model


class Check(Frozen):
    name: str
    ok: bool
    detail: str


def diagnose(ctx: AppContext, live: bool = False) -> list[Check]:
    settings = ctx.settings
    summary = f"application {settings.app_name}, environment {settings.env}"
    project = _check("project", partial(_project, ctx))
    store = _check("store", partial(_store, ctx))
    checks = [Check(name="settings", ok=True, detail=summary), project, store]
    agents: dict[str, Definition] = {}
    if store.ok and Database(ctx).status().state == "current":
        checks.append(key := _check("master key", partial(_master_key, ctx)))
        if key.ok:
            losses = loss_problems(ctx.log, settings.home)
            checks += [Check(name="log", ok=False, detail=each.reason) for each in losses]
            agents |= _saved_agents(ctx)
            checks += _overdue(ctx)
    if project.ok:
        agents |= _project_agents(ctx)
    used = _models_used(ctx, agents.values())
    if live:
        looks = [partial(_live_model, ctx, name, each) for name in used for each in used[name]]
    else:
        looks = [partial(_model, ctx, name) for name in used]
    return checks + [_check("model", look) for look in looks]


def _models_used(ctx: AppContext, agents: Collection[Definition]) -> dict[str, list[ModelSettings]]:
    """Each model in use, in order, with the different settings that agents give it."""
    used: dict[str, list[ModelSettings]] = {}
    for agent in agents:
        own = agent.model or ctx.settings.default_model
        for name in (own, *agent.fallback_models):
            settings = agent.on_model(own, name).model_settings or NO_SETTINGS
            # The call has a tool of ours, which the provider's own tools would replace.
            extra = {key: value for key, value in settings.extra.items() if key != "tools"}
            settings = settings.model_copy(update={"extra": extra})
            if settings not in used.setdefault(name, []):
                used[name].append(settings)
    if ctx.settings.model or not used:  # The default matters if it was chosen, or is all there is.
        used.setdefault(ctx.settings.model or ctx.settings.default_model, [NO_SETTINGS])
    return dict(sorted(used.items()))


def _check(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name=name, ok=True, detail=look())
    except (LegateError, OSError) as error:
        return Check(name=name, ok=False, detail=str(error))


def _project(ctx: AppContext) -> str:
    project = ctx.project
    if not project.root:
        return "none: no legate.toml here or above, so no .env, agents/ or tools/ is loaded"
    for source in project.agents.values():
        for member in team_of(ctx, source).values():
            check_names(ctx, member)
    return f"{project.root} (agents: {len(project.agents)}, tools: {len(project.tools)})"


def _store(ctx: AppContext) -> str:
    status = Database(ctx).status()
    if isinstance(path := ctx.settings.database, Path):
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


def _master_key(ctx: AppContext) -> str:
    ctx.log  # noqa: B018  Opening the store checks the key.
    if ctx.settings.master_key:
        return "LEGATE_MASTER_KEY opens the store"
    file = ctx.settings.key_file
    if file.stat().st_mode & 0o077:
        raise ConfigurationError(f"other users have access to the key; run `chmod 600 {file}`")
    return f"{file} opens the store"


def _overdue(ctx: AppContext) -> list[Check]:
    """A check for what is due, if anything is. It passes, as nothing is broken or lost."""
    from legate.application.timers.waker import due_by

    try:
        due = due_by(ctx, datetime.now(UTC))
    except StoreError as error:
        return [Check(name="timers", ok=False, detail=str(error))]
    if not due:
        return []
    first = f"the oldest since {utc(due[0].due_at)} ({due[0].kind} {due[0].name!r})"
    cure = "a server wakes them, and so does `legate wake`, where the agent's code is"
    return [Check(name="timers", ok=True, detail=f"{len(due):,} due, {first}; {cure}")]


def _saved_agents(ctx: AppContext) -> dict[str, Definition]:
    saved = (open_agent(ctx, each.name).aggregate for each in ctx.log.names("agent"))
    return {
        agent.name: agent.current.definition
        for agent in saved
        if agent.exists
        and not {"model", "fallback_models"}.intersection(agent.current.code)
        and _has_model(agent.current.definition)
    }


def _project_agents(ctx: AppContext) -> dict[str, Definition]:
    sources = dict(ctx.project.agents)
    return {
        name: each.definition
        for name, each in sources.items()
        if not (each.model or each.fallbacks) and _has_model(each.definition)
    }


def _has_model(definition: Definition) -> bool:
    return definition.type == "llm" or definition.model is not None


def _model(ctx: AppContext, name: str) -> str:
    model = resolve_model(name)
    if name.startswith("local/"):
        return f"{name} {_local_model(name.removeprefix('local/'))}"

    async def activate() -> None:
        await (await activation.activate([model])).aclose()

    try:
        run_blocking(activate())
    except ConfigurationError as error:
        raise with_dotenv_hint(error, ctx.settings) from None
    return f"{model.name} is set up (it was sent no prompt)"


def _live_model(ctx: AppContext, name: str, settings: ModelSettings) -> str:
    model = resolve_model(name)
    given = settings.model_dump(mode="json", exclude_defaults=True)
    what = f"{model.name} with {as_text(given)}" if given else model.name
    try:
        return f"{what} works: {run_blocking(probe(model, settings))}"
    except ConfigurationError as error:
        raise with_dotenv_hint(error, ctx.settings) from None
    except ModelError as error:
        raise ModelError(ctx.masker()(f"{what} failed: {error}")) from None


def _local_model(source: str) -> str:
    """Check a local model without loading it, which could download gigabytes."""
    try:
        from legate.models.local import engine, sources  # noqa: F401
    except ModuleNotFoundError as error:
        raise missing_extra("local") from error
    if source == "default" or sources.HUB_SOURCE.fullmatch(source):
        return "runs in this process; its first use downloads it"
    return f"runs in this process, from {sources.gguf_file(source)}"
