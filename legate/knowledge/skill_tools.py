"""The tools by which a model activates a skill, reads its files, and deactivates it."""

from collections.abc import Mapping

from legate.domain.errors import ToolArgumentError, ToolError
from legate.domain.session.context import room_in, skill_key, tokens_in
from legate.domain.validation import unknown
from legate.domain.values import as_text
from legate.knowledge.skills import Skill, load
from legate.tools.context import ToolContext
from legate.tools.tool import Tool, tool

READ_SKILL_FILE = "read_skill_file"
DEACTIVATE_SKILL = "deactivate_skill"


def skill_tools(skills: Mapping[str, Skill], window: int | None) -> list[Tool]:
    """Make the tools. Instructions go in the state, as a result would stay in the history."""

    def named(name: str, context: ToolContext | None = None) -> Skill:
        if not (skill := skills.get(name.strip().lower())):
            raise ToolArgumentError(unknown("skill", name, skills))
        if context and skill_key(skill.name) not in context.state:
            raise ToolArgumentError(f"the skill {skill.name} is not active")
        return skill

    def activate_skill(name: str, context: ToolContext) -> str:
        """Load a skill's instructions, files and tools. Do that before a task that it fits."""
        known = named(name)
        skill = load(known.file.parent if known.folder else known.file)
        text = skill.instructions
        if skill.files:
            text += f"\n\nIts files, for {READ_SKILL_FILE}: {', '.join(skill.files)}"
        text = text.strip()
        active = (
            as_text(context.state.get(skill_key(each), "")) for each in skills.keys() - {known.name}
        )
        if window and (size := sum(map(tokens_in, [text, *active]))) > room_in(window) // 2:
            raise ToolError(
                f"with {known.name}, the active skills would have about {size:,} tokens, and a "
                f"context_window of {window:,} gives them {room_in(window) // 2:,}"
            )
        context.state[skill_key(known.name)] = text
        return f"The skill {known.name} is active. Its instructions are now among yours."

    def deactivate_skill(name: str, context: ToolContext) -> str:
        """Put down a skill that is no longer needed."""
        skill = named(name, context)
        del context.state[skill_key(skill.name)]
        return f"The skill {skill.name} is no longer active."

    def read_skill_file(skill: str, path: str, context: ToolContext) -> str:
        """Read one of the files of an active skill."""
        return named(skill, context).read(path)

    def is_manual(name: str) -> bool:
        return name.strip().lower() in manual

    manual = {name for name, skill in skills.items() if skill.is_manual}
    make, activate = tool(effect="read"), tool(effect="read", approval=bool(manual) and is_manual)
    return [activate(activate_skill), make(deactivate_skill), make(read_skill_file)]
