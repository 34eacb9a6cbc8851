"""The project's skills, and what has changed in them."""

import builtins
import logging
from collections.abc import Sequence
from pathlib import Path

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.repositories.tools import all_tools
from legate.application.sync import threaded
from legate.domain.change_plan.resources import Registered
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.system_events import SkillsRefreshed
from legate.domain.validation import unknown
from legate.domain.values import Frozen
from legate.knowledge.skills import Skill, load, load_all
from legate.store.stream import Stream

_logger = logging.getLogger("legate")


class SkillRow(Frozen):
    """A skill. It has an `error` if it is malformed, or names a tool that this process lacks."""

    name: str
    description: str = ""
    file: str = ""
    tools: list[str] = []
    files: list[str] = []
    error: str | None = None


class SkillDetail(SkillRow):
    instructions: str


class Refresh(Frozen):
    """The skills that changed since the last refresh. `errors` says why some cannot be used."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    unchanged: list[str]
    errors: dict[str, str]


@type_checked
class Skills:
    """The skills in the project's `skills` folder, read from the disk at each call."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def list(self) -> builtins.list[SkillRow]:
        skills, faults = _of_project(self._ctx)
        rows = [
            SkillRow(**self._detail(s).model_dump(exclude={"instructions"}))
            for s in skills.values()
        ]
        return rows + [SkillRow(name=name, error=error) for name, error in faults.items()]

    def get(self, name: str) -> SkillDetail:
        return self._detail(_named(self._ctx, name))

    def refresh(self) -> Refresh:
        """Record the skills' versions, which makes servers reload the agents that use skills."""
        ctx, (skills, _) = self._ctx, _of_project(self._ctx)
        now = {name: skill.version for name, skill in skills.items()}
        old: dict[str, str] = {}

        def decide(known: Registered[SkillsRefreshed]) -> Sequence[SkillsRefreshed]:
            nonlocal old
            old = known.current.versions if known.current else {}
            return [] if now == old else [SkillsRefreshed(name=ctx.settings.app_name, versions=now)]

        ctx.execute_masked(refreshes(ctx), decide)
        return Refresh(
            added=[name for name in now if name not in old],
            changed=[name for name in now if old.get(name, now[name]) != now[name]],
            removed=[name for name in old if name not in now],
            unchanged=[name for name in now if old.get(name) == now[name]],
            errors={row.name: row.error for row in self.list() if row.error},
        )

    list_async = threaded(list)
    get_async = threaded(get)
    refresh_async = threaded(refresh)

    def _detail(self, skill: Skill) -> SkillDetail:
        known = all_tools(self._ctx)
        lacks = (unknown("tool", name, known) for name in skill.tools if name not in known)
        return SkillDetail(
            name=skill.name,
            description=skill.description,
            file=self._ctx.project.label(skill.file),
            tools=[*skill.tools, *(name for name in skill.allowed if name in known)],
            error=next(lacks, None),
            files=skill.files,
            instructions=skill.instructions,
        )


def refreshes(ctx: AppContext) -> Stream[Registered[SkillsRefreshed]]:
    return Stream(ctx.log, "skill", ctx.settings.app_name, Registered(SkillsRefreshed), whole=False)


def chosen_skills(ctx: AppContext, wanted: Sequence[str]) -> dict[str, Skill]:
    """Load skills by name, by a path with a slash in it, or with `*` all of the project's."""
    chosen: dict[str, Skill] = {}
    for name in wanted:
        if name == "*":
            skills, faults = _of_project(ctx)
            for error in faults.values():
                _logger.warning("a skill is left out: %s", error)
            chosen |= skills
        else:
            place = (ctx.settings.project or Path.cwd()) / Path(name).expanduser()
            skill = load(place) if "/" in name else _named(ctx, name)
            chosen[skill.name] = skill
    return chosen


def _named(ctx: AppContext, name: str) -> Skill:
    skills, faults = _of_project(ctx)
    if found := skills.get(name.lower()):
        return found
    if name in faults:
        raise ConfigurationError(faults[name])
    hint = "" if ctx.project.autoloads else "; skills/ is read only beside a legate.toml"
    raise NotFoundError(unknown("skill", name, skills) + hint)


def _of_project(ctx: AppContext) -> tuple[dict[str, Skill], dict[str, str]]:
    root = ctx.project.root
    return load_all(root / "skills") if root and ctx.project.autoloads else ({}, {})
