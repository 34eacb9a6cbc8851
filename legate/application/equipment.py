"""What an agent's skills, knowledge and language servers give it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from legate.application.catalog import all_tools, find_tool
from legate.application.core import Core
from legate.domain.context import SkillCard
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError, LegateError
from legate.runtime.effects import Gather
from legate.tools.calling import call_user
from legate.tools.tool import Tool

if TYPE_CHECKING:
    from legate.knowledge.language_server import Place

_logger = logging.getLogger("legate")


@dataclass
class Equipment:
    tools: dict[str, Tool] = field(default_factory=dict)
    skills: tuple[SkillCard, ...] = ()
    gather: Gather | None = None


def equipment_of(
    core: Core, definition: Definition, place: Callable[[Path], Place] | None = None
) -> Equipment:
    """Nothing is started or searched. `place` says where a language server finds its folder."""
    made = Equipment()
    try:
        if definition.skills:
            _add_skills(core, definition, made)
        if definition.knowledge:
            _add_knowledge(core, definition, made)
        if definition.language_servers:
            _add_language_servers(core, definition, made, place)
    except LegateError as error:
        raise type(error)(f"agent {definition.name!r}: {error}") from None
    return made


def _add_skills(core: Core, definition: Definition, made: Equipment) -> None:
    from legate.application.skills import chosen_skills
    from legate.knowledge.skill_tools import DEACTIVATE_SKILL, READ_SKILL_FILE, skill_tools

    skills, cards, known = chosen_skills(core, definition.skills), [], all_tools(core)
    for skill in list(skills.values()):
        names = dict.fromkeys([*skill.tools, *(name for name in skill.allowed if name in known)])
        try:
            own = {name: find_tool(core, name) for name in names if name not in definition.tools}
        except LegateError as error:
            if skill.name in definition.skills or "*" not in definition.skills:
                raise ConfigurationError(f"{skill.file}: {error}") from None
            _logger.warning("%s is left out: %s", skills.pop(skill.name).file, error)
            continue
        made.tools |= own
        lent = (*own, DEACTIVATE_SKILL, *[READ_SKILL_FILE] * bool(skill.files))
        cards.append(SkillCard(name=skill.name, description=skill.description, tools=lent))
    made.skills, wanted = tuple(cards), {name for card in cards for name in card.tools}
    activate, *others = skill_tools(skills, definition.context_window)
    made.tools |= {
        t.name: t for t in (activate, *others) if cards and t.name in {activate.name, *wanted}
    }


def _add_knowledge(core: Core, definition: Definition, made: Equipment) -> None:
    from legate.application.knowledge import index_of, indexable
    from legate.knowledge.index_tools import index_tools, retrieved

    names, index = [each.name for each in indexable(core, definition.knowledge)], index_of(core)
    made.tools |= {tool.name: tool for tool in index_tools(index, names)}
    made.gather = partial(call_user, partial(retrieved, index, names, mode="both"))


def _add_language_servers(
    core: Core, definition: Definition, made: Equipment, place: Callable[[Path], Place] | None
) -> None:
    from legate.application.plans.registry import named, types_of
    from legate.knowledge.language_server import LanguageServer, Place
    from legate.knowledge.language_tools import language_tools

    servers = []
    for resource in named(core.log, definition.language_servers):
        if "lsp" not in types_of(core.log).lineage(resource.type):
            raise ConfigurationError(f"{resource.name} is of the type {resource.type}, not lsp.*")
        root = Path(resource.location)
        found = place(root) if place else Place(root, root)
        servers.append(LanguageServer(resource.name, resource.fields, found))
    made.tools |= {tool.name: tool for tool in language_tools(servers)}
