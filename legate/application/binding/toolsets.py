"""The tools and context that an agent's skills, knowledge and language servers add."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from legate.application.context import AppContext
from legate.application.repositories.tools import all_tools, find_tool
from legate.domain.agent.definition import Definition
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.session.context import SkillCard
from legate.runtime.environment import Gather
from legate.tools.tool import Tool
from legate.tools.user_code import call_user

if TYPE_CHECKING:
    from legate.knowledge.language_server import Place
    from legate.knowledge.skills import Skill

_logger = logging.getLogger("legate")


@dataclass
class Toolset:
    tools: dict[str, Tool] = field(default_factory=dict)
    skills: tuple[SkillCard, ...] = ()
    gather: Gather | None = None


def toolset_of(
    ctx: AppContext, definition: Definition, place: Callable[[Path], Place] | None = None
) -> Toolset:
    """Build them, starting nothing. `place` says where a language server finds its folder."""
    made = Toolset()
    try:
        if definition.skills:
            _add_skills(ctx, definition, made)
        if definition.knowledge:
            _add_knowledge(ctx, definition, made)
        if definition.language_servers:
            _add_language_servers(ctx, definition, made, place)
    except LegateError as error:
        raise type(error)(f"agent {definition.name!r}: {error}") from None
    return made


def _add_skills(ctx: AppContext, definition: Definition, made: Toolset) -> None:
    from legate.application.knowledge.skills import chosen_skills
    from legate.knowledge.skill_tools import DEACTIVATE_SKILL, READ_SKILL_FILE, skill_tools

    skills, cards, known = chosen_skills(ctx, definition.skills), [], all_tools(ctx)
    brought = {name for each in skills.values() for name in (*each.tools, *each.allowed)}
    held = {*definition.tools, *brought.intersection(known)}
    for skill in list(skills.values()):
        names = dict.fromkeys([*skill.tools, *(name for name in skill.allowed if name in known)])
        try:
            own = {name: find_tool(ctx, name) for name in names if name not in definition.tools}
            _check_disallowed(skill, definition, held)
        except LegateError as error:
            if skill.name in definition.skills or "*" not in definition.skills:
                raise ConfigurationError(f"{skill.file}: {error}") from None
            _logger.warning("%s is left out: %s", skills.pop(skill.name).file, error)
            continue
        if skill.has_hooks:
            _logger.warning("%s: its hooks are not run, so they guard nothing", skill.file)
        made.tools |= own
        added = (*own, DEACTIVATE_SKILL, *([READ_SKILL_FILE] if skill.files else []))
        cards.append(SkillCard(name=skill.name, description=skill.description, tools=added))
    made.skills, wanted = tuple(cards), {name for card in cards for name in card.tools}
    activate, *others = skill_tools(skills, definition.context_window)
    made.tools |= {
        t.name: t for t in (activate, *others) if cards and t.name in {activate.name, *wanted}
    }


def _check_disallowed(skill: Skill, definition: Definition, held: set[str]) -> None:
    """Raise if a skill forbids a tool that the agent may have, since nothing would stop a call."""
    for name in skill.disallowed:
        if name.partition("(")[0] in held or (name.startswith("mcp__") and definition.mcp_servers):
            raise ConfigurationError(
                f"Legate cannot apply its disallowed-tools; deny {name!r} in the agent's `safety`, "
                "and remove the key"
            )


def _add_knowledge(ctx: AppContext, definition: Definition, made: Toolset) -> None:
    from legate.application.knowledge.index import index_of, roots_of
    from legate.knowledge.index_tools import index_tools, retrieved

    roots, index = roots_of(ctx, definition.knowledge), index_of(ctx)
    made.tools |= {tool.name: tool for tool in index_tools(index, roots)}
    made.gather = partial(call_user, partial(retrieved, index, roots, mode="both"))


def _add_language_servers(
    ctx: AppContext, definition: Definition, made: Toolset, place: Callable[[Path], Place] | None
) -> None:
    from legate.application.repositories.resources import named, types_of
    from legate.knowledge.language_server import LanguageServer, Place
    from legate.knowledge.language_tools import language_tools

    servers = []
    for resource in named(ctx.log, definition.language_servers):
        if "lsp" not in types_of(ctx.log).lineage(resource.type):
            raise ConfigurationError(f"{resource.name} is of the type {resource.type}, not lsp.*")
        root = Path(resource.location)
        found = place(root) if place else Place(root, root)
        servers.append(LanguageServer(resource.name, resource.fields, found))
    made.tools |= {tool.name: tool for tool in language_tools(servers)}
