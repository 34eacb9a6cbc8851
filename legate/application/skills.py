"""The project's skills, and what has changed in them."""

import builtins
import logging
from collections.abc import Sequence
from pathlib import Path

from legate.application.arguments import type_checked
from legate.application.catalog import all_tools
from legate.application.core import Core
from legate.application.keeping import append, holding
from legate.domain.bookkeeping import SkillsRefreshed
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.names import unknown
from legate.domain.values import Frozen
from legate.knowledge.skills import Skill, load, load_all
from legate.store.stream import Events, Stream

_logger = logging.getLogger("legate")


class SkillRow(Frozen):
    """One with an `error` is malformed, or names a tool that this process lacks."""

    name: str
    description: str = ""
    file: str = ""
    tools: list[str] = []
    files: list[str] = []
    error: str | None = None


class SkillDetail(SkillRow):
    instructions: str


class Refresh(Frozen):
    """Against the refresh before. `errors` has why each malformed skill is."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    unchanged: list[str]
    errors: dict[str, str]


@type_checked
class Skills:
    """Those in the project's `skills` folder, as they are on the disk now."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def list(self) -> builtins.list[SkillRow]:
        skills, faults = _of_project(self._core)
        rows = [
            SkillRow(**self._detail(s).model_dump(exclude={"instructions"}))
            for s in skills.values()
        ]
        return rows + [SkillRow(name=name, error=error) for name, error in faults.items()]

    def get(self, name: str) -> SkillDetail:
        return self._detail(_named(self._core, name))

    def refresh(self) -> Refresh:
        """Record the skills' versions. Servers then start their agents anew, with these."""
        core, (skills, _) = self._core, _of_project(self._core)
        now = {name: skill.version for name, skill in skills.items()}
        with holding(core.log, [("skill", core.settings.app_name)]):
            stream = refreshes(core)
            latest = stream.aggregate[-1] if stream.aggregate else None
            old = latest.versions if isinstance(latest, SkillsRefreshed) else {}
            if now != old:
                append(core, (stream, [SkillsRefreshed(name=stream.name.name, versions=now)]))
        return Refresh(
            added=[name for name in now if name not in old],
            changed=[name for name in now if old.get(name, now[name]) != now[name]],
            removed=[name for name in old if name not in now],
            unchanged=[name for name in now if old.get(name) == now[name]],
            errors={row.name: row.error for row in self.list() if row.error},
        )

    def _detail(self, skill: Skill) -> SkillDetail:
        known = all_tools(self._core)
        lacks = (unknown("tool", name, known) for name in skill.tools if name not in known)
        return SkillDetail(
            name=skill.name,
            description=skill.description,
            file=self._core.project.label(skill.file),
            tools=[*skill.tools, *(name for name in skill.allowed if name in known)],
            error=next(lacks, None),
            files=skill.files,
            instructions=skill.instructions,
        )


def refreshes(core: Core) -> Stream[Events]:
    return Stream(core.log, "skill", core.settings.app_name, Events(), whole=False)


def chosen_skills(core: Core, wanted: Sequence[str]) -> dict[str, Skill]:
    """Each by name, by a path with a slash in it, or with `*` all of the project's that load."""
    chosen: dict[str, Skill] = {}
    for name in wanted:
        if name == "*":
            skills, faults = _of_project(core)
            for error in faults.values():
                _logger.warning("a skill is left out: %s", error)
            chosen |= skills
        else:
            place = (core.settings.project or Path.cwd()) / Path(name).expanduser()
            skill = load(place) if "/" in name else _named(core, name)
            chosen[skill.name] = skill
    return chosen


def _named(core: Core, name: str) -> Skill:
    skills, faults = _of_project(core)
    if found := skills.get(name.lower()):
        return found
    if name in faults:
        raise ConfigurationError(faults[name])
    hint = "" if core.project.takes_tools else "; skills/ is read only beside a legate.toml"
    raise NotFoundError(unknown("skill", name, skills) + hint)


def _of_project(core: Core) -> tuple[dict[str, Skill], dict[str, str]]:
    root = core.project.root
    return load_all(root / "skills") if root and core.project.takes_tools else ({}, {})
